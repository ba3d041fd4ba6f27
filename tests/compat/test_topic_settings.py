"""Each topic setting does what it does in Kafka, from the moment that it is changed.

The differential tests of Produce compare the settings that judge a batch; these are the rest.
"""

import time

import pytest

from tests.support.batches import YESTERDAY_MS, Record, batch, read_batches
from tests.support.configs import BROKER, DELETE, SET, TOPIC, edit_request
from tests.support.names import unique_name
from tests.support.server import Server
from tests.support.topics import (
    create_topic,
    fetch_request,
    list_offsets_request,
    produce_request,
)
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.errors import ErrorCode

HOUR_MS = 3_600_000
EARLIEST = -2
ROLL_EVERY_BATCH = {"internal.segment.bytes": "100"}
COMPACTED = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", **ROLL_EVERY_BATCH}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A node whose retention and cleaner run all the time."""
    settings = {
        "log.initial.task.delay.ms": 0,
        "log.retention.check.interval.ms": 20,
        "log.cleaner.backoff.ms": 20,
    }
    with (
        Server(tmp_path_factory.mktemp("node"), settings=settings) as server,
        Connection(server.bootstrap_servers) as connection,
    ):
        yield server, connection


class Partition:
    def __init__(self, node, config=None):
        server, self._connection = node
        self._topic = create_topic(self._connection, unique_name("t"), config=config)
        self._folder = server.data_dir / f"{self._topic.name}-0"

    def set(self, key, value):
        edit(self._connection, TOPIC, self._topic.name, (key, SET, str(value)))

    def produce(self, *records, **options):
        request = produce_request(self._topic, {0: batch(*records, **options)})
        return self._connection.call(request).responses[0].partition_responses[0].error_code

    def write(self, *records):
        """Each in a batch of its own."""
        for record in records:
            assert self.produce(record) == ErrorCode.NONE

    @property
    def start(self):
        response = self._connection.call(list_offsets_request(self._topic, {0: EARLIEST}))
        return response.topics[0].partitions[0].offset

    @property
    def batches(self):
        found, offset = [], self.start
        while True:
            response = self._connection.call(fetch_request(self._topic, {0: offset}))
            if not (more := read_batches(response.responses[0].partitions[0].records)):
                return found
            found += more
            offset = found[-1].base_offset + found[-1].last_offset_delta + 1

    @property
    def values(self):
        return [record.value for each in self.batches for record in each.records]

    def files(self, suffix):
        return sorted(self._folder.glob(f"*{suffix}"))

    @property
    def segments(self):
        return [int(path.stem) for path in self.files(".log")]


def edit(connection, *arguments):
    (result,) = connection.call(edit_request(*arguments)).responses
    assert result.error_code == ErrorCode.NONE, result


def keyed(*pairs, timestamp=YESTERDAY_MS):
    """Records from "key=value"; a key alone is a tombstone."""
    parts = [pair.encode().partition(b"=") for pair in pairs]
    return [Record(value or None, key, timestamp) for key, _, value in parts]


def let_upkeep_pass(node):
    """Return once retention and the cleaner have looked at every log that exists now."""
    for _ in range(2):
        expiring = Partition(node, {"retention.ms": "1"})
        compacted = Partition(node, COMPACTED)
        expiring.write(b"old")
        compacted.write(*keyed("a=1", "a=2", "b=3"))
        wait_until(lambda e=expiring, c=compacted: (e.start, len(c.values)) == (1, 2), "upkeep")


def test_retention_ms_deletes_segments_by_their_newest_record(node):
    log = Partition(node, ROLL_EVERY_BATCH)
    log.write(b"old", b"old", Record(b"new", timestamp=int(time.time() * 1000)))
    let_upkeep_pass(node)
    assert log.start == 0
    log.set("retention.ms", HOUR_MS)
    wait_until(lambda: log.start == 2, "retention")
    assert log.values == [b"new"]


def test_retention_bytes_keeps_at_least_that_many(node):
    log = Partition(node, ROLL_EVERY_BATCH)
    log.write(b"1", b"2", b"3", b"4")
    log.set("retention.bytes", len(batch(b"1")) + 1)
    wait_until(lambda: log.start > 0, "retention")
    let_upkeep_pass(node)
    assert log.values == [b"3", b"4"]


@pytest.mark.parametrize(
    ("policy", "values"), [("", [b"1", b"2", b"3"]), ("compact", [b"2", b"3"])]
)
def test_retention_needs_delete_in_the_cleanup_policy(node, policy, values):
    log = Partition(node, {**COMPACTED, "cleanup.policy": policy, "retention.ms": "1"})
    log.write(*keyed("a=1", "a=2", "b=3"))
    let_upkeep_pass(node)
    assert (log.start, log.values) == (0, values)
    log.set("cleanup.policy", "compact,delete")
    wait_until(lambda: log.start == 3, "retention")


