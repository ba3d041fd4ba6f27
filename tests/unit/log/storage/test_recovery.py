import logging

import pytest

from tests.support.memory_disk import MemoryFile
from tests.support.rigs.log import (
    NOW,
    TOPIC_ID,
    batch,
    committed,
    content,
    end_transaction,
    fill,
    offsets,
    refused,
    transactional,
    with_rig,
)
from tinybroker.errors import StartupError
from tinybroker.log.storage.standalone import StandaloneLog
from tinybroker_protocol.errors import ErrorCode

FIRST = "/data/orders-0/00000000000000000000.log"
BATCH_BYTES = len(batch(bytes(100)))


def messages(caplog, level):
    return [entry.message for entry in caplog.records if entry.levelno == level]


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read = [], MemoryFile.read

    def counted(file, position, size):
        sizes.append(len(data := read(file, position, size)))
        return data

    monkeypatch.setattr(MemoryFile, "read", counted)
    return sizes


@pytest.mark.parametrize("kept", [1, 30, 61, BATCH_BYTES - 1])
@with_rig
async def test_a_torn_tail_is_cut_with_a_warning(rig, caplog, kept):
    log = rig.log()
    fill(log, 50)
    log.save()
    await rig.kill()
    rig.write(FIRST, rig.read(FIRST)[: 40 * BATCH_BYTES + kept])
    log = rig.log()
    fill(log, 1)
    assert offsets(rig.read(FIRST)) == list(range(41))
    (warning,) = messages(caplog, logging.WARNING)
    assert FIRST in warning and "offset 40" in warning


@pytest.mark.parametrize("torn", [5, 6, 7])
@with_rig
async def test_an_unflushed_batch_whose_leader_epoch_was_zeroed_is_cut(rig, caplog, torn):
    log = rig.log()
    fill(log, 3)
    fill(log, 2, epoch=4)
    await log.flush()
    await rig.store.checkpoint()
    fill(log, 3, epoch=4)
    rig.flip(FIRST, torn * BATCH_BYTES + 15, bits=4)

    log = await rig.restart("power_off", log)

    assert offsets(content(log)) == list(range(torn))
    assert log.epoch_cache.history() == [(0, 0), (4, 3)]
    (warning,) = messages(caplog, logging.WARNING)
    assert f"offset {torn}" in warning and "leader epoch goes back" in warning


@with_rig
async def test_after_a_power_loss_no_summary_vouches_for_unflushed_bytes(rig):
    log = rig.log()
    fill(log, 10)
    await log.flush()
    await rig.store.checkpoint()
    fill(log, 40)
    log.save()
    for path in rig.files(log, ""):  # everything reaches the disk, but for one page
        rig.write(path, rig.read(path))
    rig.disk.sync_dir(log.path)
    rig.flip(FIRST, 20 * BATCH_BYTES + 100)
    assert offsets(content(await rig.restart("power_off", log))) == list(range(20))


@pytest.mark.parametrize("byte", [1, 7, 9, 11, 16, 18, 24, 26, 100])
@with_rig
async def test_damage_after_a_clean_stop_is_reported_and_never_served(rig, caplog, byte):
    fill(rig.log(), 100)
    await rig.stop()
    rig.flip(FIRST, 40 * BATCH_BYTES + byte)
    damaged = rig.read(FIRST)
    log = rig.log()
    for max_bytes in (1, 1000, 1 << 20):
        offset = 0
        with refused(ErrorCode.CORRUPT_MESSAGE):
            while offset <= 40:
                data, end = log.read_span(offset, max_bytes)
                assert offsets(data) == list(range(offset, end))
                offset = end
        assert offset == 40
    error = messages(caplog, logging.ERROR)[0]
    assert FIRST in error and "offset 40" in error
    assert offsets(log.read(90, 1 << 20)) == list(range(90, 100))
    assert rig.read(FIRST) == damaged


@pytest.mark.parametrize("harm", ["flip", "shorten", "lose a batch", "lose the file"])
@with_rig
async def test_damage_that_recovery_finds_in_the_flushed_part_is_not_cut(rig, caplog, harm):
    fill(rig.log(), 5)
    fill(rig.log(index=1), 5)
    await rig.stop()
    if harm == "flip":
        rig.flip(FIRST, -1)
    elif harm == "lose the file":
        rig.disk.remove(FIRST)
    else:
        rig.write(FIRST, rig.read(FIRST)[: -1 if harm == "shorten" else -BATCH_BYTES])
    before = [rig.read(path) for path in [FIRST] if rig.disk.exists(path)]
    for _ in range(2):
        caplog.clear()
        store = rig.open()
        with refused(ErrorCode.KAFKA_STORAGE_ERROR):
            rig.log()
        assert FIRST in store.get(TOPIC_ID, 0).error
        assert FIRST in messages(caplog, logging.ERROR)[0]
        assert (store.previous_broker_epoch, store.intact) == (-1, False)
        assert rig.log(index=1).log_end_offset == 5
        await rig.stop()
    assert [rig.read(path) for path in [FIRST] if rig.disk.exists(path)] == before


