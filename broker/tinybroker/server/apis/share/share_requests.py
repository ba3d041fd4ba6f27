"""What ShareFetch and ShareAcknowledge have in common."""

from collections.abc import Callable
from typing import TypeVar

from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker.server.apis.addresses import LeaderHint
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import share_acknowledge_response as acknowledging
from tinybroker_protocol.messages import share_fetch_response as fetching

T = TypeVar("T")
Answer = fetching.PartitionData | acknowledging.PartitionData

_LONGEST_MEMBER_ID = 36  # a UUID, in any spelling
_WRONG_LEADER = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)


def require_ids(group_id: str | None, member_id: str | None) -> tuple[str, str]:
    if group_id is None:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "GroupId must not be null.")
    if not member_id or len(member_id) > _LONGEST_MEMBER_ID:
        message = f"MemberId must have from 1 to {_LONGEST_MEMBER_ID} characters."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    return group_id, member_id


class PartitionAnswers:
    """A response's partitions by topic. A client at the wrong node is told where to go."""

    def __init__(self, parts: ShareParts, context: RequestContext) -> None:
        self._addresses = parts.addresses
        self._context = context
        self._topics: dict[bytes, list[Answer]] = {}
        self._leaders: dict[int, LeaderHint] = {}

    def add(self, key: TopicIdPartition, answer: Answer) -> None:
        self._topics.setdefault(key[0], []).append(answer)
        if answer.error_code in _WRONG_LEADER and (
            hint := self._addresses.leader_hint(self._context, *key)
        ):
            answer.current_leader.leader_id = hint.node_id
            answer.current_leader.leader_epoch = hint.leader_epoch
            self._leaders[hint.node_id] = hint

    def topics(self, kind: Callable[..., T]) -> list[T]:
        return [kind(topic_id=key, partitions=each) for key, each in self._topics.items()]

    def endpoints(self, kind: Callable[..., T]) -> list[T]:
        return [
            kind(node_id=node_id, host=host, port=port, rack=rack)
            for node_id, _, (host, port), rack in self._leaders.values()
        ]
