"""Reads that a started store cannot make on the loop, and changes that overlap."""

import asyncio

import pytest

from tests.support.loop_guard import blocking_caller
from tests.support.rigs.log import NOW, TOPIC_ID, content, fill, refused, with_rig
from tinybroker.log.storage.directory_io import ColdRead
from tinybroker_protocol.errors import ErrorCode

SMALL = {"internal.segment.bytes": 1000, "index.interval.bytes": 200, "retention.ms": -1}


@with_rig
async def test_what_is_not_in_memory_is_refused_on_the_loop_and_read_in_a_worker(rig):
    log = rig.log(SMALL)
    fill(log, 20)
    expected = [log.read(offset, 400) for offset in range(20)]
    log = await rig.restart("stop", log)
    rig.store.start()
    rig.disk.is_cold = lambda: True

    with pytest.raises(ColdRead):
        log.read(0, 400)
    assert [await log.read_anyhow(offset, 400) for offset in range(20)] == expected
    assert (await log.offset_for_time(NOW)).offset == 0


@pytest.mark.parametrize("cold", [False, True])
@with_rig
async def test_a_segment_that_grows_while_its_index_is_rebuilt_is_rebuilt_once(rig, cold, caplog):
    caplog.set_level("INFO")
    log = rig.log({"index.interval.bytes": 200})
    fill(log, 100)
    log = await rig.restart("stop", log)
    rig.disk.remove(*rig.files(log, ".index"))
    rig.store.start()
    rig.disk.is_cold = lambda: cold
    rig.workers.before_work = lambda: log.log_end_offset < 400 and fill(log, 100)

    assert all(await asyncio.gather(*(log.read_anyhow(0, 1) for _ in range(3))))

    rig.disk.is_cold, rig.workers.before_work = lambda: False, None
    assert log.log_end_offset > 100 and caplog.text.count("Rebuilding") == 1
    for offset in range(log.log_end_offset):
        assert b"%d ." % offset in log.read(offset, 1)
    before = content(log)
    assert content(await rig.restart("stop", log)) == before
    assert caplog.text.count("Rebuilding") == 1


@with_rig
async def test_a_read_whose_segment_is_deleted_meanwhile_is_out_of_range(rig):
    log = rig.log(SMALL)
    fill(log, 20)
    rig.store.start()
    rig.disk.is_cold = lambda: True
    usual, deletion = log.io.read, []

    async def read_late(work):
        deletion.append(await log.advance_start(15))
        return await usual(work)

    log.io.read = read_late
    with refused(ErrorCode.OFFSET_OUT_OF_RANGE):
        await log.read_anyhow(0, 400)
    assert deletion and log.error is None


@with_rig
async def test_a_new_start_shows_only_once_it_is_durable_and_appends_go_on(rig):
    log = rig.log(SMALL)
    fill(log, 20)
    await log.flush()
    moving = log.advance_start(15)
    fill(log, 1)
    assert (log.log_start_offset, log.coming_start_offset) == (0, 15)
    while log.log_start_offset == 0:
        await asyncio.sleep(0)
    assert not moving.done()
    assert (await rig.restart("power_off", log)).log_start_offset == 15


@with_rig
async def test_new_starts_that_wait_share_one_write(rig):
    log = rig.log(SMALL)
    fill(log, 20)
    renamed, usual = [], rig.disk.rename
    rig.disk.rename = lambda source, target: renamed.append(target) or usual(source, target)

    await asyncio.gather(*(log.advance_start(offset) for offset in range(1, 16)))

    assert (log.log_start_offset, renamed) == (15, [f"{log.path}/log-start-offset"])


@with_rig
async def test_a_change_of_a_deleted_log_cannot_reach_its_successor(rig):
    log = rig.log(SMALL)
    fill(log, 20)
    successors = []

    def replace():
        rig.workers.before_work = None
        rig.store.delete(TOPIC_ID, 0)
        successors.append(rig.log(SMALL, topic_id=b"another-topic-id"))
        fill(successors[0], 20)

    await log.flush()
    rig.workers.before_work = replace
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        await log.advance_start(15)

    successor = await rig.restart("stop", successors[0])
    assert (successor.log_start_offset, successor.log_end_offset) == (0, 20)


@with_rig
async def test_logs_that_are_cut_together_share_the_writing_of_the_checkpoint(rig):
    logs = [rig.log(index=index) for index in range(20)]
    for log in logs:
        fill(log, 2)
    await rig.store.checkpoint()
    renamed, usual = [], rig.disk.rename
    rig.disk.rename = lambda source, target: renamed.append(target) or usual(source, target)

    await asyncio.gather(*(log.truncate_to(1) for log in logs))

    assert [log.log_end_offset for log in logs] == [1] * 20
    assert 1 <= renamed.count("/data/log-checkpoint") <= 5


@with_rig
async def test_a_flush_before_any_role_corrects_the_checkpoint_in_a_worker(rig):
    log = rig.log()
    fill(log, 10)
    log.high_watermark = 10
    await rig.store.checkpoint()
    (path,) = rig.files(log, ".log")
    await rig.kill()
    rig.write(path, rig.read(path)[:-1])
    log = rig.log()
    callers = []
    rig.disk.before_waiting = lambda: callers.append(blocking_caller())

    await log.flush()

    assert log.flushed_offset == 9
    assert callers and not any(callers)


@with_rig
async def test_a_new_role_during_a_cut_holds_no_record_back_for_a_flush(rig):
    log = rig.log({"flush.messages": 1})
    rig.workers.before_work = log.resume_flushing

    await log.restart_at(14)

    assert log.acknowledgeable_offset == 14
