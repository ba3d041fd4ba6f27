"""Kafka's DumpLogSegments reads the files that a log writes, before and after compaction."""

import asyncio
import re
from pathlib import Path

import pytest

from tests.support.programs import kafka_tool
from tests.support.rigs.log import NOW, LogRig, batch, end_transaction, idempotent, transactional
from tinybroker.ports.os_disk import OsDisk
from tinybroker_protocol.records import Compression

SETTINGS = {"index.interval.bytes": 0, "cleanup.policy": "compact"}


async def write_logs(directory):
    rig = LogRig({"log.dirs": str(directory)}, disk=OsDisk())
    for topic in ("whole", "compacted"):
        log = rig.log(SETTINGS, topic=topic, topic_id=topic.encode().ljust(16))
        for codec in Compression:
            value, timestamp = codec.name.encode(), NOW + codec
            log.append(batch(value, value, key=value, timestamp=timestamp, compression=codec), 1)
        log.append(idempotent(7, 0, b"first", key=b"i"), 2)
        log.append(idempotent(7, 1, b"second", key=b"i"), 2)
        log.append(transactional(8, 0, b"aborted", key=b"t"), 2)
        end_transaction(log, 8, commit=False, coordinator_epoch=4)
        log.append(batch(None, key=b"GZIP"), 2)
        log.roll()
        log.high_watermark = log.log_end_offset
    rig.store.start()  # from here on, as in a node, no read may block the loop
    await rig.store.compact("compacted")
    await rig.stop()


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """What the tool prints about each file, by the file's folder and name."""
    directory = tmp_path_factory.mktemp("dump")
    asyncio.run(write_logs(directory))
    kinds = (".log", ".index", ".timeindex", ".txnindex", ".snapshot")
    files = ",".join(str(path) for path in directory.glob("*/*") if path.suffix in kinds)
    result = kafka_tool("DumpLogSegments", "--files", files, "--print-data-log")
    assert not re.search("Mismatch|Exception|invalid|not found|Out of order", result.stderr)
    parts = re.split(r"^Dumping (.+)\n", result.stdout, flags=re.MULTILINE)[1:]
    return {
        (Path(path).parent.name, Path(path).name.lstrip("0")): text
        for path, text in zip(parts[::2], parts[1::2], strict=True)
    }


def record_offsets(text):
    return [int(offset) for offset in re.findall(r"^\| offset: (\d+)", text, re.MULTILINE)]


def test_segments_are_read_with_every_codec_and_a_marker(dumps):
    text = dumps["whole-0", ".log"]
    assert record_offsets(text) == list(range(15))
    assert text.count("isvalid: true") == 10
    assert "payload: ZSTD" in text and "endTxnMarker: ABORT coordinatorEpoch: 4" in text


def test_indexes_are_read_and_agree_with_the_segment(dumps):
    entries = re.findall(r"^offset: (\d+) position: (\d+)", dumps["whole-0", ".index"], re.M)
    batches = re.findall(r"lastOffset: (\d+) .* position: (\d+)", dumps["whole-0", ".log"])
    assert entries == batches[1:]
    times = re.findall(r"^timestamp: (\d+) offset: (\d+)", dumps["whole-0", ".timeindex"], re.M)
    assert times == [(str(NOW + codec), str(2 * codec + 1)) for codec in range(1, 5)]
    aborted = "producerId: 8 firstOffset: 12 lastOffset: 13 lastStableOffset: 14"
    assert aborted in dumps["whole-0", ".txnindex"]


def test_producer_snapshots_are_read(dumps):
    text = dumps["whole-0", "15.snapshot"]
    assert re.search(r"producerId: 7 .* lastSequence: 1 lastOffset: 11", text)
    assert re.search(r"producerId: 8 producerEpoch: 0 coordinatorEpoch: 4", text)


def test_a_compacted_segment_is_read(dumps):
    text = dumps["compacted-0", ".log"]
    assert record_offsets(text) == [1, 5, 7, 9, 11, 13, 14]
    assert "isvalid: false" not in text
    assert re.search(r"baseOffset: 14 .*deleteHorizonMs: OptionalLong\[\d+\]", text)
