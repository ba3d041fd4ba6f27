"""The coordinator on a log and a clock that the test moves."""

import pytest

from tests.support.rigs.coordinators import CoordinatorRig
from tinybroker.coordinators.transactions import coordinator
from tinybroker.coordinators.transactions.state import (
    KIP_890,
    ProducerIdAndEpoch,
    Status,
    Transaction,
    to_record,
)
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.find_transactions_request import (
    FindTransactionsRequest,
    OpenTransaction,
)


@pytest.fixture
def rig(request):
    with CoordinatorRig(getattr(request, "param", None), coordinator.TransactionCoordinator) as rig:
        rig.add_topic("orders", 2)
        yield rig


def with_settings(settings):
    return pytest.mark.parametrize("rig", [settings], indirect=True, ids=["set"])


def test_no_marker_leaves_while_the_decision_can_be_lost(rig):
    producer = rig.open_transaction()
    rig.log.stalled = True
    committing = rig.end_transaction(producer)
    rig.advance(1000)
    rig.fail_over(compact=True)
    assert committing.exception().code == ErrorCode.NOT_COORDINATOR
    assert (rig.markers, rig.statuses()) == ([], {"app": Status.ONGOING})


def test_only_the_partition_that_failed_gets_its_marker_again(rig):
    rig.refusals[1] = ErrorCode.NOT_ENOUGH_REPLICAS
    committing = rig.end_transaction(rig.open_transaction())
    rig.advance(5000)
    assert committing.result().epoch == 1
    assert rig.statuses() == {"app": Status.PREPARE_COMMIT}
    rig.refusals.clear()
    rig.advance(1000)
    assert rig.markers == [(0, True, 1, 0), (1, True, 1, 0)]
    assert rig.statuses() == {"app": Status.COMPLETE_COMMIT}


def test_a_new_coordinator_finishes_in_its_own_epoch_and_the_old_one_stops(rig):
    rig.refusals = dict.fromkeys([0, 1], ErrorCode.NOT_LEADER_OR_FOLLOWER)
    producer = rig.open_transaction()
    rig.end_transaction(producer)
    rig.refusals.clear()
    rig.fail_over(compact=True)
    rig.advance(5000)
    assert rig.markers == [(0, True, 1, 1), (1, True, 1, 1)]
    assert rig.end_transaction(producer).result().epoch == 1


def test_the_completion_is_written_once_the_log_takes_it(rig):
    rig.refusals[0] = ErrorCode.REQUEST_TIMED_OUT
    rig.end_transaction(rig.open_transaction(partitions=[0]))
    rig.refusals, rig.log.refusal = {}, ErrorCode.NOT_ENOUGH_REPLICAS
    rig.advance(3000)
    assert rig.statuses() == {"app": Status.PREPARE_COMMIT}
    rig.log.refusal = None
    rig.advance(1000)
    assert (len(rig.markers), rig.statuses()) == (1, {"app": Status.COMPLETE_COMMIT})


def test_a_request_for_a_new_epoch_may_be_repeated_to_the_next_coordinator(rig):
    producer = rig.initialise()
    raised = rig.initialise(claimed=producer)
    rig.fail_over(compact=True)
    assert rig.initialise(claimed=producer) == raised != producer


def test_the_next_transactions_write_waits_for_the_markers_but_not_for_long(rig):
    rig.refusals[0] = ErrorCode.REQUEST_TIMED_OUT
    committing = rig.end_transaction(rig.open_transaction())
    rig.advance(250)
    impatient = rig.verify(committing.result(), add=True)
    rig.advance(900)
    assert impatient.exception().code == ErrorCode.COORDINATOR_NOT_AVAILABLE
    waiting = rig.verify(committing.result(), add=True)
    assert not waiting.done()
    rig.refusals.clear()
    rig.advance(250)
    assert (waiting.result(), rig.statuses()) == (None, {"app": Status.ONGOING})


def test_only_a_write_that_verification_would_pass_at_once_is_vouched_for(rig):
    producer = rig.open_transaction(partitions=[0])

    def vouched(name="app", producer_id=producer.id, epoch=producer.epoch, index=0):
        return rig.coordinator.vouches_for(name, producer_id, epoch, ("orders", index))

    assert vouched()
    assert not vouched(name="other")
    assert not vouched(producer_id=producer.id + 1)
    assert not vouched(epoch=producer.epoch + 1)
    assert not vouched(index=1)
    rig.log.high_watermark -= 1
    assert not vouched()
    rig.log.high_watermark += 1
    rig.refusals[0] = ErrorCode.REQUEST_TIMED_OUT
    rig.end_transaction(producer, version=0)
    assert rig.statuses() == {"app": Status.PREPARE_COMMIT}
    assert not vouched()


@with_settings({"transaction.partition.verification.enable": False})
def test_without_verification_a_write_still_joins_under_kip_890(rig):
    producer = rig.initialise()
    rig.verify(producer, add=False).result()
    assert rig.statuses() == {"app": Status.EMPTY}
    rig.verify(producer, add=True).result()
    assert rig.statuses() == {"app": Status.ONGOING}


@with_settings({"transaction.abort.timed.out.transaction.cleanup.interval.ms": 100})
def test_a_time_out_counts_from_the_first_partition_and_across_coordinators(rig):
    producer = rig.open_transaction(partitions=[1], timeout_ms=1000)
    rig.advance(900)
    rig.verify(producer, add=True).result()
    rig.fail_over(compact=True)
    rig.advance(100)
    assert rig.statuses() == {"app": Status.ONGOING}
    rig.advance(100)
    assert sorted(rig.markers) == [(0, False, 1, 1), (1, False, 1, 1)]


