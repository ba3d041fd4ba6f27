"""The topics, offsets, members and errors that requests and responses name."""

from collections.abc import Iterator
from typing import Any

from tinybroker.client.topics import LATEST
from tinybroker.config.description import Resource
from tinybroker.errors import error_name
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.codec import Message
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import (
    ConsumerGroupHeartbeatRequest,
    FetchRequest,
    LeaveGroupRequest,
    ListOffsetsRequest,
    ListOffsetsResponse,
)

# The fields under which requests name topics, directly or further down.
TOPIC_LISTS = ("topics", "topic_data", "topic_names", "topic_partitions", "resources", "groups")


def turned_out(request: Any, response: Message) -> list[tuple[str, str]]:
    """The group and id of each member that knows by this answer that it is one no more."""
    if not hasattr(request, "group_id") or not hasattr(request, "member_id"):
        return []
    if isinstance(request, LeaveGroupRequest):
        member_ids = [request.member_id, *(each.member_id for each in request.members)]
        return [(request.group_id, member_id) for member_id in member_ids]
    starts_anew = isinstance(request, ConsumerGroupHeartbeatRequest) and request.member_epoch <= 0
    if starts_anew or ErrorCode.UNKNOWN_MEMBER_ID in _error_codes(response):
        return [(request.group_id, request.member_id)]
    return []


def fetch_offsets(node: BrokerServer, request: FetchRequest) -> list[tuple[str, int, int]]:
    return [
        (name, each.partition, each.fetch_offset)
        for topic in request.topics
        if (name := topic_name(node, topic))
        for each in topic.partitions
    ]


def group_of(request: Any) -> str:
    return str(request.group_id)


def acquired(node: BrokerServer, response: Any) -> list[tuple[str, int, int]]:
    """The first offset that a ShareFetch was given in each partition."""
    return [
        (name, each.partition_index, each.acquired_records[0].first_offset)
        for topic in response.responses
        for each in topic.partitions
        if each.acquired_records and (name := topic_name(node, topic))
    ]


def end_offsets(
    request: ListOffsetsRequest, response: ListOffsetsResponse
) -> list[tuple[str, int, int]]:
    latest = {
        (topic.name, each.partition_index)
        for topic in request.topics
        for each in topic.partitions
        if each.timestamp == LATEST
    }
    return [
        (topic.name, each.partition_index, each.offset)
        for topic in response.topics
        for each in topic.partitions
        if (topic.name, each.partition_index) in latest
    ]


def topics(node: BrokerServer, structure: object) -> Iterator[str]:
    for field in TOPIC_LISTS:
        for item in getattr(structure, field, None) or ():
            if field == "groups":
                yield from topics(node, item)
            elif field == "resources":
                if item.resource_type == Resource.TOPIC:
                    yield item.resource_name
            elif name := topic_name(node, item):
                yield name


def topic_name(node: BrokerServer, item: object) -> str | None:
    if isinstance(item, str):
        return item
    for field in ("name", "topic", "topic_name"):
        if name := getattr(item, field, None):
            return str(name)
    topic = node.components.metadata.image.topics_by_id.get(getattr(item, "topic_id", b""))
    return None if topic is None else topic.name


def error_names(response: Message) -> list[str]:
    return list(dict.fromkeys(map(error_name, _error_codes(response))))


def _error_codes(structure: Any) -> Iterator[int]:
    for field in structure.__slots__:
        value = getattr(structure, field)
        if field.endswith("error_code"):
            if value:
                yield value
        elif isinstance(value, list) and value and hasattr(value[0], "__slots__"):
            for item in value:
                yield from _error_codes(item)
