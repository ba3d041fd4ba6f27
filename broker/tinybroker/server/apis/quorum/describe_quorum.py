"""DescribeQuorum, versions 0 to 2. Any node answers, by asking the leader."""

from contextlib import suppress

from tinybroker.controller.raft.leader_state import ReplicaStatus
from tinybroker.rpc.channel import Unreachable
from tinybroker.server.apis.quorum import QuorumParts
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeQuorumRequest
from tinybroker_protocol.messages.describe_quorum_response import (
    DescribeQuorumResponse,
    Listener,
    Node,
    PartitionData,
    ReplicaState,
    TopicData,
)

METADATA_TOPIC = "__cluster_metadata"


async def handle(
    parts: QuorumParts, context: RequestContext, request: DescribeQuorumRequest
) -> DescribeQuorumResponse:
    asked = [(t.topic_name, p.partition_index) for t in request.topics for p in t.partitions]
    if asked != [(METADATA_TOPIC, 0)]:
        message = f"the only quorum is that of {METADATA_TOPIC}-0"
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, message)
    quorum, clock = parts.quorum, parts.clock
    deadline_ms = clock.monotonic_ms() + parts.metadata.broker_config().request_timeout_ms
    while not quorum.is_leader:
        if context.connection.closed or clock.monotonic_ms() >= deadline_ms:
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, "the metadata quorum has no leader")
        if (leader := quorum.leader) is not None and leader != quorum.me:
            with suppress(Unreachable):
                return await parts.dialer.call_once(
                    leader.address, request, quorum.timeouts.fetch_ms
                )
        await quorum.changed.wait(quorum.timeouts.election_ms)
    return _describe(parts)


refuse = refusal(topics="topics", partitions="partitions")


def _describe(parts: QuorumParts) -> DescribeQuorumResponse:
    quorum, config = parts.quorum, parts.metadata.broker_config()
    replicas = quorum.replicas()
    wall_offset_ms = parts.clock.wall_ms() - quorum.awake.now_ms()

    def state(status: ReplicaStatus) -> ReplicaState:
        last_fetch, last_caught_up = (
            -1 if moment_ms is None else moment_ms + wall_offset_ms
            for moment_ms in (status.last_contact_ms, status.caught_up_ms)
        )
        return ReplicaState(
            replica_id=status.member.node_id,
            replica_directory_id=status.member.directory_id,
            log_end_offset=status.end_offset,
            last_fetch_timestamp=last_fetch,
            last_caught_up_timestamp=last_caught_up,
        )

    partition = PartitionData(
        leader_id=quorum.me.node_id,
        leader_epoch=quorum.epoch,
        high_watermark=quorum.commit_offset,
        current_voters=[state(status) for status in replicas if status.voter],
        observers=[state(status) for status in replicas if not status.voter],
    )
    names = config.controller_listener_names if config.controller_quorum_voters else ()
    name = names[0] if names else config.inter_broker_listener
    nodes = [
        Node(node_id=node_id, listeners=[Listener(name=name, host=at.host, port=at.port)])
        for node_id, _, at, _ in quorum.member_set.voters
    ]
    return DescribeQuorumResponse(
        topics=[TopicData(topic_name=METADATA_TOPIC, partitions=[partition])], nodes=nodes
    )
