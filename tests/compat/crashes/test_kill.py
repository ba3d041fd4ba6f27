"""After kill -9 under load, all that was acknowledged is there, once."""

import concurrent.futures
import contextlib
import itertools
import random
import re
import time

import confluent_kafka
import pytest

from tests.compat.crashes.writers import IdempotentWriter, OffsetWriter, RecordWriter, TopicWriter
from tests.support.programs import kafka_tool
from tests.support.topics import create_topic, stored_batches
from tests.support.waiting import wait_until
from tests.support.wire import Connection

KILLS = 4
LONGEST_LOAD_S = 0.15
LONGEST_START_S = 0.5
SMALL_SEGMENTS = {"segment.bytes": str(1 << 20)}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]


def kill_under_load(server, writers, delay_s):
    """Kill the node so long after every writer has had its first answer."""
    under_way = set()

    def keep_writing(writer):
        with Connection(server.bootstrap_servers) as c, contextlib.suppress(ConnectionError):
            while True:
                writer.write(c)
                under_way.add(writer)

    with concurrent.futures.ThreadPoolExecutor(len(writers)) as pool:
        runs = [pool.submit(keep_writing, writer) for writer in writers]
        try:
            wait_until(lambda: len(under_way) == len(writers) or any(run.done() for run in runs))
            ended, _ = concurrent.futures.wait(runs, delay_s)
        finally:
            server.kill()
    for run in runs:
        run.result()
    assert not ended, f"a connection was lost before the kill\n{server.log}"


def verify(server, writers):
    with Connection(server.bootstrap_servers) as connection:
        for writer in writers:
            writer.verify(connection)


def small_topic(server):
    with Connection(server.bootstrap_servers) as connection:
        return create_topic(connection, "records", config=SMALL_SEGMENTS)


@pytest.mark.parametrize("seed", SEEDS)
def test_acknowledged_records_offsets_and_topics_survive(server, seed):
    moments = random.Random(seed)
    topic = small_topic(server)
    writers = [
        RecordWriter(topic, "all", seed),
        RecordWriter(topic, "leader", seed + 100, acks=1),
        IdempotentWriter(topic, "idempotent", seed + 200),
        OffsetWriter(topic, "group"),
        TopicWriter(),
    ]
    verify(server, writers)
    for kill in range(KILLS):
        kill_under_load(server, writers, moments.uniform(0, LONGEST_LOAD_S))
        if kill % 2:  # and once more, while it recovers
            server.start(wait=False)
            time.sleep(moments.uniform(0, LONGEST_START_S))
        server.restart()
        verify(server, writers)


def test_a_real_idempotent_producer_writes_each_record_once_through_kills(server):
    moments = random.Random(0)
    topic = small_topic(server)
    config = {
        "bootstrap.servers": server.bootstrap_servers,
        "enable.idempotence": True,
        "batch.num.messages": 20,
        "reconnect.backoff.max.ms": 100,
        "log_level": 0,
    }
    errors = []
    producer = confluent_kafka.Producer(config, on_delivery=lambda error, _: errors.append(error))
    numbers = itertools.count()

    def load_until(delivered):
        while len(producer) < 5000:
            producer.produce(topic.name, b"%d" % next(numbers))
        producer.poll(0)
        return len(errors) >= delivered

    for _ in range(KILLS):
        target = len(errors) + len(producer) + moments.randint(1, 5000)
        wait_until(lambda target=target: load_until(target), "more deliveries")
        load_until(target)
        server.restart()
    producer.flush(60)

    count = next(numbers)
    assert errors == [None] * count
    with Connection(server.bootstrap_servers) as connection:
        batches = stored_batches(connection, topic, 0)
    assert [int(record.value) for each in batches for record in each.records] == list(range(count))


def test_kafkas_own_tool_reads_the_segments_of_a_node_that_was_killed(server):
    topic = small_topic(server)
    writer = IdempotentWriter(topic, "idempotent", seed=0)
    directory = server.data_dir / f"{topic.name}-0"
    with Connection(server.bootstrap_servers) as connection:
        while len(list(directory.glob("*.log"))) < 2:
            writer.write(connection)
    kill_under_load(server, [writer], 0)
    server.start()
    with Connection(server.bootstrap_servers) as connection:
        records = [r for each in stored_batches(connection, topic, 0) for r in each.records]
    assert server.terminate() == 0

    files = [
        p for kind in ("log", "index", "timeindex") for p in sorted(directory.glob(f"*.{kind}"))
    ]
    files = ",".join(map(str, files))
    dump = kafka_tool("DumpLogSegments", "--deep-iteration", "--files", files)
    listed = re.findall(r"^\| offset: (\d+) .* valueSize: (\d+)", dump.stdout, re.MULTILINE)
    assert listed == [(str(record.offset), str(len(record.value))) for record in records]
    assert set(re.findall(r"isvalid: (\w+)", dump.stdout)) == {"true"}
    assert not re.search(
        "mismatch|out of order|not found", dump.stdout + dump.stderr, re.IGNORECASE
    )
