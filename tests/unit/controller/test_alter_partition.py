import pytest

from tests.support.controller import Bench
from tinybroker.controller.alter_partition import alter_partition
from tinybroker.controller.producer_ids import allocate
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.allocate_producer_ids_request import AllocateProducerIdsRequest


@pytest.fixture
def bench():
    """Node 1 leads in epoch 1, with 2 in sync and 3 not."""
    bench = Bench(4)
    bench.create(assignments=[(3, 1, 2)])
    bench.register(3)
    assert (bench.partition().leader, bench.partition().isr) == (1, (1, 2))
    return bench


def refusal(bench, request):
    before = bench.partition()
    code = bench.run(alter_partition, request).topics[0].partitions[0].error_code
    assert bench.partition() == before
    return code


def test_an_accepted_change_raises_only_the_partition_epoch_even_if_the_isr_stays(bench):
    before = bench.partition()
    delayed = bench.isr_request((1, 2, 3))
    bench.set_isr((1, 2))
    assert bench.partition() == before._replace(partition_epoch=before.partition_epoch + 1)
    assert refusal(bench, delayed) == ErrorCode.INVALID_UPDATE_VERSION


@pytest.mark.parametrize(
    ("field", "by", "code"),
    [
        ("leader_epoch", -1, ErrorCode.FENCED_LEADER_EPOCH),
        ("leader_epoch", 1, ErrorCode.NOT_CONTROLLER),
        ("partition_epoch", -1, ErrorCode.INVALID_UPDATE_VERSION),
        ("partition_epoch", 1, ErrorCode.NOT_CONTROLLER),
        ("partition_index", 1, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION),
    ],
)
def test_the_epochs_must_be_the_current_ones(bench, field, by, code):
    request = bench.isr_request((1, 2, 3))
    change = request.topics[0].partitions[0]
    setattr(change, field, getattr(change, field) + by)
    assert refusal(bench, request) == code


def test_only_the_leader_may_ask(bench):
    request = bench.isr_request((1, 2, 3))
    request.broker_id, request.broker_epoch = 2, bench.image.brokers[2].epoch
    assert refusal(bench, request) == ErrorCode.INVALID_REQUEST


def test_a_leader_that_has_since_restarted_is_refused(bench):
    request = bench.isr_request((1,))
    bench.register(1)
    with pytest.raises(KafkaError) as raised:
        bench.run(alter_partition, request)
    assert raised.value.code == ErrorCode.STALE_BROKER_EPOCH


@pytest.mark.parametrize("isr", [(), (2,), (1, 4), (1, 2, 2)])
def test_the_isr_must_be_distinct_replicas_and_hold_the_leader(bench, isr):
    assert refusal(bench, bench.isr_request(isr)) == ErrorCode.INVALID_REQUEST


@pytest.mark.parametrize("event", [Bench.fence, Bench.return_from_power_loss])
def test_a_follower_that_failed_after_it_caught_up_does_not_join(bench, event):
    request = bench.isr_request((1, 2, 3))
    event(bench, 3)
    assert refusal(bench, request) == ErrorCode.INELIGIBLE_REPLICA


def test_only_a_member_of_the_isr_may_come_without_its_broker_epoch(bench):
    request = bench.isr_request((1, 2, 3))
    _, member, newcomer = request.topics[0].partitions[0].new_isr_with_epochs
    epoch, member.broker_epoch, newcomer.broker_epoch = newcomer.broker_epoch, -1, -1
    assert refusal(bench, request) == ErrorCode.INELIGIBLE_REPLICA
    newcomer.broker_epoch = epoch
    bench.run(alter_partition, request)
    assert bench.partition().isr == (1, 2, 3)


def test_a_follower_evicted_below_the_minimum_stays_eligible(bench):
    bench.set_isr((1,))
    assert bench.partition().elr == (2,)


def test_blocks_of_producer_ids_never_overlap(bench):
    blocks = [bench.run(allocate, AllocateProducerIdsRequest(broker_id=n)) for n in (1, 2, 1)]
    assert [(b.producer_id_start, b.producer_id_len) for b in blocks] == [
        (0, 1000),
        (1000, 1000),
        (2000, 1000),
    ]
