"""Consumer groups of both protocols: members, committed offsets and lag."""

from collections.abc import Mapping
from typing import NamedTuple

from tinybroker.client import topics
from tinybroker.client.errors import BrokerError, check
from tinybroker.client.session import Session, UnknownTopicError
from tinybroker.config.address import Address
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.consumer_group_describe_request import (
    ConsumerGroupDescribeRequest,
)
from tinybroker_protocol.messages.consumer_protocol_assignment import ConsumerProtocolAssignment
from tinybroker_protocol.messages.delete_groups_request import DeleteGroupsRequest
from tinybroker_protocol.messages.describe_groups_request import DescribeGroupsRequest
from tinybroker_protocol.messages.list_groups_request import ListGroupsRequest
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

_LAST_VERSION_WITH_TOPIC_NAMES = 9
_ASSIGNMENT_VERSION_BYTES = 2


class Listing(NamedTuple):
    id: str
    state: str
    type: str


class Member(NamedTuple):
    id: str
    client_id: str
    host: str
    assignment: list[TopicPartition]


class Group(NamedTuple):
    id: str
    state: str
    type: str
    members: list[Member]


class Progress(NamedTuple):
    """`lag` is None where nothing was committed, and `end` too where the partition is gone."""

    topic: str
    partition: int
    committed: int | None
    end: int | None
    lag: int | None
    member: str | None


def list_groups(session: Session) -> list[Listing]:
    what = "list the groups"

    def attempt() -> list[Listing]:
        session.metadata([])
        found = {}
        for address in session.brokers.values():
            response = session.call(ListGroupsRequest(), address)
            check(response.error_code, what)
            for each in response.groups:
                kind = each.group_type.lower() or "classic"
                found[each.group_id] = Listing(each.group_id, each.group_state, kind)
        return sorted(found.values())

    return session.retry(what, attempt)


def describe_group(session: Session, group: str) -> Group:
    """Raises `BrokerError` with GROUP_ID_NOT_FOUND if there is none."""
    what = f"describe group {group!r}"

    def attempt() -> Group:
        _, address = session.coordinator(group)
        for describe in (_describe_classic, _describe_consumer):
            try:
                return describe(session, address, group, what)
            except BrokerError as error:
                if error.code not in (ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.UNSUPPORTED_VERSION):
                    raise
        raise BrokerError(ErrorCode.GROUP_ID_NOT_FOUND, f"group {group!r} does not exist")

    return session.retry(what, attempt)


def committed(session: Session, group: str) -> dict[TopicPartition, int]:
    what = f"read the offsets of group {group!r}"
    request = OffsetFetchRequest(
        group_id=group, topics=None, groups=[OffsetFetchRequestGroup(group_id=group, topics=None)]
    )

    def attempt() -> dict[TopicPartition, int]:
        _, address = session.coordinator(group)
        response = session.call(request, address, max_version=_LAST_VERSION_WITH_TOPIC_NAMES)
        answer = response.groups[0] if response.groups else response
        check(answer.error_code, what)
        found = {}
        for topic in answer.topics:
            for each in topic.partitions:
                check(each.error_code, what)
                if each.committed_offset >= 0:
                    found[topic.name, each.partition_index] = each.committed_offset
        return dict(sorted(found.items()))

    return session.retry(what, attempt)


def progress(session: Session, group: Group) -> list[Progress]:
    """Every partition that the group has committed or been assigned."""
    offsets = committed(session, group.id)
    owners = {each: member.id for member in group.members for each in member.assignment}
    ends: dict[str, dict[int, int]] = {}
    rows = []
    for topic, partition in sorted(offsets.keys() | owners.keys()):
        if topic not in ends:
            try:
                ends[topic] = topics.offsets(session, topic, committed=False)
            except UnknownTopicError:
                ends[topic] = {}
        offset, end = offsets.get((topic, partition)), ends[topic].get(partition)
        lag = None if offset is None or end is None else max(end - offset, 0)
        rows.append(Progress(topic, partition, offset, end, lag, owners.get((topic, partition))))
    return rows


def commit(session: Session, group: str, offsets: Mapping[TopicPartition, int]) -> None:
    """Set the offsets of a group that has no members."""
    what = f"set the offsets of group {group!r}"
    by_topic: dict[str, list[OffsetCommitRequestPartition]] = {}
    for (topic, partition), offset in offsets.items():
        by_topic.setdefault(topic, []).append(
            OffsetCommitRequestPartition(partition_index=partition, committed_offset=offset)
        )
    request = OffsetCommitRequest(
        group_id=group,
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


def delete_group(session: Session, group: str) -> None:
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


def _describe_classic(session: Session, address: Address, group: str, what: str) -> Group:
    (found,) = session.call(DescribeGroupsRequest(groups=[group]), address).groups
    check(found.error_code, what)
    if found.group_state == "Dead":  # how versions before 6 say it
        check(ErrorCode.GROUP_ID_NOT_FOUND, what)
    consumes = found.protocol_type == "consumer"
    members = [
        Member(
            each.member_id,
            each.client_id,
            each.client_host,
            _classic_assignment(each.member_assignment) if consumes else [],
        )
        for each in found.members
    ]
    return Group(group, found.group_state, "classic", sorted(members))


def _classic_assignment(encoded: bytes) -> list[TopicPartition]:
    """A client wrote these bytes. Later versions only add fields, so version 0 reads them all."""
    try:
        assignment = ConsumerProtocolAssignment.decode(encoded[_ASSIGNMENT_VERSION_BYTES:], 0)
    except DecodeError:
        return []
    return sorted(
        (each.topic, p) for each in assignment.assigned_partitions for p in each.partitions
    )


def _describe_consumer(session: Session, address: Address, group: str, what: str) -> Group:
    (found,) = session.call(ConsumerGroupDescribeRequest(group_ids=[group]), address).groups
    check(found.error_code, what)
    members = [
        Member(
            each.member_id,
            each.client_id,
            each.client_host,
            sorted(
                (t.topic_name, p) for t in each.assignment.topic_partitions for p in t.partitions
            ),
        )
        for each in found.members
    ]
    return Group(group, found.group_state, "consumer", sorted(members))
