"""Offsets of many topics at once, with one request to each leader."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable

from tinybroker.client.topics import TopicDescription
from tinybroker.console.sessions import ConsoleSession
from tinybroker_protocol.messages.list_offsets_request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)


def known_offsets(
    session: ConsoleSession, topics: Iterable[TopicDescription], timestamp: int
) -> dict[tuple[str, int], int]:
    """One attempt. A partition whose leader cannot answer is left out, so a list still shows."""
    led: dict[int, dict[str, list[ListOffsetsPartition]]] = defaultdict(lambda: defaultdict(list))
    for topic in topics:
        for each in topic.partitions:
            if each.leader in session.brokers and each.leader not in session.silent:
                asked = ListOffsetsPartition(partition_index=each.partition, timestamp=timestamp)
                led[each.leader][topic.name].append(asked)
    found: dict[tuple[str, int], int] = {}
    for leader, by_topic in led.items():
        request = ListOffsetsRequest(
            replica_id=-1,
            topics=[ListOffsetsTopic(name=n, partitions=p) for n, p in by_topic.items()],
            timeout_ms=session.broker_timeout_ms,
        )
        with contextlib.suppress(OSError):
            found |= {
                (topic.name, each.partition_index): each.offset
                for topic in session.call(request, session.brokers[leader]).topics
                for each in topic.partitions
                if not each.error_code
            }
    return found
