"""The parsers of untrusted bytes, each as a function of bytes that fails on any misbehaviour.

A target returns whether the input was accepted. Its seeds are valid inputs to start from.
"""

import asyncio
import contextlib
import functools
import tracemalloc
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import crc32c

from tests.support.rigs import log as storage
from tests.unit.protocol.samples import message_types, sample, versions
from tinybroker.errors import StartupError
from tinybroker.rpc.frames import FrameReader, FrameSizeError
from tinybroker_protocol import framing, records
from tinybroker_protocol.codec import DecodeError, Request
from tinybroker_protocol.errors import KafkaError

MAX_FRAME_BYTES = 100 << 20
MAX_INFLATED_BYTES = 64 << 10
MESSAGES = [(kind, version) for kind in message_types() for version in versions(kind)]
REQUESTS = {(k.API_KEY, version): k for k, version in MESSAGES if issubclass(k, Request)}
RULES = [
    records.Rules(),
    records.Rules(compacted=True, timestamp_after_max_ms=1000),
    records.Rules(log_append_time=True, max_record_bytes=50),
    records.Rules(compression=records.Compression.SNAPPY),
]
_CRC = slice(17, 21)
_SEGMENT = f"/data/orders-0/{0:020d}.log"


class Target(NamedTuple):
    parse: Callable[[bytes], bool]
    seeds: Callable[[], list[bytes]]
    base_bytes: int  # it may allocate this much, and `BYTES_PER_BYTE` for each byte of input


BYTES_PER_BYTE = 400


def check(target, data):
    """Parse within the bound on Python's allocations."""
    allowed = target.base_bytes + BYTES_PER_BYTE * len(data)
    for _ in range(2):  # a first use also compiles the message's reader, or imports a codec
        tracemalloc.start()
        try:
            accepted = target.parse(data)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        if peak <= allowed:
            return accepted
    raise AssertionError(f"{len(data)} bytes of input took {peak} bytes of memory")


def frame(data):
    """The first byte sets the size of the pieces in which the stream arrives."""
    piece, stream = (data[0] if data else 0) + 1, data[1:]
    frames, refused = _cut(stream, len(stream) or 1, 1 << 30)
    assert _cut(stream, piece, 2) == (frames, refused)
    assert stream.startswith(b"".join(framing.SIZE.pack(len(each)) + each for each in frames))
    return all([_is_request(each) for each in frames]) and bool(frames) and not refused  # noqa: C419


def _cut(stream, piece, max_frames):
    reader = FrameReader(MAX_FRAME_BYTES, max_frames)
    try:
        for start in range(0, len(stream), piece):
            reader.feed(stream[start : start + piece])
        while reader.uncut is not None:
            reader.feed(b"")
    except FrameSizeError:
        return [bytes(each) for each in reader.frames], True
    return [bytes(each) for each in reader.frames], False


def _is_request(data):
    if len(data) < framing.REQUEST_HEAD.size:
        return False
    key, version, _ = framing.REQUEST_HEAD.unpack_from(data)
    with contextlib.suppress(DecodeError):
        if (key, version) in REQUESTS:
            return bool(framing.decode_request(REQUESTS[key, version], memoryview(data), version))
    return False


def frame_seeds():
    random = Random(0)
    frames = [
        framing.encode_request(sample(kind, version, random, full=True), version, 7, "fuzz")
        for (_, version), kind in REQUESTS.items()
    ]
    return [random.randbytes(1) + b"".join(frames[at : at + 3]) for at in range(0, len(frames), 3)]


def message(data):
    """The first two bytes choose the message and its version."""
    kind, version = MESSAGES[int.from_bytes(data[:2]) % len(MESSAGES)]
    try:
        written = kind.decode(memoryview(data)[2:], version).encode(version)
    except DecodeError:
        return False
    assert kind.decode(written, version).encode(version) == written
    return True


def message_seeds():
    return [
        number.to_bytes(2) + sample(kind, version, Random(0), full=True).encode(version)
        for number, (kind, version) in enumerate(MESSAGES)
    ]


def batch(data):
    """The first byte chooses the topic's rules, and mostly has the length and CRC put right."""
    choice, data = data[0] if data else 0, data[1:]
    if choice < 240 and len(data) >= records.HEADER_SIZE:
        data = _with_crc(data[:8] + (len(data) - records.LOG_OVERHEAD).to_bytes(4) + data[12:])
    rules = RULES[choice % len(RULES)]
    try:
        valid = records.validate_batch(
            data, rules, storage.NOW, max_decompressed_bytes=MAX_INFLATED_BYTES
        )
    except KafkaError:
        return False
    stored = records.place_batch(records.HEADER.pack(*valid.header) + valid.body, 100, 0)
    assert records.crc_matches(stored)
    offsets = [record.offset for record in records.read_records(stored)]
    assert offsets == list(range(100, 100 + valid.header.record_count))
    return True


def _with_crc(data):
    return data[: _CRC.start] + crc32c.crc32c(data[_CRC.stop :]).to_bytes(4) + data[_CRC.stop :]


def batch_seeds():
    some = [
        records.Record(b"key", b"value " * 5, storage.NOW, headers=[("name", b"text")]),
        records.Record(b"", None, storage.NOW - 1),
        records.Record(b"k", b"v", storage.NOW + 1),
    ]
    return [
        bytes([choice]) + records.build_batch(some, compression=codec)
        for codec in records.Compression
        for choice in range(len(RULES))
    ]


def segment(data):
    """A log is recovered from these bytes. An even first byte has the CRCs put right."""
    content = data[1:]
    if data and data[0] % 2 == 0:
        content = _with_crcs(content)
    return _runner().run(_recover(content))


@functools.cache
def _runner():
    return asyncio.Runner()


def _with_crcs(content):
    parts, at = [], 0
    while at + records.HEADER_SIZE <= len(content):
        end = at + records.LOG_OVERHEAD + int.from_bytes(content[at + 8 : at + 12])
        if not at + records.HEADER_SIZE <= end <= len(content):
            break
        parts.append(_with_crc(content[at:end]))
        at = end
    return b"".join(parts) + content[at:]


async def _recover(content):
    rig = storage.LogRig()
    storage.fill(rig.log(), 1)
    await rig.kill()
    rig.write(_SEGMENT, content)
    try:
        log = rig.log()
        log.high_watermark = log.log_end_offset
        kept = storage.content(log)
        assert kept in content
        assert all(records.crc_matches(each) for _, each in records.iter_batches(kept))
        log.aborted_transactions(0, log.log_end_offset)
        await log.offset_for_time(storage.NOW)
        return kept == content
    except (KafkaError, StartupError):
        return False
    finally:
        await rig.kill()
        assert rig.crashes == []


def segment_seeds():
    async def written():
        rig = storage.LogRig()
        log = rig.log()
        storage.fill(log, 2, size=10)
        log.append(storage.idempotent(1, 0, b"a", b"b"), 1)
        log.append(storage.batch(b"c" * 50, compression=records.Compression.LZ4), 1)
        for producer_id, commit in ((2, True), (3, False)):
            log.append(storage.transactional(producer_id, 0), 2)
            storage.end_transaction(log, producer_id, commit=commit)
        content = rig.read(_SEGMENT)
        await rig.kill()
        return content

    content = _runner().run(written())
    return [b"\0" + content, b"\1" + content]


TARGETS = {
    "frame": Target(frame, frame_seeds, 16 << 10),
    "message": Target(message, message_seeds, 16 << 10),
    "batch": Target(batch, batch_seeds, 16 * MAX_INFLATED_BYTES),
    "segment": Target(segment, segment_seeds, 1 << 20),
}
