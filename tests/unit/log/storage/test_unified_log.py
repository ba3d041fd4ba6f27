import asyncio
import logging

import pytest

from tests.support.rigs.log import (
    DAY,
    HOUR,
    NOW,
    batch,
    content,
    fill,
    idempotent,
    offsets,
    refused,
    until,
    with_rig,
)
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode

SMALL = {"internal.segment.bytes": 1000, "index.interval.bytes": 200}


def placed(base_offset, *values, epoch=0):
    return batch(*values, base_offset=base_offset, leader_epoch=epoch)


@with_rig
async def test_append_sets_offset_and_epoch_and_stores_the_rest_as_sent(rig):
    log = rig.log()
    first, second = batch(b"a", b"b"), batch(b"c", leader_epoch=99)
    assert log.append(records.validate_batch(first, records.Rules(), NOW), 3) == (0, 2, NOW)
    assert log.append(second, 4) == (2, 3, NOW)
    stored = records.place_batch(first, 0, 3) + records.place_batch(second, 2, 4)
    assert rig.read("/data/orders-0/00000000000000000000.log") == stored


def append_run(log, *batches):
    """The base offsets of those that were taken."""
    valid = [records.validate_batch(each, records.Rules(), NOW) for each in batches]
    return [base_offset for base_offset, _, _ in log.append_run(valid, 0, True, 0)]


@with_rig
async def test_a_run_is_appended_for_as_long_as_each_batch_continues_the_one_before(rig):
    log = rig.log()
    log.append(batch(b"first"), 0)
    assert append_run(log, batch(b"a"), batch(b"b", b"c"), idempotent(1, 0)) == [1, 2]
    assert append_run(log, idempotent(1, 0), idempotent(1, 1), idempotent(1, 3)) == [4, 5]
    assert append_run(log, idempotent(1, 2), idempotent(1, 2)) == [6]
    assert append_run(log, idempotent(1, 3), idempotent(2, 4)) == [7]
    assert append_run(log, idempotent(1, 4), idempotent(1, 5, epoch=1)) == [8]
    assert append_run(log, idempotent(1, 4), idempotent(1, 5)) == [8]  # a retry
    assert log.log_end_offset == 9


@with_rig
async def test_a_run_ends_where_its_segment_does(rig):
    log, run = rig.log(SMALL), [batch(bytes(200))] * 5
    assert [append_run(log, *run) for _ in range(4)] == [[0], [1, 2], [3], [4, 5]]
    assert [segment.base_offset for segment in log.segments.all] == [0, 3]


@with_rig
async def test_a_log_has_no_files_until_it_is_written_to(rig):
    log = rig.log()
    log.assign_epoch(1)
    log.roll()
    assert log.read(0, 100) == b""
    assert await log.offset_for_time(0) is None
    await rig.stop()
    assert not rig.disk.exists(log.path)


@with_rig
async def test_reads_are_whole_batches_within_both_bounds(rig):
    log = rig.log({"index.interval.bytes": 200})
    for _ in range(40):
        log.append(batch(b"x", b"y"), 0)
    size = len(batch(b"x", b"y"))
    for count in range(1, 30):
        data, end = log.read_span(7, count * size + size - 1)
        assert (offsets(data), end) == (list(range(6, 6 + 2 * count)), 6 + 2 * count)
    assert log.read_span(6, 1 << 20, 11)[1] == 10
    assert offsets(log.read(6, 1)) == [6, 7]
    assert log.read_span(7, 1, at_least_one=False) == (b"", 7)
    assert log.read(80, 100) == log.read(6, 100, 6) == b""
    assert log.bytes_between(7, 20) == 7 * size
    for offset in (-1, 81):
        with refused(ErrorCode.OFFSET_OUT_OF_RANGE):
            log.read(offset, 100)


@with_rig
async def test_every_offset_is_found_through_a_large_index_on_disk(rig):
    log = rig.log({"index.interval.bytes": 0})
    for number in range(1500):
        log.append(batch(b"v", timestamp=NOW + number), 0)
    log = await rig.restart("stop", log)
    for offset in range(0, 1500, 7):
        assert offsets(log.read(offset, 1)) == [offset]
        assert (await log.offset_for_time(NOW + offset)).offset == offset


