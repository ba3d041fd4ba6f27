"""Asking another node how far the partitions that it leads are committed."""

from collections.abc import Iterable

from tinybroker_protocol.messages.list_offsets_request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from tinybroker_protocol.messages.list_offsets_response import ListOffsetsResponse

_LATEST = _CONSUMER = -1


def request_for(partitions: Iterable[tuple[str, int]]) -> ListOffsetsRequest:
    asked: dict[str, list[ListOffsetsPartition]] = {}
    for name, index in partitions:
        partition = ListOffsetsPartition(partition_index=index, timestamp=_LATEST)
        asked.setdefault(name, []).append(partition)
    topics = [ListOffsetsTopic(name=name, partitions=each) for name, each in asked.items()]
    return ListOffsetsRequest(replica_id=_CONSUMER, topics=topics)


def found_in(response: ListOffsetsResponse) -> dict[tuple[str, int], int]:
    """A partition with an error is left out."""
    return {
        (topic.name, each.partition_index): each.offset
        for topic in response.topics
        for each in topic.partitions
        if not each.error_code
    }