@with_settings({"transaction.abort.timed.out.transaction.cleanup.interval.ms": 100})
@pytest.mark.parametrize(("fails_over", "left_ms"), [(False, 100), (True, 1000)])
def test_a_wall_clock_that_steps_back_does_not_hold_up_a_time_out(rig, fails_over, left_ms):
    rig.open_transaction(timeout_ms=1000)
    rig.advance(900)
    rig.ports.clock.skew_ms -= 3_600_000
    if fails_over:
        rig.fail_over()
    rig.advance(left_ms)
    assert rig.statuses() == {"app": Status.ONGOING}
    rig.advance(100)
    assert rig.statuses() == {"app": Status.COMPLETE_ABORT}

    rig.open_transaction(timeout_ms=1000)
    rig.advance(1000)
    assert rig.statuses() == {"app": Status.ONGOING}


@with_settings(
    {
        "transactional.id.expiration.ms": 1000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 500,
    }
)
def test_an_unused_id_is_forgotten_for_good_but_an_open_one_is_not(rig):
    idle = rig.initialise("idle")
    rig.open_transaction("open")
    rig.advance(900)
    assert len(rig.statuses()) == 2
    rig.advance(200)
    rig.fail_over(compact=True)
    assert rig.statuses() == {"open": Status.ONGOING}
    assert rig.initialise("idle").id > idle.id


def test_a_transaction_is_denied_for_good_only_by_a_leader_that_can_commit(rig):
    producer = rig.open_transaction(partitions=[1])
    asked = [
        OpenTransaction(topic="orders", index=index, producer_id=producer_id)
        for index, producer_id in [(0, producer.id), (1, producer.id), (1, producer.id + 1)]
    ]

    def find(shard=0):
        request = FindTransactionsRequest(shards=[shard], confirm=True, transactions=asked)
        return rig.begin(rig.coordinator.find(request))

    assert find().result() == [1]
    assert find(shard=1).exception().code == ErrorCode.NOT_COORDINATOR
    rig.log.stalled = True
    replaced = find()
    rig.fail_over()
    assert replaced.exception().code == ErrorCode.NOT_COORDINATOR
    assert rig.statuses() == {"app": Status.ONGOING}


def test_beyond_the_bound_new_ids_are_refused_and_old_ones_work(rig, monkeypatch, caplog):
    monkeypatch.setattr(coordinator, "MAX_TRANSACTIONAL_IDS", 2)
    for name in "ab":
        rig.initialise(name)
    with pytest.raises(KafkaError) as refused:
        rig.initialise("c")
    assert refused.value.code == ErrorCode.POLICY_VIOLATION
    assert "transactional.id.expiration.ms" in caplog.text
    assert rig.initialise("a").epoch == 1


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("version", [0, KIP_890])
def test_a_producer_carries_on_through_a_replacement(rig, commit, version):
    producer = rig.open_transaction()
    rig.refusals[1] = ErrorCode.REQUEST_TIMED_OUT
    replacing = rig.replace()
    ending = rig.end_transaction(producer, commit=commit, version=version)
    assert not (replacing.done() or ending.done())
    rig.refusals.clear()
    rig.advance(100)
    replacing.result()
    assert rig.markers == [(0, False, 0, 0), (1, False, 0, 0)]
    assert ending.result() == (producer.id, 1 if version else 0)


def test_a_replacement_unlists_ids_for_good_and_writes_each_only_once(rig):
    idle, _ = rig.initialise("idle"), rig.open_transaction()
    rig.replace().result()
    end_offset = rig.log.log_end_offset
    rig.fail_over(compact=True)
    rig.replace().result()
    assert (rig.statuses(), rig.log.log_end_offset) == ({}, end_offset)
    assert rig.initialise("idle") == (idle.id, idle.epoch + 1)


def test_a_replacement_that_cannot_abort_fails_and_can_be_repeated(rig):
    rig.open_transaction()
    rig.refusals[0] = ErrorCode.NOT_ENOUGH_REPLICAS
    replacing = rig.replace()
    rig.advance(5000)
    assert replacing.exception().code == ErrorCode.CONCURRENT_TRANSACTIONS
    assert rig.statuses() == {"app": Status.PREPARE_ABORT}
    rig.refusals.clear()
    replacing = rig.replace()
    rig.advance(2000)
    assert (replacing.result(), rig.statuses()) == (None, {})


def test_a_replacement_stores_the_ids_of_its_target(rig):
    rig.initialise("former")
    target = rig.coordinator.new_state()
    decided = Transaction(ProducerIdAndEpoch(9, 4), Status.PREPARE_COMMIT, 1000, 0)
    target.replay(to_record("app", decided._replace(partitions=(("orders", 1),))), 0, -1)
    rig.replace(target).result()
    rig.fail_over()
    assert (rig.markers, rig.statuses()) == ([(1, True, 4, 0)], {"app": Status.COMPLETE_COMMIT})


# What release 094db85 stored at a reset, for the id "app" with producer id 7 and epoch 3.
DEAD_KEY = bytes.fromhex("00000003617070")
DEAD_VALUE = bytes.fromhex("0001000000000000000700030000ea600601000001a3185c5000000001a3185c4c1800")


@pytest.mark.parametrize("version", [0, KIP_890])
def test_an_id_that_an_earlier_release_reset_is_unlisted_and_its_producer_carries_on(rig, version):
    rig.log.write(records.build_batch([records.Record(DEAD_KEY, DEAD_VALUE, 0)]))
    rig.fail_over()
    assert rig.statuses() == {}
    successor = rig.end_transaction(ProducerIdAndEpoch(7, 3), version=version).result()
    assert successor == (7, 4 if version else 3)
    rig.verify(successor, add=True).result()
    assert rig.statuses() == {"app": Status.ONGOING}
