from tests.support.rigs.log import TOPIC_ID, state, until, with_replicas
from tinybroker.log.replication.alter_partition_manager import AlterPartitionManager
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.alter_partition_response import (
    AlterPartitionResponse,
    PartitionData,
    TopicData,
)


def propose_node_2(replica, error):
    """Return the leader, and the growing list of (node, broker epoch) lists that it asks for."""
    asked = []

    async def controller(request, timeout_ms):
        members = request.topics[0].partitions[0].new_isr_with_epochs
        asked.append([(member.broker_id, member.broker_epoch) for member in members])
        if error == ErrorCode.REQUEST_TIMED_OUT:
            raise KafkaError(error)
        answer = TopicData(topic_id=TOPIC_ID, partitions=[PartitionData(error_code=error)])
        return AlterPartitionResponse(topics=[answer])

    leader = replica.lead(state(isr=(1,), min_isr=1))
    replica.fetch(0, by=2)
    replica.context.broker_epoch = 9
    AlterPartitionManager(replica.context, controller).submit(leader)
    return leader, asked


@with_replicas
async def test_an_unanswered_proposal_is_repeated_and_keeps_counting(one, *_):
    _, asked = propose_node_2(one, ErrorCode.REQUEST_TIMED_OUT)
    await until(lambda: len(asked) >= 2)
    assert asked[0] == asked[1] == [(1, 9), (2, 1)]
    one.append(b"a")
    assert one.log.high_watermark == 0


@with_replicas
async def test_a_refused_proposal_counts_until_the_partition_epoch_has_moved(one, *_):
    leader, asked = propose_node_2(one, ErrorCode.INELIGIBLE_REPLICA)
    await until(lambda: len(asked) >= 2)
    assert asked[1] == [(1, 9)]
    one.append(b"a")
    assert one.log.high_watermark == 0
    leader.update(state(isr=(1,), partition_epoch=1, min_isr=1))
    assert one.log.high_watermark == 1
