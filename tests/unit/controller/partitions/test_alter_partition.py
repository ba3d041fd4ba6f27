import pytest

from tests.support.rigs.controller import ControllerRig
from tinybroker.controller.brokers.producer_ids import allocate
from tinybroker.controller.partitions.alter_partition import alter_partition
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.allocate_producer_ids_request import AllocateProducerIdsRequest


@pytest.fixture
def rig():
    """Node 1 leads in epoch 1, with 2 in sync and 3 not."""
    rig = ControllerRig(4)
    rig.create(assignments=[(3, 1, 2)])
    rig.register(3)
    assert (rig.partition().leader, rig.partition().isr) == (1, (1, 2))
    return rig


def refusal(rig, request):
    before = rig.partition()
    code = rig.run(alter_partition, request).topics[0].partitions[0].error_code
    assert rig.partition() == before
    return code


def test_an_accepted_change_raises_only_the_partition_epoch_even_if_the_isr_stays(rig):
    before = rig.partition()
    delayed = rig.isr_request((1, 2, 3))
    rig.set_isr((1, 2))
    assert rig.partition() == before._replace(partition_epoch=before.partition_epoch + 1)
    assert refusal(rig, delayed) == ErrorCode.INVALID_UPDATE_VERSION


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
def test_the_epochs_must_be_the_current_ones(rig, field, by, code):
    request = rig.isr_request((1, 2, 3))
    change = request.topics[0].partitions[0]
    setattr(change, field, getattr(change, field) + by)
    assert refusal(rig, request) == code


def test_only_the_leader_may_ask(rig):
    request = rig.isr_request((1, 2, 3))
    request.broker_id, request.broker_epoch = 2, rig.image.brokers[2].epoch
    assert refusal(rig, request) == ErrorCode.INVALID_REQUEST


def test_a_leader_that_has_since_restarted_is_refused(rig):
    request = rig.isr_request((1,))
    rig.register(1)
    with pytest.raises(KafkaError) as raised:
        rig.run(alter_partition, request)
    assert raised.value.code == ErrorCode.STALE_BROKER_EPOCH


@pytest.mark.parametrize("isr", [(), (2,), (1, 4), (1, 2, 2)])
def test_the_isr_must_be_distinct_replicas_that_hold_the_leader_or_the_minimum(rig, isr):
    assert refusal(rig, rig.isr_request(isr)) == ErrorCode.INVALID_REQUEST


@pytest.mark.parametrize("event", [ControllerRig.fence, ControllerRig.return_from_power_loss])
def test_a_follower_that_failed_after_it_caught_up_does_not_join(rig, event):
    request = rig.isr_request((1, 2, 3))
    event(rig, 3)
    assert refusal(rig, request) == ErrorCode.INELIGIBLE_REPLICA


def test_only_a_member_of_the_isr_may_come_without_its_broker_epoch(rig):
    request = rig.isr_request((1, 2, 3))
    _, member, newcomer = request.topics[0].partitions[0].new_isr_with_epochs
    epoch, member.broker_epoch, newcomer.broker_epoch = newcomer.broker_epoch, -1, -1
    assert refusal(rig, request) == ErrorCode.INELIGIBLE_REPLICA
    newcomer.broker_epoch = epoch
    rig.run(alter_partition, request)
    assert rig.partition().isr == (1, 2, 3)


def test_a_follower_evicted_below_the_minimum_stays_eligible(rig):
    rig.set_isr((1,))
    assert rig.partition().elr == (2,)


def test_blocks_of_producer_ids_never_overlap(rig):
    blocks = [rig.run(allocate, AllocateProducerIdsRequest(broker_id=n)) for n in (1, 2, 1)]
    first = blocks[0].producer_id_start
    assert [(b.producer_id_start - first, b.producer_id_len) for b in blocks] == [
        (0, 1000),
        (1000, 1000),
        (2000, 1000),
    ]
