"""The coordinator's assignors. Each gives every subscribed partition to one subscriber."""

import heapq
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from tinybroker.groups.consumer.holding import Partition, by_topic


class Subscriber(NamedTuple):
    member_id: str
    instance_id: str | None
    topic_ids: Collection[bytes]
    previous: Collection[Partition]  # its last target


Assignment = dict[str, list[Partition]]
Assignor = Callable[[Sequence[Subscriber], Mapping[bytes, int]], Assignment]


def assign_ranges(members: Sequence[Subscriber], counts: Mapping[bytes, int]) -> Assignment:
    """Consecutive partitions of each topic, so that topics of one size line up for a join."""
    # Static members go by instance id, and so keep their range over a restart.
    ordered = sorted(members, key=lambda m: (m.instance_id is None, m.instance_id or m.member_id))
    assignment: Assignment = {member.member_id: [] for member in members}
    for topic_id, count in counts.items():
        takers = [member for member in ordered if topic_id in member.topic_ids]
        start = 0
        for position, member in enumerate(takers):
            end = start + count // len(takers) + (position < count % len(takers))
            assignment[member.member_id] += [(topic_id, index) for index in range(start, end)]
            start = end
    return assignment


def assign_uniformly(members: Sequence[Subscriber], counts: Mapping[bytes, int]) -> Assignment:
    """As even as single moves can make it, while partitions stay where they are if they can."""
    shares = [_Share(member, counts) for member in members]
    taken = {partition for share in shares for partition in share.partitions()}
    takers = {
        topic_id: [share for share in shares if topic_id in share.topic_ids] for topic_id in counts
    }
    # Topics with few subscribers go first, since the others can make up for them.
    for topic_id in sorted(counts, key=lambda topic_id: len(takers[topic_id])):
        free = [index for index in range(counts[topic_id]) if (topic_id, index) not in taken]
        _deal(topic_id, free, takers[topic_id])
    while _even_out(shares):
        pass
    return {share.member_id: share.partitions() for share in shares}


ASSIGNORS: dict[str, Assignor] = {"uniform": assign_uniformly, "range": assign_ranges}


class _Share:
    __slots__ = ("indexes", "load", "member_id", "topic_ids")

    def __init__(self, member: Subscriber, counts: Mapping[bytes, int]) -> None:
        self.member_id = member.member_id
        self.topic_ids = member.topic_ids
        kept = [
            (topic_id, index)
            for topic_id, index in member.previous
            if topic_id in member.topic_ids and index < counts.get(topic_id, 0)
        ]
        self.indexes = by_topic(kept)
        self.load = len(kept)

    def partitions(self) -> list[Partition]:
        return [(topic_id, n) for topic_id, indexes in self.indexes.items() for n in indexes]

    def take(self, topic_id: bytes, index: int) -> None:
        self.indexes.setdefault(topic_id, []).append(index)
        self.load += 1

    def give_one_to(self, other: "_Share") -> bool:
        topic_id = next((t for t in self.indexes if t in other.topic_ids), None)
        if topic_id is None:
            return False
        other.take(topic_id, self.indexes[topic_id].pop())
        self.load -= 1
        if not self.indexes[topic_id]:
            del self.indexes[topic_id]
        return True


def _deal(topic_id: bytes, indexes: list[int], takers: list[_Share]) -> None:
    if not (indexes and takers):
        return
    lightest = sorted((share.load, n) for n, share in enumerate(takers))
    for index in indexes:
        load, n = lightest[0]
        takers[n].take(topic_id, index)
        heapq.heapreplace(lightest, (load + 1, n))


def _even_out(shares: list[_Share]) -> bool:
    """Move partitions from the heaviest shares to the lightest, and say whether any moved."""
    moved = False
    heaviest = sorted((-share.load, n) for n, share in enumerate(shares))
    lightest = sorted(shares, key=lambda share: share.load)
    while heaviest:
        _, n = heapq.heappop(heaviest)
        giver = shares[n]
        for taker in lightest:
            if taker.load + 2 > giver.load:
                break
            if giver.give_one_to(taker):
                moved = True
                heapq.heappush(heaviest, (-giver.load, n))
                lightest.sort(key=lambda share: share.load)
                break
    return moved
