"""The coordinator on a log and a clock that the test moves."""

import pytest

from tests.support.coordination import Bench, MemoryLog
from tinybroker.client.channel import Dialer
from tinybroker.config.topic_names import TRANSACTIONS_TOPIC
from tinybroker.transactions import coordinator
from tinybroker.transactions.producer_ids import ProducerIds
from tinybroker.transactions.state import KIP_890, Status
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.allocate_producer_ids_response import AllocateProducerIdsResponse
from tinybroker_protocol.messages.write_txn_markers_response import (
    WritableTxnMarkerPartitionResult,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult,
)


class Rig:
    """A coordinator, and the leader of the topic "orders". Each block holds one producer id."""

    def __init__(self, bench):
        self.bench, self.log = bench, MemoryLog()
        self.markers = []  # (partition, commit, producer's epoch, coordinator's epoch)
        self.refusals = {}  # by partition
        self._blocks = 0
        bench.add_topic(TRANSACTIONS_TOPIC)
        bench.add_topic("orders", 2)
        bench.finish(self._build())

    def begin(self, name="app", partitions=(0, 1), timeout_ms=60_000):
        producer = self.initialise(name, timeout_ms)
        self.bench.finish(self.subject.add(name, producer, [("orders", n) for n in partitions]))
        return producer

    def initialise(self, name="app", timeout_ms=60_000, claimed=None):
        return self.bench.finish(self.subject.initialise(name, timeout_ms, claimed))

    def commit(self, producer):
        return self.bench.begin(self.subject.end("app", producer, True, KIP_890))

    def verify(self, producer, *, add):
        return self.bench.begin(self.subject.verify("app", *producer, "orders", 0, add=add))

    def statuses(self):
        listed = self.bench.finish(self.subject.list_all())
        return {name: each.status for name, each in listed.items()}

    def fail_over(self):
        self.log.change_leader()
        self.log.compact()
        self.subject.runtime.elected(self.log)
        self.bench.settle()

    async def _build(self):
        bench = self.bench
        producer_ids = ProducerIds(1, bench.tasks, self._allocate)
        self.subject = coordinator.TransactionCoordinator(
            Dialer(bench.ports, bench.tasks), bench.metadata, producer_ids, self._write_marker
        )
        self.subject.runtime.elected(self.log)
        self.subject.start()

    async def _allocate(self, request, timeout_ms):
        self._blocks += 1
        return AllocateProducerIdsResponse(producer_id_start=self._blocks, producer_id_len=1)

    async def _write_marker(self, marker):
        (topic,) = marker.topics
        result = WritableTxnMarkerTopicResult(name=topic.name)
        for index in topic.partition_indexes:
            if not (code := self.refusals.get(index, ErrorCode.NONE)):
                epochs = marker.producer_epoch, marker.coordinator_epoch
                self.markers.append((index, marker.transaction_result, *epochs))
            answer = WritableTxnMarkerPartitionResult(partition_index=index, error_code=code)
            result.partitions.append(answer)
        return WritableTxnMarkerResult(topics=[result])


@pytest.fixture
def rig(request):
    with Bench(getattr(request, "param", None)) as bench:
        yield Rig(bench)


def with_settings(settings):
    return pytest.mark.parametrize("rig", [settings], indirect=True, ids=["set"])


def test_no_marker_leaves_while_the_decision_can_be_lost(rig):
    producer = rig.begin()
    rig.log.stalled = True
    committing = rig.commit(producer)
    rig.bench.advance(1000)
    rig.fail_over()
    assert committing.exception().code == ErrorCode.NOT_COORDINATOR
    assert (rig.markers, rig.statuses()) == ([], {"app": Status.ONGOING})


def test_only_the_partition_that_failed_gets_its_marker_again(rig):
    rig.refusals[1] = ErrorCode.NOT_ENOUGH_REPLICAS
    committing = rig.commit(rig.begin())
    rig.bench.advance(5000)
    assert committing.result().epoch == 1
    assert rig.statuses() == {"app": Status.PREPARE_COMMIT}
    rig.refusals.clear()
    rig.bench.advance(1000)
    assert rig.markers == [(0, True, 1, 0), (1, True, 1, 0)]
    assert rig.statuses() == {"app": Status.COMPLETE_COMMIT}