@pytest.mark.parametrize(
    ("settings", "bases"),
    [
        ({"internal.segment.bytes": 220}, [0, 3, 6]),
        ({"segment.ms": HOUR + 1}, [0, 2, 4, 6]),
        ({"cleanup.policy": "compact", "max.compaction.lag.ms": 3 * HOUR}, [0, 4]),
        ({"index.interval.bytes": 0, "segment.index.bytes": 48}, [0, 5]),
    ],
)
@with_rig
async def test_segments_roll_by_size_time_and_index_size(rig, settings, bases):
    leader, follower = rig.log(settings), rig.log(settings, index=1)
    for hour in range(8):
        leader.append(batch(b"v", timestamp=NOW + hour * HOUR), 0)
    assert [int(path[-24:-4]) for path in rig.files(leader, ".log")] == bases
    follower.append_replicated(content(leader))
    assert content(follower) == content(leader)
    if "segment.index.bytes" not in settings:
        assert [int(path[-24:-4]) for path in rig.files(follower, ".log")] == bases


@with_rig
async def test_a_batch_larger_than_a_segment_is_refused(rig):
    with refused(ErrorCode.RECORD_LIST_TOO_LARGE):
        rig.log(SMALL).append(batch(bytes(1000)), 0)


@with_rig
async def test_a_follower_takes_gaps_and_ignores_a_partial_batch(rig):
    log = rig.log()
    whole = placed(3, b"a") + placed(10, b"b", epoch=2) + placed(2**32, b"c", epoch=2)
    log.append_replicated(whole + placed(2**32 + 1, b"d")[:-1])
    for _ in range(2):
        assert content(log) == whole
        assert offsets(log.read(4, 1)) == [10]
        assert log.end_offset_for_epoch(1) == (0, 10)
        log = await rig.restart("kill", log)


@with_rig
async def test_a_follower_stores_nothing_of_a_bad_fetch(rig):
    log = rig.log()
    with refused(ErrorCode.CORRUPT_MESSAGE):
        log.append_replicated(placed(0, b"a") + placed(1, b"b")[:-2] + b"!!")
    with refused(ErrorCode.OFFSET_OUT_OF_RANGE):
        log.append_replicated(placed(0, b"a", b"b") + placed(1, b"c"))
    assert (log.log_end_offset, log.size) == (0, 0)


@pytest.mark.parametrize("how", ["stop", "kill"])
@with_rig
async def test_an_empty_follower_takes_a_batch_that_straddles_its_start(rig, how):
    log = rig.log()
    await log.restart_at(11)
    await log.rebase_for(placed(10, b"a", b"b", b"c"))
    log.append_replicated(placed(10, b"a", b"b", b"c"))
    log = await rig.restart(how, log)
    assert (log.log_start_offset, log.log_end_offset) == (11, 13)
    assert offsets(log.read(11, 1)) == [10, 11, 12]
    await log.truncate_to(12)
    assert (log.log_start_offset, log.log_end_offset, log.size) == (11, 11, 0)


@with_rig
async def test_time_is_looked_up_inside_compressed_batches(rig):
    log = rig.log(SMALL)
    for epoch, times in enumerate([(10, 30, 20), (90, 40), (50, 70, 70)]):
        stamped = [records.Record(None, b"v", NOW + time) for time in times]
        log.append(records.build_batch(stamped, compression=records.Compression.ZSTD), epoch)
    assert await log.offset_for_time(NOW + 11) == (NOW + 30, 1, 0)
    assert await log.offset_for_time(NOW + 31) == await log.max_timestamp() == (NOW + 90, 3, 1)
    assert await log.offset_for_time(NOW + 91) is None
    log.high_watermark = 8
    await log.advance_start(4)
    assert await log.offset_for_time(0) == (NOW + 40, 4, 1)
    assert await log.max_timestamp() == (NOW + 70, 6, 2)


@with_rig
async def test_an_epoch_ends_where_the_next_begins(rig):
    log = rig.log()
    assert log.end_offset_for_epoch(0) == (-1, -1)
    fill(log, 3, epoch=2)
    assert log.assign_epoch(3) == 3
    fill(log, 2, epoch=5)
    log.assign_epoch(7)
    answers = {-1: (-1, -1), 1: (1, 0), 2: (2, 3), 3: (2, 3), 6: (5, 5), 7: (7, 5), 8: (-1, -1)}
    assert {epoch: log.end_offset_for_epoch(epoch) for epoch in answers} == answers
    assert (log.epoch_cache.latest, log.last_batch_epoch) == (7, 5)
    await log.truncate_to(3)
    assert (log.epoch_cache.latest, log.last_batch_epoch, log.high_watermark) == (2, 2, 3)


