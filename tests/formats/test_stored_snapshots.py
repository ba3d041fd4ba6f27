"""A snapshot of each released format version still restores. Never write these files anew."""

from pathlib import Path

from tests.support.client import SupportClient
from tests.support.snapshots import observe
from tinybroker import Cluster
from tinybroker.client import share_groups
from tinybroker.local.snapshots.file import FORMAT_VERSION

HERE = Path(__file__).parent
WRITTEN_MS = 1_700_000_000_000


def test_each_version_has_a_sample():
    names = {f"v{version}.snapshot" for version in range(1, FORMAT_VERSION + 1)}
    assert {path.name for path in HERE.glob("*.snapshot")} == names


def test_version_1_restores_and_has_not_expired():
    with Cluster(snapshot=HERE / "v1.snapshot") as cluster:
        cluster.advance_clock(0)
        topics, offsets = observe(cluster)
    assert topics["orders"]["config"] == {"retention.ms": "3600000"}
    assert topics["orders"]["committed"] == [
        ("orders", 1, 0, b"k", b"v", WRITTEN_MS, (("trace", b"1"), ("trace", None)))
    ]
    assert {
        name: ([(each.offset, each.value) for each in seen["committed"]], seen["ends"])
        for name, seen in topics.items()
    } == {
        "orders": ([(0, b"v")], {0: 0, 1: 1}),
        "payments": ([(0, b"paid")], {0: 6}),
        "trimmed": ([(1, b"kept")], {0: 2}),
        "users": ([(1, b"new")], {0: 2}),
    }
    assert [each.value for each in topics["payments"]["uncommitted"]] == [b"paid", b"no", b"open"]
    assert offsets == {"billing": {("orders", 1): (1, "a note")}}


def test_version_2_restores_its_schemas():
    with Cluster(snapshot=HERE / "v2.snapshot") as cluster:
        found = [cluster.decode(cluster.records(name)[0]) for name in ("avro", "protobuf", "json")]
    assert found == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_version_3_restores_its_share_groups():
    with (
        Cluster(snapshot=HERE / "v3.snapshot") as cluster,
        SupportClient(cluster).session() as session,
    ):
        assert share_groups.progress(session, "workers") == {("jobs", 0): (1, 2)}
        assert share_groups.overrides(session, "workers") == {"share.delivery.count.limit": "3"}
