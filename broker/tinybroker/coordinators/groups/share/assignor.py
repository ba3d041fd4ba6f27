"""The `simple` assignor. Records are locked one by one, so members may share a partition."""

from bisect import bisect_left
from collections.abc import Sequence

from tinybroker.metadata.image import TopicImage


def partitions_of(member_id: str, subscribers: Sequence[str], topic: TopicImage) -> range:
    """A member's part of a topic. Each partition gets a reader, and each subscriber a partition.

    It follows from the sorted `subscribers` alone, so no assignment of the whole group is ever
    computed or stored. The order is turned by the topic's id, so that remainders spread out.
    """
    members, partitions = len(subscribers), len(topic.partitions)
    rank = (bisect_left(subscribers, member_id) + topic.id[-1]) % members
    first = rank * partitions // members
    return range(first, max(first + 1, (rank + 1) * partitions // members))