@pytest.mark.parametrize("seed", range(5))
@with_rig
async def test_truncation_is_durable_and_lowers_the_checkpoint(rig, seed):
    log = rig.log(SMALL)
    fill(log, 20)
    await log.flush()
    await rig.store.checkpoint()
    await log.truncate_to(7)
    for _ in range(9):
        log.append(batch(b"new"), 1)
    log = await rig.restart("power_off", log)
    values = [record.value for record in records.iter_records(content(log))]
    assert len(values) >= 7 and set(values[7:]) <= {b"new"}
    assert log.high_watermark == 7


@pytest.mark.parametrize("seed", range(5))
@with_rig
async def test_deleted_records_stay_deleted_after_a_power_loss(rig, seed):
    log = rig.log(SMALL)
    fill(log, 5)
    await log.flush()
    fill(log, 15)
    with refused(ErrorCode.OFFSET_OUT_OF_RANGE):
        await log.advance_start(21)
    await log.advance_start(13)
    assert len(rig.files(log, ".log")) == 2
    log = await rig.restart("power_off", log)
    assert log.log_start_offset == 13 <= log.log_end_offset


@pytest.mark.parametrize("offset", [2, 500])
@with_rig
async def test_restarting_at_an_offset_is_durable(rig, offset):
    log = rig.log(SMALL)
    fill(log, 20)
    await log.advance_start(8)
    await log.restart_at(offset)
    log = await rig.restart("power_off", log)
    assert (log.log_start_offset, log.log_end_offset, log.size) == (offset, offset, 0)
    assert log.epoch_cache.latest == -1


@with_rig
async def test_a_full_disk_fails_the_write_and_leaves_the_log_whole(rig):
    log = rig.log(SMALL)
    for _ in range(12):
        before = content(log)
        rig.disk.full = True
        with refused(ErrorCode.KAFKA_STORAGE_ERROR):
            fill(log, 1)
        assert content(log) == before
        rig.disk.full = False
        fill(log, 1)
    assert b"".join(map(rig.read, rig.files(log, ".log"))) == content(log)
    assert offsets(content(await rig.restart("kill", log))) == list(range(12))


@with_rig
async def test_flush_messages_holds_records_back_until_they_are_flushed(rig):
    log = rig.log({"flush.messages": 3})
    flushed = asyncio.Event()
    log.on_acknowledgeable = flushed.set
    fill(log, 2)
    assert (log.acknowledgeable_offset, log.flushed_offset) == (2, 0)
    fill(log, 1)
    assert log.acknowledgeable_offset == 2
    await flushed.wait()
    assert log.acknowledgeable_offset == 3
    assert (await rig.restart("power_off", log)).log_end_offset == 3


@with_rig
async def test_flush_ms_flushes_by_itself(rig):
    log = rig.log({"flush.ms": 1})
    fill(log, 2)
    rig.clock.advance(1)
    await until(lambda: log.flushed_offset >= 2)
    assert (await rig.restart("power_off", log)).log_end_offset == 2


@with_rig
async def test_flushes_at_the_same_time_share_the_work(rig):
    log, runs = rig.log(), []
    rig.workers.before_work = lambda: runs.append(None)
    fill(log, 1)
    await asyncio.gather(*(log.flush() for _ in range(10)))
    assert (len(runs), log.flushed_offset) == (1, 1)


@with_rig
async def test_records_that_arrive_expired_cause_one_warning_for_the_topic(rig, caplog):
    for index in (0, 1, 1):
        rig.log(index=index).append(batch(b"v", timestamp=NOW - 8 * DAY), 0)
    rig.log({"retention.ms": -1}, topic="kept", index=2).append(batch(b"v", timestamp=1), 0)
    (warning,) = [entry for entry in caplog.records if entry.levelno == logging.WARNING]
    assert "'orders'" in warning.message and "retention.ms" in warning.message


@with_rig
async def test_counting_bytes_stops_at_the_segment_that_makes_them_enough(rig):
    log = rig.log()
    for _ in range(5):
        fill(log, 1)
        log.roll()
    size = log.bytes_between(0, 1)
    assert log.bytes_between(0, 5, enough=size + 1) == 2 * size
    assert log.bytes_between(1, 5, enough=9 * size) == 4 * size
