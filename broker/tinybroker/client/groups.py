"""Groups of any type, with their members, and the committed offsets of consumer groups."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from tinybroker.client.session import ClientSession
from tinybroker.config.address import Address
from tinybroker.errors import BrokerError, check
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import (
    ConsumerGroupDescribeRequest,
    ConsumerProtocolAssignment,
    DeleteGroupsRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
    ShareGroupDescribeRequest,
)
from tinybroker_protocol.messages.offset_commit_request import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from tinybroker_protocol.messages.offset_fetch_request import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
)

TopicPartition = tuple[str, int]

SHARE = "share"  # a group's type
REBALANCING = ("PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling")

_LAST_VERSION_WITH_TOPIC_NAMES = 9
_ASSIGNMENT_VERSION_BYTES = 2


class GroupListing(NamedTuple):
    id: str
    state: str
    type: str


class MemberDescription(NamedTuple):
    id: str
    client_id: str
    host: str
    assignment: list[TopicPartition]


class GroupDescription(NamedTuple):
    id: str
    state: str
    type: str
    members: list[MemberDescription]
    assignor: str = ""


def list_groups(session: ClientSession) -> list[GroupListing]:
    """The groups of the whole cluster. Each broker knows only those that it coordinates."""
    what = "list the groups"

    def attempt() -> list[GroupListing]:
        session.metadata([])
        found = {}
        for address in session.brokers.values():
            response = session.call(ListGroupsRequest(), address)
            check(response.error_code, what)
            for each in response.groups:
                kind = each.group_type.lower() or "classic"
                found[each.group_id] = GroupListing(each.group_id, each.group_state, kind)
        return sorted(found.values())

    return session.retry(what, attempt)


def describe_group(session: ClientSession, group: str) -> GroupDescription:
    """A group of any type. Raises `BrokerError` with GROUP_ID_NOT_FOUND if unknown."""
    what = f"describe group {group!r}"

    def attempt() -> GroupDescription:
        _, address = session.coordinator(group)
        for describe in (
            _describe_classic,
            partial(_describe, "consumer"),
            partial(_describe, SHARE),
        ):
            try:
                return describe(session, address, group, what)
            except BrokerError as error:
                if error.code not in (ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.UNSUPPORTED_VERSION):
                    raise
        raise BrokerError(ErrorCode.GROUP_ID_NOT_FOUND, f"group {group!r} does not exist")

    return session.retry(what, attempt)


def committed(session: ClientSession, group: str) -> dict[TopicPartition, int]:
    """The offsets that a group has committed."""
    return {partition: offset for partition, (offset, _) in commits(session, group).items()}


def commits(
    session: ClientSession, group: str, *, stable: bool = False
) -> dict[TopicPartition, tuple[int, str]]:
    """Each offset that a group has committed, with its metadata.

    With `stable`, it waits for a transaction that holds one of them to end.
    """
    what = f"read the offsets of group {group!r}"
    request = OffsetFetchRequest(
        group_id=group,
        topics=None,
        groups=[OffsetFetchRequestGroup(group_id=group, topics=None)],
        require_stable=stable,
    )

    def attempt() -> dict[TopicPartition, tuple[int, str]]:
        _, address = session.coordinator(group)
        response = session.call(request, address, max_version=_LAST_VERSION_WITH_TOPIC_NAMES)
        answer = response.groups[0] if response.groups else response
        check(answer.error_code, what)
        found = {}
        for topic in answer.topics:
            for each in topic.partitions:
                check(each.error_code, what)
                if each.committed_offset >= 0:
                    commit = each.committed_offset, each.metadata or ""
                    found[topic.name, each.partition_index] = commit
        return dict(sorted(found.items()))

    return session.retry(what, attempt)


def commit(
    session: ClientSession,
    group: str,
    offsets: Mapping[TopicPartition, int],
    member: tuple[str, int] = ("", -1),
) -> None:
    """Set the offsets of a group that has no members, or as a `member`: its id and generation."""
    what = f"set the offsets of group {group!r}"
    by_topic: dict[str, list[OffsetCommitRequestPartition]] = {}
    for (topic, partition), offset in offsets.items():
        by_topic.setdefault(topic, []).append(
            OffsetCommitRequestPartition(partition_index=partition, committed_offset=offset)
        )
    request = OffsetCommitRequest(
        group_id=group,
        member_id=member[0],
        generation_id_or_member_epoch=member[1],
        topics=[OffsetCommitRequestTopic(name=n, partitions=p) for n, p in by_topic.items()],
    )

    def attempt() -> None:
        _, address = session.coordinator(group)
        response = session.call(request, address, max_version=_LAST_VERSION_WITH_TOPIC_NAMES)
        for topic in response.topics:
            for each in topic.partitions:
                active = each.error_code == ErrorCode.UNKNOWN_MEMBER_ID
                check(each.error_code, what, "stop its consumers first" if active else None)

    session.retry(what, attempt)


def delete_offsets(session: ClientSession, group: str, partitions: list[TopicPartition]) -> None:
    from tinybroker_protocol.messages import offset_delete_request as deleting

    what = f"delete offsets of group {group!r}"
    by_topic: dict[str, list[deleting.OffsetDeleteRequestPartition]] = {}
    for topic, index in partitions:
        partition = deleting.OffsetDeleteRequestPartition(partition_index=index)
        by_topic.setdefault(topic, []).append(partition)
    asked = [deleting.OffsetDeleteRequestTopic(name=n, partitions=p) for n, p in by_topic.items()]

    def attempt() -> None:
        _, address = session.coordinator(group)
        response = session.call(deleting.OffsetDeleteRequest(group_id=group, topics=asked), address)
        check(response.error_code, what)
        for topic in response.topics:
            for each in topic.partitions:
                check(each.error_code, what)

    session.retry(what, attempt)


def delete_group(session: ClientSession, group: str) -> None:
    what = f"delete group {group!r}"
    reasons: dict[int, str] = {
        ErrorCode.NON_EMPTY_GROUP: "stop its consumers first",
        ErrorCode.GROUP_ID_NOT_FOUND: "it does not exist",
    }

    def attempt() -> None:
        _, address = session.coordinator(group)
        (result,) = session.call(DeleteGroupsRequest(groups_names=[group]), address).results
        check(result.error_code, what, reasons.get(result.error_code))

    session.retry(what, attempt)


def _describe_classic(
    session: ClientSession, address: Address, group: str, what: str
) -> GroupDescription:
    (found,) = session.call(DescribeGroupsRequest(groups=[group]), address).groups
    check(found.error_code, what)
    if found.group_state == "Dead":  # how versions before 6 say it
        check(ErrorCode.GROUP_ID_NOT_FOUND, what)
    consumes = found.protocol_type == "consumer"
    members = [
        MemberDescription(
            each.member_id,
            each.client_id,
            each.client_host,
            classic_assignment(each.member_assignment) if consumes else [],
        )
        for each in found.members
    ]
    return GroupDescription(
        group, found.group_state, "classic", sorted(members), found.protocol_data
    )


def classic_assignment(encoded: bytes) -> list[TopicPartition]:
    """The partitions in a classic member's assignment, or none if it is malformed.

    A client wrote these bytes. Later versions only add fields, so version 0 reads them all.
    """
    try:
        assignment = ConsumerProtocolAssignment.decode(encoded[_ASSIGNMENT_VERSION_BYTES:], 0)
    except DecodeError:
        return []
    return sorted(
        (each.topic, p) for each in assignment.assigned_partitions for p in each.partitions
    )


def _describe(
    kind: str, session: ClientSession, address: Address, group: str, what: str
) -> GroupDescription:
    """A group whose partitions the coordinator assigns."""
    asking: Any = ShareGroupDescribeRequest if kind == SHARE else ConsumerGroupDescribeRequest
    (found,) = session.call(asking(group_ids=[group]), address).groups
    check(found.error_code, what)
    members = [
        MemberDescription(
            each.member_id,
            each.client_id,
            each.client_host,
            sorted(
                (t.topic_name, p) for t in each.assignment.topic_partitions for p in t.partitions
            ),
        )
        for each in found.members
    ]
    return GroupDescription(group, found.group_state, kind, sorted(members), found.assignor_name)
