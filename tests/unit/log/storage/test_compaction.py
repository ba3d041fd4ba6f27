import contextlib

import pytest

from tests.support.rigs.log import (
    DAY,
    HOUR,
    NOW,
    TOPIC_ID,
    Killed,
    LogRig,
    batch,
    committed,
    content,
    end_transaction,
    idempotent,
    offsets,
    transactional,
    with_rig,
)
from tinybroker.log.storage.compaction import Compaction
from tinybroker_protocol import records

COMPACT = {"cleanup.policy": "compact"}


def put(log, *pairs, timestamp=NOW):
    """Append and commit `key=value` texts. A bare key is a tombstone."""
    for pair in pairs:
        key, _, value = pair.encode().partition(b"=")
        log.append(batch(value or None, key=key, timestamp=timestamp), 0)
    log.high_watermark = log.log_end_offset


def markers(log):
    headers = [header for _, header in records.iter_headers(content(log))]
    return [header.base_offset for header in headers if header.is_control and header.record_count]


@with_rig
async def test_the_last_value_of_each_key_stays_at_its_offset(rig):
    log = rig.log(COMPACT)
    pairs = [(b"a", b"1"), (b"k" * 40, b"1"), (b"b", b"1"), (b"a", b"2")]
    stamped = [records.Record(*pair, NOW + n, [("h", b"v")]) for n, pair in enumerate(pairs)]
    log.append(records.build_batch(stamped, compression=records.Compression.GZIP), 0)
    log.roll()
    put(log, "k" * 40 + "=2")
    before = committed(log)
    await rig.store.compact("orders")
    for _ in range(2):
        assert committed(log) == before[2:]
        assert (log.log_start_offset, len(rig.files(log, ".log"))) == (0, 2)
        log = await rig.restart("stop", log)


@with_rig
async def test_compaction_waits_for_the_dirty_ratio_unless_the_maximum_lag_is_over(rig):
    log = rig.log({**COMPACT, "max.compaction.lag.ms": DAY})
    put(log, "a=1", "b=1", "c=1", "d=1")
    await rig.store.compact("orders")
    put(log, "a=2")
    log.roll()
    put(log, "b=2")
    await rig.store.catch_up()
    assert offsets(content(log)) == [0, 1, 2, 3, 4, 5]
    rig.clock.skew_ms += DAY + 1
    await rig.store.catch_up()
    assert offsets(content(log)) == [2, 3, 4, 5]


@with_rig
async def test_compaction_spares_young_and_uncommitted_records(rig):
    log = rig.log({**COMPACT, "min.compaction.lag.ms": HOUR})
    put(log, "a=1", "a=2")
    await rig.store.compact("orders")
    assert offsets(content(log)) == [0, 1]
    rig.clock.skew_ms += HOUR
    log.append(batch(b"3", key=b"a"), 0)
    await rig.store.compact("orders")
    assert offsets(content(log)) == [1, 2]


@with_rig
async def test_a_tombstone_stays_for_its_retention_and_the_last_batch_for_good(rig):
    log = rig.log(COMPACT)
    put(log, "a=1", "b=1", "a")
    await rig.store.compact("orders")
    log = await rig.restart("stop", log)
    rig.clock.skew_ms += DAY - 1
    await rig.store.compact("orders")
    assert [(each.offset, each.timestamp) for each in committed(log)] == [(1, NOW), (2, NOW)]
    rig.clock.skew_ms += 1
    await rig.store.catch_up()
    assert offsets(content(log)) == [1]
    assert log.read_span(2, 1000)[1] == 3


@with_rig
async def test_aborted_records_go_and_markers_follow_their_transactions(rig):
    rig.settings["producer.id.expiration.ms"] = 10 * DAY
    log = rig.log(COMPACT)
    log.append(transactional(1, 0, b"committed", key=b"a"), 0)
    end_transaction(log, 1, commit=True)
    log.append(transactional(1, 1, b"aborted", key=b"a"), 0)
    end_transaction(log, 1, commit=False)
    log.append(transactional(1, 2, key=b"b"), 0)
    end_transaction(log, 1, commit=True)
    log.roll()
    log.append(transactional(2, 0, b"undecided", key=b"a"), 0)
    log.high_watermark = 7
    await rig.store.compact("orders")
    assert (offsets(content(log)), markers(log)) == ([0, 4, 6], [1, 3, 5])
    rig.clock.skew_ms += DAY
    await rig.store.catch_up()
    assert (offsets(content(log)), markers(log)) == ([0, 4, 6], [1, 5])
    assert log.aborted_transactions(0, 6) == []


@with_rig
async def test_a_new_replica_of_a_compacted_log_knows_its_producers(rig):
    log, replica = rig.log(COMPACT), rig.log(index=1)
    log.append(idempotent(1, 41, key=b"a"), 0)
    end_transaction(log, 2, commit=False, epoch=5)
    put(log, "a=2")
    await rig.store.compact("orders")
    replica.append_replicated(content(log))
    assert offsets(content(replica)) == [2]
    assert (replica.producer_state.get(1).last_sequence, replica.producer_state.get(2).epoch) == (
        41,
        5,
    )


@with_rig
async def test_more_keys_than_fit_in_memory_take_more_rounds(rig):
    rig.settings["log.cleaner.dedupe.buffer.size"] = 1000
    log = rig.log({**COMPACT, "internal.segment.bytes": 2000})
    put(log, *[f"{number % 40}=v" for number in range(120)])
    await rig.store.compact("orders")
    assert offsets(content(log)) == list(range(80, 120))