@with_rig
async def test_a_missing_segment_takes_the_log_offline(rig):
    log = rig.log({"internal.segment.bytes": 1000})
    fill(log, 20)
    await rig.stop()
    rig.disk.remove(lost := rig.files(log, ".log")[1])
    assert lost in rig.open().get(TOPIC_ID, 0).error


@pytest.mark.parametrize("harm", ["remove", "flip", "empty"])
@pytest.mark.parametrize(
    "suffixes",
    [
        (".index",),
        (".timeindex",),
        (".txnindex",),
        (".summary",),
        (".snapshot",),
        ("-checkpoint",),
        ("index", ".summary", ".snapshot", "-checkpoint"),
    ],
)
@with_rig
async def test_all_but_the_segments_can_be_rebuilt(rig, suffixes, harm):
    log = rig.log({"internal.segment.bytes": 9000, "index.interval.bytes": 500})
    for number in range(30):
        log.append(transactional(1, number, bytes(700), timestamp=NOW + number), number // 4)
        if number % 4 == 3:
            end_transaction(log, 1, commit=number % 8 == 3)

    async def observe(log):
        log.high_watermark = log.log_end_offset
        return (
            [await log.offset_for_time(NOW + number) for number in range(31)],
            [log.end_offset_for_epoch(epoch) for epoch in range(9)],
            [log.read(offset, 2000) for offset in range(log.log_end_offset)],
            committed(log),
            log.append(transactional(1, 27, bytes(700)), 8),
        )

    before = await observe(log)
    await rig.stop()
    paths = [f"/data/{name}" for name in rig.disk.list_dir("/data") if name.endswith(suffixes)]
    paths += rig.files(log, suffixes)
    assert paths
    for path in paths:
        if harm == "remove":
            rig.disk.remove(path)
        elif harm == "flip":
            rig.flip(path, len(rig.read(path)) // 2, 0x40)
        else:
            rig.write(path, b"")
    assert await observe(rig.log()) == before


@pytest.mark.parametrize("how", ["stop", "kill"])
@with_rig
async def test_a_restart_does_not_read_a_large_log(rig, bytes_read, monkeypatch, how):
    monkeypatch.setattr("tinybroker.log.storage.unified_log.appending.SAVE_INTERVAL_BYTES", 50_000)
    log = rig.log({"internal.segment.bytes": 1_000_000})
    await rig.store.checkpoint()
    fill(log, 2900, size=1000)
    bytes_read.clear()
    assert (await rig.restart(how, log)).log_end_offset == 2900
    assert sum(bytes_read) < (60_000 if how == "kill" else 5000)


@pytest.mark.parametrize("seed", range(5))
@with_rig
async def test_a_standalone_log_keeps_what_it_flushed(rig, seed):
    log = StandaloneLog(rig.ports, rig.tasks, "/meta/log", segment_bytes=1000)
    fill(log, 20)
    await log.flush()
    await log.advance_start(12)
    await log.truncate_to(15)
    fill(log, 3, epoch=1)
    log.abort()
    assert rig.disk.open_files == 0
    rig.disk.power_loss(rig.random)
    log = StandaloneLog(rig.ports, rig.tasks, "/meta/log", segment_bytes=1000)
    assert log.log_start_offset == 12 and 15 <= log.log_end_offset <= 18
    assert offsets(content(log)) == list(range(12, log.log_end_offset))


@with_rig
async def test_a_damaged_standalone_log_stops_the_start(rig):
    log = StandaloneLog(rig.ports, rig.tasks, "/meta", segment_bytes=10_000)
    fill(log, 3)
    await log.flush()
    log.abort()
    rig.flip("/meta/00000000000000000000.log", -1)
    with pytest.raises(StartupError, match=r"00000000000000000000\.log' is damaged at offset 2"):
        StandaloneLog(rig.ports, rig.tasks, "/meta", segment_bytes=10_000)


@with_rig
async def test_a_deleted_segment_that_a_power_loss_brings_back_torn_is_not_read(rig, caplog):
    log = rig.log()
    fill(log, 5)
    log.high_watermark, torn = 5, rig.read(FIRST)[:-7]
    await log.advance_start(5)
    fill(log, 2)
    await log.flush()
    await rig.store.checkpoint()
    for path in rig.files(log, "leader-epoch-checkpoint"):
        rig.disk.remove(path)
    rig.write(FIRST, torn)
    await rig.kill()

    log = rig.log()

    assert offsets(content(log)) == [5, 6]
    assert not rig.disk.exists(FIRST)
    assert messages(caplog, logging.ERROR) == []
