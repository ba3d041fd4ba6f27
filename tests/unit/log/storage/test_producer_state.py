import pytest

from tests.support.rigs.log import (
    DAY,
    NOW,
    committed,
    end_transaction,
    fill,
    idempotent,
    refused,
    transactional,
    with_rig,
)
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.records import place_batch


@pytest.mark.parametrize("how", [None, "stop", "kill"])
@with_rig
async def test_a_retry_of_any_of_the_last_five_batches_gets_its_offsets(rig, how):
    log = rig.log()
    batches = [idempotent(1, 2 * number, bytes(500), bytes(500)) for number in range(6)]
    results = [log.append(each, 0) for each in batches]
    if how:
        log = await rig.restart(how, log)
    assert [log.append(each, 1) for each in batches[1:]] == results[1:]
    assert log.log_end_offset == 12
    for stale in (batches[0], idempotent(1, 11)):
        with refused(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER):
            log.append(stale, 1)


@pytest.mark.parametrize("as_follower", [False, True])
@with_rig
async def test_the_last_batches_under_four_earlier_leaders_are_still_known(rig, as_follower):
    log = rig.log()
    batches = [idempotent(1, number) for number in range(60)]
    for number, each in enumerate(batches):
        if as_follower:
            log.append_replicated(place_batch(each, number, number // 10))
        else:
            log.append(each, number // 10)
    for number, each in enumerate(batches):
        if number >= 10 and number % 10 >= 5:
            assert log.append(each, 6)[:2] == (number, number + 1)
        else:
            with refused(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER):
                log.append(each, 6)
    assert log.log_end_offset == 60
    log.append(idempotent(1, 0, epoch=1), 6)
    with refused(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER):
        log.append(idempotent(1, 49, epoch=1), 6)


@with_rig
async def test_sequences_follow_on_and_a_new_epoch_starts_at_zero(rig):
    log = rig.log()
    log.append(idempotent(1, 2**31 - 2, b"a", b"b", b"c"), 0, transaction_version=2)
    for bad in (idempotent(1, 2), idempotent(1, 1, epoch=1)):
        with refused(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER):
            log.append(bad, 0)
    log.append(idempotent(1, 1), 0)
    log.append(idempotent(1, 0, epoch=1), 0)
    with refused(ErrorCode.INVALID_PRODUCER_EPOCH):
        log.append(idempotent(1, 1), 0)
    assert log.log_end_offset == 5


@with_rig
async def test_truncation_forgets_the_batches_that_it_drops(rig):
    log = rig.log()
    for sequence in range(4):
        log.append(idempotent(1, sequence), 0)
        log.roll()
    await log.truncate_to(2)
    fill(log, 3, epoch=1)
    assert log.append(idempotent(1, 1), 1)[0] == 1
    assert log.append(idempotent(1, 2), 1)[0] == 5
    await log.truncate_to(4)  # where a snapshot of the dropped batches used to be
    assert log.producer_state.get(1).last_sequence == 1


@pytest.mark.parametrize("how", ["stop", "kill"])
@with_rig
async def test_a_producer_outlives_its_deleted_records(rig, how):
    log = rig.log()
    log.append(idempotent(1, 0), 0)
    log.high_watermark = 1
    await log.advance_start(1)
    log = await rig.restart(how, log)
    assert log.size == 0 and log.append(idempotent(1, 0), 0) == (0, 1, NOW)


@with_rig
async def test_a_transaction_is_unstable_until_its_marker_is_replicated(rig):
    log = rig.log()
    fill(log, 2, size=3000)
    log.append(transactional(1, 0), 0)
    log.high_watermark = 3
    assert log.last_stable_offset == 2 and log.producer_state.in_transaction(1, 0)
    with refused(ErrorCode.INVALID_TXN_STATE):
        log.append(idempotent(1, 1), 0)
    end_transaction(log, 1, commit=True)
    log = await rig.restart("stop", log)
    assert log.last_stable_offset == 2 and not log.producer_state.in_transaction(1, 0)
    log.high_watermark = 4
    assert log.last_stable_offset == 4


@with_rig
async def test_aborted_transactions_are_those_that_overlap_the_range(rig):
    log = rig.log()
    log.append(transactional(1, 0), 0)
    log.append(transactional(2, 0), 0)
    end_transaction(log, 2, commit=False)
    log.roll()
    log.append(transactional(3, 0, b"kept"), 0)
    end_transaction(log, 1, commit=False)
    end_transaction(log, 3, commit=True)
    log.high_watermark = 6
    assert log.aborted_transactions(0, 1) == [(1, 0)]
    assert log.aborted_transactions(0, 6) == [(2, 1), (1, 0)]
    assert log.aborted_transactions(3, 6) == [(1, 0)]
    assert log.aborted_transactions(5, 6) == []
    assert [record.value for record in committed(log)] == [b"kept"]


@with_rig
async def test_markers_of_old_coordinators_and_old_epochs_are_refused(rig):
    log = rig.log()
    end_transaction(log, 1, commit=False, epoch=3, coordinator_epoch=5)
    with refused(ErrorCode.TRANSACTION_COORDINATOR_FENCED):
        end_transaction(log, 1, commit=True, epoch=3, coordinator_epoch=4)
    with refused(ErrorCode.INVALID_PRODUCER_EPOCH):
        end_transaction(log, 1, commit=True, epoch=2, coordinator_epoch=5)
    assert log.log_end_offset == 1


@with_rig
async def test_a_late_marker_cannot_end_the_next_transaction(rig):
    log = rig.log()
    with refused(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER):
        log.append(transactional(1, 4), 0, transaction_version=2)
    log.append(transactional(1, 0), 0, transaction_version=2)
    for _ in range(2):  # the coordinator may repeat itself
        end_transaction(log, 1, commit=True, epoch=1, version=2)
    log.append(transactional(1, 0, epoch=1), 0, transaction_version=2)
    with refused(ErrorCode.INVALID_PRODUCER_EPOCH):
        end_transaction(log, 1, commit=True, epoch=1, version=2)
    assert log.producer_state.in_transaction(1, 1)


@with_rig
async def test_idle_producers_expire_unless_they_are_in_a_transaction(rig):
    log = rig.log({"retention.ms": -1})
    log.append(idempotent(1, 0, bytes(5000)), 0)
    log.append(transactional(2, 0), 0)
    rig.clock.skew_ms += DAY - 1
    log.append(idempotent(3, 0, timestamp=1), 0)
    log = await rig.restart("stop", log)
    rig.clock.skew_ms += 1
    await rig.store.catch_up()
    assert [producer.producer_id for producer in log.producer_state.active()] == [2, 3]


@with_rig
async def test_a_log_with_many_producers_writes_its_snapshot_less_often(rig, monkeypatch):
    monkeypatch.setattr("tinybroker.log.storage.unified_log.appending.SAVE_INTERVAL_BYTES", 20_000)
    log, snapshots = rig.log(), set()
    for producer_id in range(100):
        log.append(idempotent(producer_id, 0), 0)
    for _ in range(450):
        log.append(records.build_batch([records.Record(None, bytes(1000), 1)]), 0)
        snapshots.update(log.segments.snapshots.offsets)
    assert len(snapshots) == 2