@pytest.mark.parametrize("how", ["kill", "power_off"])
@with_rig
async def test_a_crash_at_any_step_loses_no_last_value(_, how):
    finished, steps = False, 0
    while not finished:
        rig, steps = LogRig(seed=steps), steps + 1
        log = rig.log({**COMPACT, "internal.segment.bytes": 1000})
        for pairs in (["a=1", "b=1"], ["c=1", "a=2"], ["b=2", "a=3"]):
            put(log, *pairs)
            log.roll()
        await log.flush()
        rig.die_after(steps)
        with contextlib.suppress(Killed):
            await rig.store.compact("orders")
            finished = True
        await rig.bury(how)
        log = rig.log(COMPACT)
        assert offsets(content(log)) in ([0, 1, 2, 3, 4, 5], [2, 4, 5])
        assert rig.files(log, (".swap", ".cleaned")) == []
    assert steps > 10


@pytest.mark.parametrize("seed", range(5))
@with_rig
async def test_the_commit_that_lets_a_value_go_survives_a_power_loss(rig, seed):
    log = rig.log(COMPACT)
    put(log, "a=1")
    log.append(transactional(1, 0, b"2", key=b"a"), 0)
    log.roll()
    await log.flush()
    log.high_watermark = end_transaction(log, 1, commit=True)[1]
    await rig.store.catch_up()
    log = await rig.restart("power_off", log)
    assert (offsets(content(log)), markers(log)) == ([1], [2])


@with_rig
async def test_a_marker_stays_while_a_snapshot_has_its_transaction_open(rig):
    log = rig.log(COMPACT)
    log.append(transactional(1, 0, key=b"a"), 0)
    log.roll()
    end_transaction(log, 1, commit=False)
    put(log, "a=1")
    await log.advance_start(1)
    await rig.store.compact("orders")
    rig.clock.skew_ms += DAY
    await rig.store.catch_up()
    await rig.stop()
    rig.disk.remove(rig.files(log, ".snapshot")[-1])
    assert rig.log(COMPACT).last_stable_offset == 3


@pytest.mark.parametrize("change", ["truncate", "delete records", "delete the log"])
@with_rig
async def test_a_round_gives_way_to_a_change_made_meanwhile(rig, change):
    log = rig.log(COMPACT)
    for pairs in (["a=1", "b=1"], ["a=2", "b=2"]):
        put(log, *pairs)
        log.roll()

    def interfere():
        if rig.files(log, ".cleaned"):
            rig.workers.before_work = None
            {
                "truncate": lambda: log.truncate_to(3),
                "delete records": lambda: log.advance_start(2),
                "delete the log": lambda: rig.store.delete(TOPIC_ID, 0),
            }[change]()

    rig.workers.before_work = interfere
    await rig.store.compact("orders")
    await log.changes.emptied()
    assert rig.store.describe()[0].error is None
    if change == "delete the log":
        assert not rig.disk.exists(log.path)
    else:
        assert offsets(content(log)) == ([0, 1, 2] if change == "truncate" else [2, 3])
        assert rig.files(log, ".cleaned") == []


@with_rig
async def test_a_damaged_segment_is_not_compacted(rig, caplog):
    log = rig.log(COMPACT)
    put(log, "a=1", "a=2")
    (path,) = rig.files(log, ".log")
    rig.flip(path, -2)
    damaged = rig.read(path)
    await rig.store.compact("orders")
    assert rig.read(path) == damaged and "is damaged at offset 1" in caplog.text


@with_rig
async def test_logs_that_stop_being_compacted_in_mid_pass_keep_every_record(rig):
    logs = [rig.log(COMPACT, index=index) for index in range(2)]
    for log in logs:
        put(log, "a=1", "a=2")
        log.roll()

    def change_the_policy():
        rig.workers.before_work = None
        for log in logs:
            rig.log({"cleanup.policy": "delete"}, index=log.partition)

    rig.workers.before_work = change_the_policy
    await rig.store.catch_up()
    assert [offsets(content(log)) for log in logs] == [[0, 1], [0, 1]]


@with_rig
async def test_a_tombstone_that_waits_for_a_replica_costs_no_further_passes(rig):
    log = rig.log({**COMPACT, "delete.retention.ms": HOUR})
    put(log, "a", "b", "c=1")
    log.copied_offset = 1
    await rig.store.compact("orders")
    rig.clock.skew_ms += DAY
    await rig.store.catch_up()
    assert (offsets(content(log)), log.purged_offset) == ([1, 2], 1)
    segment = log.segments.all[0]
    await rig.store.catch_up()
    assert log.segments.all[0] is segment

    log = await rig.restart("stop", log)
    await rig.store.catch_up()
    assert (offsets(content(log)), log.purged_offset) == ([2], 2)


@with_rig
async def test_the_cleaner_rests_five_times_as_long_as_it_works(rig, monkeypatch):
    log, clock, rests = rig.log(COMPACT), rig.ports.clock, []
    put(log, "a=1", "b=1", "a=2")
    learn = Compaction.learn

    def slow_learn(*given):
        clock.suspend(10)
        learn(*given)

    async def sleep(delay_ms):
        rests.append(delay_ms)

    monkeypatch.setattr(Compaction, "learn", slow_learn)
    monkeypatch.setattr(clock, "sleep", sleep)
    await rig.store.compact("orders")
    assert rests == [150] and len(committed(log)) == 2
