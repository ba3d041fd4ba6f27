import pytest

from tests.support.rigs.log import DAY, NOW, batch, content, fill, offsets, until, with_rig


def daily_segments(rig, **settings):
    log = rig.log({"segment.ms": DAY // 2, **settings})
    for day in range(5):
        log.append(batch(bytes(100), timestamp=NOW + day * DAY), 3)
    log.high_watermark = 5
    return log


@pytest.mark.parametrize("how", [None, "stop", "power_off"])
@with_rig
async def test_segments_go_once_their_newest_record_is_too_old(rig, how):
    log = daily_segments(rig)
    await log.flush()
    await rig.store.checkpoint()
    if how:
        log = await rig.restart(how, log)
    starts = []
    for age_ms in (7 * DAY, 7 * DAY + 1, 9 * DAY + 1):
        rig.clock.skew_ms = age_ms
        await rig.store.catch_up()
        starts.append(log.log_start_offset)
    assert starts == [0, 1, 3]
    assert offsets(content(await rig.restart("power_off", log))) == [3, 4]


@with_rig
async def test_retention_stops_at_the_high_watermark_and_may_empty_the_log(rig):
    log = daily_segments(rig)
    rig.clock.skew_ms += 100 * DAY
    log.high_watermark = 2
    await rig.store.catch_up()
    assert log.log_start_offset == 2
    log.high_watermark = 5
    await rig.store.catch_up()
    log = await rig.restart("kill", log)
    assert (log.log_start_offset, log.log_end_offset, log.last_batch_epoch) == (5, 5, 3)
    assert {path[-29:-9] for path in rig.files(log, ".snapshot")} == {f"{5:020d}"}
    assert rig.files(log, ("index", ".summary")) == []


@with_rig
async def test_size_retention_keeps_at_least_the_limit_and_works_on_a_full_disk(rig):
    log = rig.log({"internal.segment.bytes": 1 << 21, "retention.bytes": 3_000_000})
    fill(log, 8, size=1_000_000)
    rig.disk.full = True
    await rig.store.catch_up()
    assert (log.log_start_offset, len(rig.files(log, (".log", ".deleted")))) == (4, 2)


@pytest.mark.parametrize("settings", [{"retention.ms": -1}, {"cleanup.policy": ""}])
@with_rig
async def test_retention_can_be_off(rig, settings):
    log = daily_segments(rig, **settings)
    rig.clock.skew_ms += 100 * DAY
    await rig.store.catch_up()
    assert log.log_start_offset == 0


@with_rig
async def test_a_log_whose_settings_are_not_known_yet_is_left_alone(rig):
    daily_segments(rig, **{"retention.ms": -1})
    await rig.stop()
    rig.clock.skew_ms += 100 * DAY
    await rig.open().catch_up()
    assert rig.store.logs()[0].log_start_offset == 0


@with_rig
async def test_a_started_store_does_its_upkeep_by_itself(rig):
    rig.settings |= dict.fromkeys(
        ["log.initial.task.delay.ms", "log.retention.check.interval.ms", "log.cleaner.backoff.ms"],
        1,
    )
    log, table = daily_segments(rig), rig.log({"cleanup.policy": "compact"}, index=1)
    for _ in range(2):
        table.append(batch(b"v", key=b"k"), 0)
    table.high_watermark = 2
    table.roll()
    rig.clock.skew_ms += 100 * DAY
    rig.store.start()

    def cleaned():
        rig.clock.advance(1)
        return (
            log.log_start_offset >= 5 and not table.is_swapping and offsets(content(table)) == [1]
        )

    await until(cleaned)