def test_a_new_coordinator_finishes_in_its_own_epoch_and_the_old_one_stops(rig):
    rig.refusals = dict.fromkeys([0, 1], ErrorCode.NOT_LEADER_OR_FOLLOWER)
    producer = rig.begin()
    rig.commit(producer)
    rig.refusals.clear()
    rig.fail_over()
    rig.bench.advance(5000)
    assert rig.markers == [(0, True, 1, 1), (1, True, 1, 1)]
    assert rig.commit(producer).result().epoch == 1


def test_the_completion_is_written_once_the_log_takes_it(rig):
    rig.refusals[0] = ErrorCode.REQUEST_TIMED_OUT
    rig.commit(rig.begin(partitions=[0]))
    rig.refusals, rig.log.refusal = {}, ErrorCode.NOT_ENOUGH_REPLICAS
    rig.bench.advance(3000)
    assert rig.statuses() == {"app": Status.PREPARE_COMMIT}
    rig.log.refusal = None
    rig.bench.advance(1000)
    assert (len(rig.markers), rig.statuses()) == (1, {"app": Status.COMPLETE_COMMIT})


def test_a_request_for_a_new_epoch_may_be_repeated_to_the_next_coordinator(rig):
    producer = rig.initialise()
    raised = rig.initialise(claimed=producer)
    rig.fail_over()
    assert rig.initialise(claimed=producer) == raised != producer


def test_the_next_transactions_write_waits_for_the_markers_but_not_for_long(rig):
    rig.refusals[0] = ErrorCode.REQUEST_TIMED_OUT
    committing = rig.commit(rig.begin())
    rig.bench.advance(250)
    impatient = rig.verify(committing.result(), add=True)
    rig.bench.advance(900)
    assert impatient.exception().code == ErrorCode.COORDINATOR_NOT_AVAILABLE
    waiting = rig.verify(committing.result(), add=True)
    assert not waiting.done()
    rig.refusals.clear()
    rig.bench.advance(250)
    assert (waiting.result(), rig.statuses()) == (None, {"app": Status.ONGOING})


@with_settings({"transaction.partition.verification.enable": False})
def test_without_verification_a_write_still_joins_under_kip_890(rig):
    producer = rig.initialise()
    rig.verify(producer, add=False).result()
    assert rig.statuses() == {"app": Status.EMPTY}
    rig.verify(producer, add=True).result()
    assert rig.statuses() == {"app": Status.ONGOING}


@with_settings({"transaction.abort.timed.out.transaction.cleanup.interval.ms": 100})
def test_a_time_out_counts_from_the_first_partition_and_across_coordinators(rig):
    producer = rig.begin(partitions=[1], timeout_ms=1000)
    rig.bench.advance(900)
    rig.verify(producer, add=True).result()
    rig.fail_over()
    rig.bench.advance(100)
    assert rig.statuses() == {"app": Status.ONGOING}
    rig.bench.advance(100)
    assert sorted(rig.markers) == [(0, False, 1, 1), (1, False, 1, 1)]


@with_settings(
    {
        "transactional.id.expiration.ms": 1000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 500,
    }
)
def test_an_unused_id_is_forgotten_for_good_but_an_open_one_is_not(rig):
    idle = rig.initialise("idle")
    rig.begin("open")
    rig.bench.advance(900)
    assert len(rig.statuses()) == 2
    rig.bench.advance(200)
    rig.fail_over()
    assert rig.statuses() == {"open": Status.ONGOING}
    assert rig.initialise("idle").id > idle.id


def test_beyond_the_bound_new_ids_are_refused_and_old_ones_work(rig, monkeypatch, caplog):
    monkeypatch.setattr(coordinator, "MAX_TRANSACTIONAL_IDS", 2)
    for name in "ab":
        rig.initialise(name)
    with pytest.raises(KafkaError) as refused:
        rig.initialise("c")
    assert refused.value.code == ErrorCode.POLICY_VIOLATION
    assert "transactional.id.expiration.ms" in caplog.text
    assert rig.initialise("a").epoch == 1
