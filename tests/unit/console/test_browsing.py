"""Steps through a topic give each record once, in either direction."""

import pytest

from tests.support.console import ConsoleApi, url_on
from tests.support.registry import avro
from tinybroker import Cluster
from tinybroker.console import browsing, scanning


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.create_topic("mixed", partitions=3)
        start = 1_700_000_000_000
        cluster.send(
            "mixed",
            [{"n": n, "word": "rare" if n % 50 == 0 else "x"} for n in range(400)],
            key=lambda row: f"key-{row['n']}",
            partition=lambda row: row["n"] % 7 % 3,
            timestamp=lambda row: start + row["n"],
            headers=lambda row: {"even": b"Yes"} if row["n"] % 2 == 0 else {},
        )
        yield cluster


@pytest.fixture
def api(cluster):
    return ConsoleApi(url_on(cluster.node(1)))


def numbers(records):
    return [int(each["key"]["text"].removeprefix("key-")) for each in records]


def test_partitions_are_merged_by_time_from_either_end(api):
    assert numbers(api.browse("mixed")) == list(range(400))
    assert numbers(api.browse("mixed", "newest")) == list(range(400))[::-1]


@pytest.mark.parametrize("origin", ["oldest", "newest"])
def test_steps_that_run_out_of_time_or_partitions_miss_nothing(api, monkeypatch, origin):
    monkeypatch.setattr(browsing, "STEP_S", 0)
    monkeypatch.setattr(browsing, "STEP_PARTITIONS", 2)
    found = api.browse("mixed", origin, header="even", count=7)
    assert sorted(numbers(found)) == list(range(0, 400, 2))


def test_a_step_that_runs_out_of_time_stops_within_a_fetch(cluster, api, monkeypatch):
    monkeypatch.setattr(browsing, "STEP_S", 0)
    monkeypatch.setattr(scanning, "_READ_RECORDS", 10)
    for _ in range(3):
        cluster.send("dense", [b"needle", *[b"hay"] * 8, b"needle"])
    assert api("records", topic="dense", text="needle", **{"from": "oldest"})["passed"] == 10
    found = api.browse("dense", text="needle")
    assert [each["offset"] for each in found] == [0, 9, 10, 19, 20, 29]


def test_a_step_backwards_searches_all_of_a_batch_that_it_has_parsed(cluster, api, monkeypatch):
    monkeypatch.setattr(browsing, "STEP_S", 0)
    cluster.send("batched", [b"needle", *[b"hay"] * 499])
    step = api("records", topic="batched", text="needle", **{"from": "newest"})
    assert ([each["offset"] for each in step["records"]], step["left"]) == ([0], 0)


def test_a_filter_finds_what_json_has_escaped(cluster, api):
    cluster.send("escaped", [rb'{"at": "Z\u00fcrich\/\ud83d\ude00"}', rb"C:\users \ud800 \u12"])
    for text in ("ZÜRICH/😀", r"z\u00fc"):
        assert [each["offset"] for each in api.browse("escaped", text=text)] == [0]


def test_it_starts_at_an_offset_or_a_time(api):
    found = api.browse("mixed", "offset", offset=100, partition=1)
    assert [each["offset"] for each in found] == list(range(100, 114))
    assert numbers(api.browse("mixed", "time", time_ms=1_700_000_000_397)) == [397, 398, 399]
    assert api.browse("mixed", "time", time_ms=1_800_000_000_000) == []


def test_filters_ignore_case_and_all_must_hold(api):
    assert numbers(api.browse("mixed", key="KEY-39", header="Even = yes")) == [*range(390, 400, 2)]
    assert api.browse("mixed", header="even=no") == []
    assert numbers(api.browse("mixed", key="key-3", text="RARE")) == [300, 350]


def test_a_filter_looks_into_decoded_values(cluster, api):
    cluster.send("typed", [{"id": 123456}, {"id": 7}], schema=avro("id"))
    assert [each["offset"] for each in api.browse("typed", text="2345")] == [0]


def test_records_larger_than_a_fetch_are_read_backwards_and_cut(cluster, api):
    for letter in b"abcd":
        cluster.log("large").append(bytes([letter]) * 600_000)
    found = api.browse("large", "newest")
    assert [(each["value"]["text"], each["cut"]) for each in found] == [
        (letter * 2000, True) for letter in "dcba"
    ]
    assert api("record", topic="large", partition=0, offset=1)["value"]["text"] == "b" * 600_000


def test_gaps_of_compaction_and_a_purge_in_mid_search_are_passed(cluster, api):
    cluster.create_topic("sparse", config={"cleanup.policy": "compact,delete"})
    cluster.send("sparse", [b"v"] * 5001, key=lambda _: "key-1")
    cluster.log("sparse").append(b"v", key=b"key-2")
    cluster.compact("sparse")
    assert [each["offset"] for each in api.browse("sparse", "newest")] == [5001, 5000]
    api("purge_topic", topic="sparse")
    cluster.log("sparse").append(b"v", key=b"key-3")
    for origin in ("oldest", "newest"):
        step = api("records", topic="sparse", unread=[[0, 0, 5003]], **{"from": origin})
        assert numbers(step["records"]) == [3]


def test_bytes_that_only_look_framed_are_hex_with_a_reason(cluster, api):
    cluster.log("odd").append(b"\0\0\0\x7f\x7fabc", key=(7).to_bytes(8))
    (record,) = api.browse("odd")
    assert (record["key"]["format"], record["key"]["problem"]) == ("hex", None)
    assert record["value"]["text"] == "00 00 00 7f 7f 61 62 63"
    assert "schema 32639" in record["value"]["problem"]


def test_a_value_is_sent_as_hex_by_its_schema_or_as_a_tombstone(cluster, api):
    cluster.send("sent", [{"id": 1}], schema=avro("id"))
    for kind, value in [("schema", '{"id": 2}'), ("hex", "00FF 1a"), ("tombstone", "")]:
        api("send", topic="sent", format=kind, value=value)
    _, typed, raw, tombstone = cluster.records("sent")
    assert (cluster.decode(typed), raw.value, tombstone.value) == ({"id": 2}, b"\0\xff\x1a", None)
    assert "does not fit version 1" in api.error("send", topic="sent", format="schema", value="{}")
    assert "hex digits" in api.error("send", topic="sent", format="hex", value="xyz")
    assert "does not exist" in api.error("send", topic="snet", format="text", value="")
