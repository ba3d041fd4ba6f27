"""`tinybroker snapshot`, and `--snapshot` on `serve` and `run`."""

import json
import re
import sys
import uuid
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer

import tinybroker
from tests.docs.pages import ROOT
from tests.support.client import SupportClient
from tests.support.controls import Controls
from tests.support.processes import Process, run
from tests.support.snapshots import commit, delete_records, observe, transactional_producer, write
from tests.support.waiting import wait_until

TINYBROKER = [sys.executable, "-m", "tinybroker"]
SAMPLE = ROOT / "tests/formats/v1.snapshot"


@pytest.mark.slow
def test_it_says_what_it_saved_and_run_starts_from_that(tmp_path):
    with tinybroker.Cluster(snapshot=SAMPLE) as cluster:
        words = ["snapshot", "seeds/a b.snapshot", "--bootstrap", cluster.bootstrap_servers]
        printed = run([*TINYBROKER, *words], cwd=tmp_path).stdout
    size = (tmp_path / words[1]).stat().st_size
    assert printed == (
        f"Saved {words[1]}: 4 topics, 5 partitions, 6 records, 1 group, {size:,} bytes.\n"
    )
    words = ["run", "--snapshot", words[1], "--", *TINYBROKER, "consume", "payments"]
    assert run([*TINYBROKER, *words], cwd=tmp_path).stdout == "paid\n"


@pytest.mark.parametrize("nodes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_serve_seeds_only_an_empty_directory(tmp_path, nodes):
    words = ["serve", "--port", 0, "--nodes", nodes, "--snapshot", SAMPLE]
    for expected in ([b"kept", b"mine"], [b"kept", b"mine", b"mine"]):
        with Process([*TINYBROKER, *words], tmp_path / "log", cwd=tmp_path) as server:
            ready = server.wait_for(lambda: re.search(r"ready on (\S+) ", server.log), "readiness")
            served = SupportClient(SimpleNamespace(bootstrap_servers=ready[1]))
            with tinybroker.connect(ready[1]) as client:
                client.log("trimmed").append(b"mine")
            assert [each.value for each in served.read_topic("trimmed")] == expected
            assert served.committed("billing") == {("orders", 1): 1}
            assert server.terminate() == 0
            assert not re.search("ERROR|Traceback", server.log)


@pytest.mark.slow
def test_the_controls_of_a_served_cluster_restore_it(tmp_path):
    words = ["serve", "--port", 0, "--nodes", 2, "--ephemeral"]
    with Process([*TINYBROKER, *words], tmp_path / "log") as server:
        url = server.wait_for(lambda: re.search(r"CONTROL_URL=(\S+)", server.log), "readiness")[1]
        controls = Controls(url)
        controls("/restore", path=str(SAMPLE))
        controls("/snapshot", path=str(tmp_path / "s"), topics=["trimmed"])
        assert server.terminate() == 0
    with tinybroker.Cluster(snapshot=tmp_path / "s") as cluster:
        assert cluster.log("trimmed").latest().value == b"kept"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["serve", "--snapshot", "cut"], "cut' is damaged or half-written"),
        (["serve", "--nodes", 2, "--snapshot", "cut"], "cut' is damaged or half-written"),
        (["serve", "--snapshot", SAMPLE, "--join", "127.0.0.1:1"], "cannot --join"),
        (["serve", "--snapshot", SAMPLE, "--set", "process.roles=controller"], "--snapshot seeds"),
        (["run", "--snapshot", "cut", "--", "true"], "cut' is damaged or half-written"),
    ],
)
def test_what_cannot_be_seeded_is_refused_before_a_node_has_data(tmp_path, words, reason):
    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:500])
    port = ["--port", 0] if words[0] == "serve" else []
    result = run([*TINYBROKER, *words, *port], cwd=tmp_path, check=False, timeout=30)
    assert result.returncode in (1, 2)
    assert reason in result.stderr.splitlines()[-1]
    assert not list(tmp_path.glob("**/identity"))


@pytest.mark.slow
def test_a_copy_of_apache_kafka_shows_what_kafka_does(apache_kafka_address, tmp_path):
    kafka = SimpleNamespace(bootstrap_servers=apache_kafka_address)
    orders, payments, group = (f"snapshot-{each}-{uuid.uuid4().hex}" for each in "opg")
    with tinybroker.connect(apache_kafka_address) as client:
        client.create_topic(orders, partitions=2, config={"retention.ms": 3_600_000})
        client.create_topic(payments, config={"message.timestamp.type": "LogAppendTime"})
    try:
        for codec in ("zstd", "gzip", "snappy", "lz4", "none"):
            settings = {"compression.type": codec, "enable.idempotence": True}
            producer = Producer({"bootstrap.servers": apache_kafka_address, **settings})
            producer.list_topics(orders, timeout=30)
            for number in range(100):
                producer.produce(orders, codec * 20, str(number), headers=[("a", None)])
            assert producer.flush(30) == 0
        delete_records(kafka, orders, 7)
        commit(kafka, group, orders, 1, 40, "a note")
        producer = transactional_producer(kafka, group)
        write(producer, payments, b"aborted", end="abort")
        write(producer, payments, b"paid", end="commit")
        write(producer, payments, b"open")
        words = ["--bootstrap", apache_kafka_address, "--topic", orders, "--topic", payments]
        result = run([*TINYBROKER, "snapshot", tmp_path / "s", "--json", *words])
        assert (json.loads(result.stdout)["records"], result.stderr) == (496, "")
        producer.abort_transaction(30)
        wait_until(lambda: SupportClient(kafka).offsets(payments) == {0: 6})
        expected = observe(kafka, [orders, payments], [group])
    finally:
        SupportClient(kafka).delete_topics([orders, payments])
    with tinybroker.Cluster(nodes=3, snapshot=tmp_path / "s") as cluster:
        assert observe(cluster) == expected
