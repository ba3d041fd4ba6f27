"""A member of a classic consumer group, with the range assignor, for the console consumer."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from tinybroker.client import groups, topics
from tinybroker.client.groups import TopicPartition
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.errors import BrokerError, check
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import ConsumerProtocolSubscription, HeartbeatRequest
from tinybroker_protocol.messages import consumer_protocol_assignment as assignments
from tinybroker_protocol.messages.join_group_request import (
    JoinGroupRequest,
    JoinGroupRequestProtocol,
)
from tinybroker_protocol.messages.leave_group_request import LeaveGroupRequest, MemberIdentity
from tinybroker_protocol.messages.sync_group_request import (
    SyncGroupRequest,
    SyncGroupRequestAssignment,
)

_SESSION_MS, _REBALANCE_MS = 45_000, 300_000
_HEARTBEAT_S = 1.0
_VERSION_0 = bytes(2)
_REJOIN = (
    ErrorCode.MEMBER_ID_REQUIRED,
    ErrorCode.UNKNOWN_MEMBER_ID,
    ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.REBALANCE_IN_PROGRESS,
)


class GroupMember:
    """Its caller joins, and calls `is_current` between reads. It has no thread of its own."""

    def __init__(self, session: ClientSession, group: str, *, commits: bool) -> None:
        self.group = group
        self._session = session
        self._commits = commits
        self._id, self._generation = "", -1
        self._heard_s = 0.0

    def join(self, names: list[str]) -> list[TopicPartition]:
        """Wait for the group to rebalance, and return this member's partitions."""
        subscription = _VERSION_0 + ConsumerProtocolSubscription(topics=names).encode(0)
        while True:
            joined = self._call(
                JoinGroupRequest(
                    group_id=self.group,
                    session_timeout_ms=_SESSION_MS,
                    rebalance_timeout_ms=_REBALANCE_MS,
                    member_id=self._id,
                    protocol_type="consumer",
                    protocols=[JoinGroupRequestProtocol(name="range", metadata=subscription)],
                )
            )
            if joined.error_code in (ErrorCode.NONE, ErrorCode.MEMBER_ID_REQUIRED):
                self._id, self._generation = joined.member_id, joined.generation_id
            if joined.error_code:
                continue
            synced = self._call(
                SyncGroupRequest(
                    group_id=self.group,
                    generation_id=self._generation,
                    member_id=self._id,
                    protocol_type="consumer",
                    protocol_name="range",
                    assignments=self._assign({m.member_id: m.metadata for m in joined.members}),
                )
            )
            if not synced.error_code:
                self._heard_s = time.monotonic()
                return groups.classic_assignment(synced.assignment)

    def is_current(self) -> bool:
        """Send a heartbeat if one is due. False once it has to join again."""
        if time.monotonic() < self._heard_s + _HEARTBEAT_S:
            return True
        self._heard_s = time.monotonic()
        request = HeartbeatRequest(
            group_id=self.group, generation_id=self._generation, member_id=self._id
        )
        return not self._call(request).error_code

    def commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        """If the group has moved on without this member, the next owner reads the records again."""
        try:
            if offsets and self._commits and self._id:
                groups.commit(self._session, self.group, offsets, (self._id, self._generation))
        except BrokerError as error:
            if error.code not in _REJOIN:
                raise

    def leave(self) -> None:
        if self._id:
            members = [MemberIdentity(member_id=self._id)]
            self._call(LeaveGroupRequest(group_id=self.group, members=members))

    def _call(self, request: Request[Any]) -> Any:
        """The response, whose only errors are those that call for joining again."""
        session, what = self._session, f"take part in group {self.group!r}"
        waits = isinstance(request, JoinGroupRequest | SyncGroupRequest)

        def attempt() -> Any:
            _, address = session.coordinator(self.group)
            response = session.call(request, address, timeout=waits * _REBALANCE_MS / 1000)
            if response.error_code == ErrorCode.UNKNOWN_MEMBER_ID:
                self._id = ""
            if response.error_code not in _REJOIN:
                check(response.error_code, what)
            return response

        return session.retry(what, attempt)

    def _assign(self, subscriptions: Mapping[str, bytes]) -> list[SyncGroupRequestAssignment]:
        """Only the leader is told of any members. Each gets a range of each of its topics."""
        readers: dict[str, list[str]] = {}
        for member, encoded in sorted(subscriptions.items()):
            for name in ConsumerProtocolSubscription.decode(encoded[len(_VERSION_0) :], 0).topics:
                readers.setdefault(name, []).append(member)
        shares = {member: assignments.ConsumerProtocolAssignment() for member in subscriptions}
        for name, members in readers.items():
            with contextlib.suppress(UnknownTopicError):
                count = len(topics.describe_topic(self._session, name).partitions)
                size, extra = divmod(count, len(members))
                starts = [size * index + min(index, extra) for index in range(len(members) + 1)]
                for member, start, end in zip(members, starts, starts[1:], strict=False):
                    share = assignments.TopicPartition(topic=name, partitions=[*range(start, end)])
                    shares[member].assigned_partitions.append(share)
        return [
            SyncGroupRequestAssignment(member_id=member, assignment=_VERSION_0 + share.encode(0))
            for member, share in shares.items()
        ]
