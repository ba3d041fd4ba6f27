"""What the handlers of groups and offsets share."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tinybroker.config.setting import LONG_MAX
from tinybroker.coordinators.groups.group import Caller
from tinybroker.coordinators.groups.offsets import Partition
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.permissions import GROUP_OPERATIONS
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import OffsetCommitValue
from tinybroker_protocol.messages.offset_commit_request import OffsetCommitRequestTopic
from tinybroker_protocol.messages.txn_offset_commit_request import TxnOffsetCommitRequestTopic

if TYPE_CHECKING:
    from tinybroker_protocol.messages import ConsumerGroupDescribeRequest, ShareGroupDescribeRequest
    from tinybroker_protocol.messages import consumer_group_describe_response as consumer
    from tinybroker_protocol.messages import share_group_describe_response as share

Offsets = dict[Partition, OffsetCommitValue]
DescribedT = TypeVar("DescribedT", "consumer.DescribedGroup", "share.DescribedGroup")


def caller_of(context: RequestContext) -> Caller:
    # Kafka's tools show the host as Java prints an address.
    return Caller(context.client_id, f"/{context.client_host}", context.version)


def require_group_id(group_id: str) -> None:
    if not group_id:
        raise KafkaError(ErrorCode.INVALID_GROUP_ID, "GroupId must not be empty.")


async def describe_each(
    request: "ConsumerGroupDescribeRequest | ShareGroupDescribeRequest",
    kind: type[DescribedT],
    describe: Callable[[str], Awaitable[DescribedT]],
) -> list[DescribedT]:
    """The request's groups. One that cannot be described is a `kind` with only the error."""
    groups: list[DescribedT] = []
    async for group_id in Paced(request.group_ids):
        try:
            require_group_id(group_id)
            group = await describe(group_id)
        except KafkaError as error:
            group = kind(group_id=group_id, error_code=error.code, error_message=error.message)
        else:
            if request.include_authorized_operations:
                group.authorized_operations = GROUP_OPERATIONS
        groups.append(group)
    return groups


async def commit_valid_offsets(
    parts: GroupParts | TransactionParts,
    topics: Sequence[OffsetCommitRequestTopic] | Sequence[TxnOffsetCommitRequestTopic],
    commit: Callable[[Offsets], Awaitable[ErrorCode]],
    *,
    by_id: bool,
    retention_ms: int = -1,
) -> list[ErrorCode]:
    """Pass the acceptable offsets to `commit`, and return a code for each partition of `topics`."""
    image, now_ms = parts.metadata.image, parts.clock.wall_ms()
    max_metadata = parts.metadata.broker_config().offset_metadata_max_bytes
    unknown = ErrorCode.UNKNOWN_TOPIC_ID if by_id else ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    expiry_ms = -1 if retention_ms == -1 else max(0, min(now_ms + retention_ms, LONG_MAX))
    offsets: Offsets = {}
    codes: list[ErrorCode] = []
    for wanted in topics:
        topic = image.topics_by_id.get(wanted.topic_id) if by_id else image.topics.get(wanted.name)
        for partition in wanted.partitions:
            metadata = partition.committed_metadata or ""
            if topic is None:
                codes.append(unknown)
            elif not 0 <= partition.partition_index < len(topic.partitions):
                codes.append(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            elif len(metadata) > max_metadata:
                codes.append(ErrorCode.OFFSET_METADATA_TOO_LARGE)
            else:
                codes.append(ErrorCode.NONE)
                offsets[topic.name, partition.partition_index] = OffsetCommitValue(
                    offset=partition.committed_offset,
                    leader_epoch=partition.committed_leader_epoch,
                    metadata=metadata,
                    commit_timestamp=now_ms,
                    expire_timestamp=expiry_ms,
                    topic_id=topic.id,
                )
    known = (ErrorCode.NONE, ErrorCode.OFFSET_METADATA_TOO_LARGE)
    if not any(code in known for code in codes):
        return codes
    failure = await commit(offsets)
    if failure is ErrorCode.MESSAGE_TOO_LARGE:
        failure = ErrorCode.INVALID_COMMIT_OFFSET_SIZE
    return [failure if failure and code in known else code for code in codes]
