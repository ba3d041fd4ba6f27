"""Requests of the group and offset APIs, which fit every version."""

from tinybroker_protocol.messages import consumer_protocol_assignment as assignments
from tinybroker_protocol.messages import consumer_protocol_subscription as subscriptions
from tinybroker_protocol.messages.consumer_group_heartbeat_request import (
    ConsumerGroupHeartbeatRequest,
    TopicPartitions,
)
from tinybroker_protocol.messages.heartbeat_request import HeartbeatRequest
from tinybroker_protocol.messages.join_group_request import (
    JoinGroupRequest,
    JoinGroupRequestProtocol,
)
from tinybroker_protocol.messages.leave_group_request import LeaveGroupRequest, MemberIdentity
from tinybroker_protocol.messages.offset_commit_request import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from tinybroker_protocol.messages.offset_delete_request import (
    OffsetDeleteRequest,
    OffsetDeleteRequestPartition,
    OffsetDeleteRequestTopic,
)
from tinybroker_protocol.messages.offset_fetch_request import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchRequestTopic,
    OffsetFetchRequestTopics,
)
from tinybroker_protocol.messages.sync_group_request import (
    SyncGroupRequest,
    SyncGroupRequestAssignment,
)
from tinybroker_protocol.messages.txn_offset_commit_request import (
    TxnOffsetCommitRequest,
    TxnOffsetCommitRequestPartition,
    TxnOffsetCommitRequestTopic,
)

SESSION_TIMEOUT_MS = 60_000
REBALANCE_TIMEOUT_MS = 90_000
_EMBEDDED_VERSION = 1


def subscription(*topics, owned=None):
    """A classic consumer's metadata. `owned` maps topic names to partitions."""
    held = [subscriptions.TopicPartition(topic=t, partitions=p) for t, p in (owned or {}).items()]
    message = subscriptions.ConsumerProtocolSubscription(topics=list(topics), owned_partitions=held)
    return _EMBEDDED_VERSION.to_bytes(2) + message.encode(_EMBEDDED_VERSION)


def assignment(partitions, user_data=None):
    """What a classic leader gives a consumer. `partitions` maps topic names to partitions."""
    given = [assignments.TopicPartition(topic=t, partitions=p) for t, p in partitions.items()]
    message = assignments.ConsumerProtocolAssignment(assigned_partitions=given, user_data=user_data)
    return _EMBEDDED_VERSION.to_bytes(2) + message.encode(_EMBEDDED_VERSION)


def read_assignment(data):
    message = assignments.ConsumerProtocolAssignment.decode(data[2:], int.from_bytes(data[:2]))
    return {each.topic: sorted(each.partitions) for each in message.assigned_partitions}


def join_request(group, member_id="", protocols=None, **fields):
    """`protocols` maps names to metadata, the most preferred first."""
    protocols = {"range": subscription()} if protocols is None else protocols
    defaults = {
        "session_timeout_ms": SESSION_TIMEOUT_MS,
        "rebalance_timeout_ms": REBALANCE_TIMEOUT_MS,
        "protocol_type": "consumer",
    }
    return JoinGroupRequest(
        group_id=group,
        member_id=member_id,
        protocols=[JoinGroupRequestProtocol(name=n, metadata=m) for n, m in protocols.items()],
        **defaults | fields,
    )


def sync_request(group, joined, shares=None, **fields):
    """Follows the JoinGroup response `joined`. `shares` maps member ids to assignments."""
    defaults = {
        "member_id": joined.member_id,
        "generation_id": joined.generation_id,
        "protocol_type": joined.protocol_type or "consumer",
        "protocol_name": joined.protocol_name,
    }
    given = [
        SyncGroupRequestAssignment(member_id=m, assignment=a) for m, a in (shares or {}).items()
    ]
    return SyncGroupRequest(group_id=group, assignments=given, **defaults | fields)


def heartbeat_request(group, joined, **fields):
    defaults = {"member_id": joined.member_id, "generation_id": joined.generation_id}
    return HeartbeatRequest(group_id=group, **defaults | fields)


def leave_request(group, member_id, instance_id=None):
    identity = MemberIdentity(member_id=member_id, group_instance_id=instance_id)
    return LeaveGroupRequest(group_id=group, member_id=member_id, members=[identity])


def consumer_join_request(group, member_id, topics=None, **fields):
    defaults = {"rebalance_timeout_ms": REBALANCE_TIMEOUT_MS, "topic_partitions": []}
    return ConsumerGroupHeartbeatRequest(
        group_id=group, member_id=member_id, subscribed_topic_names=topics, **defaults | fields
    )


def consumer_heartbeat_request(group, member_id, epoch, owned=None, **fields):
    """`owned` maps topic ids to partitions."""
    if owned is not None:
        fields["topic_partitions"] = [
            TopicPartitions(topic_id=topic_id, partitions=p) for topic_id, p in owned.items()
        ]
    return ConsumerGroupHeartbeatRequest(
        group_id=group, member_id=member_id, member_epoch=epoch, **fields
    )


def assigned_in(response):
    """The partitions of each topic id in a ConsumerGroupHeartbeat response; None if unchanged."""
    if response.assignment is None:
        return None
    return {each.topic_id: sorted(each.partitions) for each in response.assignment.topic_partitions}


def commit_request(group, topic, offsets, member_id="", epoch=-1, partition=None, **fields):
    """`offsets` maps partitions to offsets, and `partition` holds more fields for each."""
    partitions = _committed(OffsetCommitRequestPartition, offsets, partition)
    return OffsetCommitRequest(
        group_id=group,
        member_id=member_id,
        generation_id_or_member_epoch=epoch,
        topics=[
            OffsetCommitRequestTopic(name=topic.name, topic_id=topic.id, partitions=partitions)
        ],
        **fields,
    )


def txn_commit_request(group, topic, offsets, member_id="", epoch=-1, partition=None, **fields):
    partitions = _committed(TxnOffsetCommitRequestPartition, offsets, partition)
    return TxnOffsetCommitRequest(
        group_id=group,
        member_id=member_id,
        generation_id_or_member_epoch=epoch,
        topics=[
            TxnOffsetCommitRequestTopic(name=topic.name, topic_id=topic.id, partitions=partitions)
        ],
        **fields,
    )


def fetch_offsets_request(group, topic=None, partitions=(0,), *, require_stable=False, **member):
    """Without a topic, it asks for all of the group's offsets."""
    wanted = OffsetFetchRequestGroup(group_id=group, topics=None, **member)
    request = OffsetFetchRequest(
        group_id=group, topics=None, groups=[wanted], require_stable=require_stable
    )
    if topic is not None:
        fields = {"name": topic.name, "partition_indexes": list(partitions)}
        request.topics = [OffsetFetchRequestTopic(**fields)]
        wanted.topics = [OffsetFetchRequestTopics(topic_id=topic.id, **fields)]
    return request


def offsets_in(response):
    """The offset of each partition in an OffsetFetch response about one topic."""
    topics = response.groups[0].topics if response.groups else response.topics
    return {p.partition_index: p.committed_offset for topic in topics for p in topic.partitions}


def delete_offsets_request(group, topic, partitions=(0,)):
    wanted = [OffsetDeleteRequestPartition(partition_index=index) for index in partitions]
    return OffsetDeleteRequest(
        group_id=group, topics=[OffsetDeleteRequestTopic(name=topic.name, partitions=wanted)]
    )


def _committed(partition_type, offsets, fields):
    return [
        partition_type(partition_index=index, committed_offset=offset, **fields or {})
        for index, offset in offsets.items()
    ]
