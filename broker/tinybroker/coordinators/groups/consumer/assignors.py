"""The coordinator's assignors. Each gives every subscribed partition to one subscriber."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from typing import NamedTuple

from tinybroker.coordinators.groups.consumer.current_assignment import by_topic
from tinybroker.coordinators.groups.group import TopicIdPartition


class Subscriber(NamedTuple):
    """A member, as an assignor sees it."""

    member_id: str
    instance_id: str | None
    topic_ids: Collection[bytes]
    previous: Collection[TopicIdPartition]  # its last target


Assignment = dict[str, list[TopicIdPartition]]
Assigning = Generator[None, None, Assignment]  # which may be paused at each yield
Assignor = Callable[[Sequence[Subscriber], Mapping[bytes, int]], Assigning]


def assign_ranges(members: Sequence[Subscriber], counts: Mapping[bytes, int]) -> Assigning:
    """Consecutive partitions of each topic, so that topics of one size line up for a join."""
    # Static members go by instance id, and so keep their range over a restart.
    ordered = sorted(members, key=lambda m: (m.instance_id is None, m.instance_id or m.member_id))
    assignment: Assignment = {member.member_id: [] for member in members}
    for topic_id, count in counts.items():
        takers = [member for member in ordered if topic_id in member.topic_ids]
        start = 0
        for position, member in enumerate(takers[:count]):
            end = start + count // len(takers) + (position < count % len(takers))
            assignment[member.member_id] += [(topic_id, index) for index in range(start, end)]
            start = end
        yield
    return assignment


def assign_uniformly(members: Sequence[Subscriber], counts: Mapping[bytes, int]) -> Assigning:
    """As even as single moves can make it, while partitions stay where they are if they can."""
    shares: list[_Share] = []
    taken: set[TopicIdPartition] = set()
    for member in members:
        shares.append(share := _Share(member, counts))
        taken.update(share.partitions())
        yield
    takers: dict[bytes, list[_Share]] = {}
    for topic_id in counts:
        takers[topic_id] = [share for share in shares if topic_id in share.topic_ids]
        yield
    # Topics with few subscribers go first, since the others can make up for them.
    for topic_id in sorted(counts, key=lambda topic_id: len(takers[topic_id])):
        free = [index for index in range(counts[topic_id]) if (topic_id, index) not in taken]
        _deal(topic_id, free, takers[topic_id])
        yield
    while (yield from _even_out(shares)):
        pass
    return {share.member_id: share.partitions() for share in shares}


ASSIGNORS: dict[str, Assignor] = {"uniform": assign_uniformly, "range": assign_ranges}


class _Share:
    """The partitions that one member has been given so far."""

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

    def partitions(self) -> list[TopicIdPartition]:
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


def _even_out(shares: list[_Share]) -> Generator[None, None, bool]:
    """Move partitions from the heaviest shares to the lightest, and say whether any moved."""
    moved = False
    heaviest = sorted((-share.load, n) for n, share in enumerate(shares))
    lightest = sorted((share.load, n) for n, share in enumerate(shares))
    while heaviest:
        _, n = heapq.heappop(heaviest)
        giver = shares[n]
        for position, (load, taker) in enumerate(lightest):
            if load + 2 > giver.load:
                break
            if giver.give_one_to(shares[taker]):
                moved = True
                heapq.heappush(heaviest, (-giver.load, n))
                del lightest[bisect_left(lightest, (giver.load + 1, n))], lightest[position]
                insort(lightest, (giver.load, n))
                insort(lightest, (load + 1, taker))
                break
        yield
    return moved
