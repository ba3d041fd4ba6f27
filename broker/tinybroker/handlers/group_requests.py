"""What the handlers of groups and offsets share."""

from collections.abc import Awaitable, Callable, Sequence

from tinybroker.config.setting import LONG_MAX
from tinybroker.groups.context import Caller
from tinybroker.groups.offsets import Partition
from tinybroker.handlers.call import Call
from tinybroker.metadata.image import Topic
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.offset_commit_request import OffsetCommitRequestTopic
from tinybroker_protocol.messages.offset_commit_value import OffsetCommitValue
from tinybroker_protocol.messages.txn_offset_commit_request import TxnOffsetCommitRequestTopic

Offsets = dict[Partition, OffsetCommitValue]


def caller_of(call: Call) -> Caller:
    # Kafka's tools show the host as Java prints an address.
    return Caller(call.client_id, f"/{call.client_host}", call.version)


def require_group_id(group_id: str) -> None:
    if not group_id:
        raise KafkaError(ErrorCode.INVALID_GROUP_ID)


def find_topic(call: Call, name: str, topic_id: bytes, *, by_id: bool) -> Topic | None:
    image = call.services.metadata.image
    return image.topics_by_id.get(topic_id) if by_id else image.topics.get(name)


async def commit_valid_offsets(
    call: Call,
    topics: Sequence[OffsetCommitRequestTopic] | Sequence[TxnOffsetCommitRequestTopic],
    commit: Callable[[Offsets], Awaitable[ErrorCode]],
    *,
    by_id: bool,
    retention_ms: int = -1,
) -> list[list[ErrorCode]]:
    """Pass the acceptable offsets to `commit`, and return a code for each partition of `topics`."""
    now_ms = call.services.ports.clock.wall_ms()
    max_metadata = call.services.config().offset_metadata_max_bytes
    unknown = ErrorCode.UNKNOWN_TOPIC_ID if by_id else ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    expiry_ms = -1 if retention_ms == -1 else max(0, min(now_ms + retention_ms, LONG_MAX))
    offsets: Offsets = {}
    codes: list[list[ErrorCode]] = []
    for wanted in topics:
        topic = find_topic(call, wanted.name, wanted.topic_id, by_id=by_id)
        codes.append([])
        for partition in wanted.partitions:
            metadata = partition.committed_metadata or ""
            if topic is None:
                codes[-1].append(unknown)
            elif not 0 <= partition.partition_index < len(topic.partitions):
                codes[-1].append(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            elif len(metadata) > max_metadata:
                codes[-1].append(ErrorCode.OFFSET_METADATA_TOO_LARGE)
            else:
                codes[-1].append(ErrorCode.NONE)
                offsets[topic.name, partition.partition_index] = OffsetCommitValue(
                    offset=partition.committed_offset,
                    leader_epoch=partition.committed_leader_epoch,
                    metadata=metadata,
                    commit_timestamp=now_ms,
                    expire_timestamp=expiry_ms,
                    topic_id=topic.id,
                )
    known = (ErrorCode.NONE, ErrorCode.OFFSET_METADATA_TOO_LARGE)
    if not any(code in known for row in codes for code in row):
        return codes
    failure = await commit(offsets)
    if failure is ErrorCode.MESSAGE_TOO_LARGE:
        failure = ErrorCode.INVALID_COMMIT_OFFSET_SIZE
    return [[failure if failure and code in known else code for code in row] for row in codes]