def test_segment_bytes_rolls_before_it_is_exceeded(node):
    log = Partition(node, {"segment.bytes": str(2**20)})
    log.write(*[bytes(400_000)] * 5)
    assert log.segments == [0, 2, 4]


def test_segment_ms_rolls_by_the_records_timestamps(node):
    log = Partition(node, {"segment.ms": "1000"})
    log.write(*(Record(b"v", timestamp=YESTERDAY_MS + ms) for ms in (0, 1000, 1001, 2001)))
    assert log.segments == [0, 2]


def test_segment_jitter_ms_rolls_early(node):
    log = Partition(node, {"segment.ms": "1000", "segment.jitter.ms": "1000"})
    log.write(*(Record(b"v", timestamp=YESTERDAY_MS + 1000 * n) for n in range(10)))
    assert len(log.segments) > 5  # without jitter, each holds two records


def test_a_full_index_rolls_the_segment(node):
    sparse = Partition(node, {"segment.index.bytes": "48"})
    dense = Partition(node, {"segment.index.bytes": "48", "index.interval.bytes": "1"})
    for log in (sparse, dense):
        log.write(*[b"v"] * 10)
    assert (sparse.segments, dense.segments) == ([0], [0, 7])
    assert dense.files(".index")[0].stat().st_size == 48


def test_min_cleanable_dirty_ratio_holds_compaction_back(node):
    log = Partition(node, COMPACTED)
    log.write(*keyed("a=0", "a=1", "b=2", "c=3", "d=4"))
    let_upkeep_pass(node)
    log.set("min.cleanable.dirty.ratio", 0.9)
    log.write(*keyed("a=5", "e=6"))
    let_upkeep_pass(node)
    assert log.values[0] == b"1"
    log.set("min.cleanable.dirty.ratio", 0.1)
    wait_until(lambda: log.values[0] == b"2", "compaction")


def test_min_compaction_lag_ms_spares_young_records(node):
    log = Partition(node, {**COMPACTED, "min.compaction.lag.ms": str(48 * HOUR_MS)})
    log.write(*keyed("a=1", "a=2", "b=3"))
    let_upkeep_pass(node)
    assert len(log.values) == 3
    log.set("min.compaction.lag.ms", HOUR_MS)
    wait_until(lambda: log.values == [b"2", b"3"], "compaction")


def test_max_compaction_lag_ms_reaches_the_active_segment(node):
    log = Partition(node, {"cleanup.policy": "compact"})
    log.write(*keyed("a=1", "a=2"))
    let_upkeep_pass(node)
    assert len(log.values) == 2
    log.set("max.compaction.lag.ms", HOUR_MS)
    wait_until(lambda: log.values == [b"2"], "compaction")


@pytest.mark.parametrize(("keep_ms", "values"), [(HOUR_MS, [None, b"2", b"3"]), (0, [b"2", b"3"])])
def test_delete_retention_ms_keeps_tombstones_that_long(node, keep_ms, values):
    log = Partition(node, {**COMPACTED, "delete.retention.ms": str(keep_ms)})
    log.write(*keyed("a=1", "a", "b=2", "c=3"))
    wait_until(lambda: log.values == values, "compaction")
    let_upkeep_pass(node)
    assert log.values == values


@pytest.mark.parametrize(
    ("codec", "low", "high"), [("gzip", 1, 9), ("lz4", 1, 17), ("zstd", -5, 19)]
)
def test_a_higher_compression_level_stores_fewer_bytes(node, codec, low, high):
    text = " ".join(str(n * n % 1009) for n in range(20_000)).encode()
    sizes = []
    for level in (low, high):
        log = Partition(node, {"compression.type": codec, f"compression.{codec}.level": str(level)})
        log.write(text)
        assert [(each.codec, each.records[0].value) for each in log.batches] == [(codec, text)]
        sizes.append(log.files(".log")[0].stat().st_size)
    assert sizes[0] > sizes[1]


def test_a_topic_follows_the_cluster_until_it_has_a_value_of_its_own(node):
    _, connection = node
    log = Partition(node)
    edit(connection, BROKER, "", ("message.max.bytes", SET, "500"))
    try:
        assert log.produce(bytes(500)) == ErrorCode.MESSAGE_TOO_LARGE
        log.set("max.message.bytes", 1000)
        assert log.produce(bytes(500)) == ErrorCode.NONE
    finally:
        edit(connection, BROKER, "", ("message.max.bytes", DELETE, None))
