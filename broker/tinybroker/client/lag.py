"""How far a group is behind, and what keeps it from advancing.

Lag is the number of records that a read_committed consumer has yet to get. Offsets overstate it,
since transaction markers, aborted records and compacted ones take some, so the records are read.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple

from tinybroker.client import groups, share_groups, topics
from tinybroker.client.reader import Reader
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.client.transactions import open_transactions
from tinybroker.errors import BrokerError

# What `count_lags` reads at most, over all partitions, but for the rest of one fetch.
_MAX_READ_RECORDS = 100_000
_MAX_READ_BYTES = 32 << 20


class Backlog(NamedTuple):
    """A group's place in one partition. `unread` goes from there to the last stable offset.

    `end` is the high watermark. It is None if the partition has no leader, or no longer `exists`.
    A share group is `committed` at its start offset. It may be done with records after that, and
    the broker counts the offsets that are `left`.
    """

    topic: str
    partition: int
    committed: int | None
    end: int | None = None
    unread: range = range(0)
    exists: bool = True
    left: int | None = None

    def capped(self, count: int) -> int:
        return count if self.left is None else min(count, self.left)

    def __str__(self) -> str:
        verb = "is committed at" if self.left is None else "is done up to"
        place = "has no commit" if self.committed is None else f"{verb} {self.committed}"
        end = "has no leader" if self.end is None else f"ends at {self.end}"
        return f"partition {self.partition} of {self.topic!r} {place} and {end}"


class Lag(NamedTuple):
    """A number of records, or None if it is unknown. Unless `exact`, a part was not counted."""

    records: int | None
    exact: bool

    def __str__(self) -> str:
        return str(self.records) if self.exact else f"about {self.records}"

    @property
    def short(self) -> str | None:
        return None if self.records is None else f"{'' if self.exact else '~'}{self.records}"


class Obstacle(NamedTuple):
    """Why a group cannot advance. `message` says it in a sentence."""

    reason: Literal["no_members", "rebalance", "no_leader", "open_transaction"]
    message: str
    topic: str | None = None
    partition: int | None = None
    transactional_id: str | None = None


def backlogs(
    session: ClientSession, group: groups.GroupDescription, names: Iterable[str] | None = None
) -> list[Backlog]:
    """Every partition of these topics, which must exist.

    The default is each topic of which the group has committed or been assigned a part.
    """
    if group.type == groups.SHARE:
        shared = share_groups.progress(session, group.id)
        offsets = {where: each.start for where, each in shared.items() if each.start is not None}
    else:
        shared, offsets = {}, groups.committed(session, group.id)
    known = {*offsets, *shared, *(each for member in group.members for each in member.assignment)}
    found = []
    for topic in sorted({topic for topic, _ in known} if names is None else set(names)):
        try:
            found += _of_topic(session, topic, offsets)
        except UnknownTopicError:
            if names is not None:
                raise
            gone = sorted(each for each in known if each[0] == topic)
            found += [Backlog(*each, offsets.get(each), exists=False) for each in gone]
    lags = {where: each.lag for where, each in shared.items()}
    return [each._replace(left=lags.get((each.topic, each.partition))) for each in found]


def at_most(session: ClientSession, places: Sequence[Backlog], lag: int) -> bool:
    """Whether the lag is known to be no more than that. It reads as far as it must."""
    if any(each.end is None for each in places):
        return False
    if sum(each.capped(len(each.unread)) for each in places) <= lag:
        return True
    unread = chain.from_iterable(
        islice(_reader(session, each).read_to_end(), each.left) for each in places if each.unread
    )
    return next(islice(unread, lag, None), None) is None


def count_lags(session: ClientSession, places: Sequence[Backlog]) -> list[Lag]:
    """The lag in each. What is too much to read, or may not be read, is counted by its offsets."""
    records_left, bytes_left = _MAX_READ_RECORDS, _MAX_READ_BYTES
    lags = {}
    for place in sorted(places, key=lambda each: len(each.unread)):  # so that most are exact
        reader, end = _reader(session, place), place.unread.stop
        position, count = place.unread.start, 0
        while position < end and records_left > 0 and bytes_left > 0:
            try:
                records = reader.poll()
            except BrokerError:
                break
            if reader.positions[place.partition] == position:
                break
            position = reader.positions[place.partition]
            count += sum(each.offset < end for each in records)
            records_left -= len(records)
            bytes_left -= sum(len(each.key or b"") + len(each.value or b"") for each in records)
        counted = Lag(place.capped(count + max(end - position, 0)), exact=position >= end)
        lags[place] = Lag(None, exact=not place.exists) if place.end is None else counted
    return [lags[place] for place in places]


def total(lags: Sequence[Lag]) -> Lag:
    return Lag(sum(each.records or 0 for each in lags), all(each.exact for each in lags))


def obstacles(
    session: ClientSession, group: groups.GroupDescription, places: Sequence[Backlog]
) -> list[Obstacle]:
    found = []
    if not group.members and group.type == groups.SHARE:
        found.append(Obstacle("no_members", "It has no members, so it does not advance."))
    elif not group.members:
        message = "It has no members, so it advances only if a client commits without joining."
        found.append(Obstacle("no_members", message))
    elif group.state in groups.REBALANCING:
        message = "It is rebalancing, and partitions that change hands are not read meanwhile."
        found.append(Obstacle("rebalance", message))
    held: dict[str, list[int]] = {}
    for topic, partition, _, end, unread, exists, _ in places:
        if end is None and exists:
            message = f"Partition {partition} of {topic!r} has no leader."
            found.append(Obstacle("no_leader", message, topic, partition))
        elif end is not None and unread.stop < end:
            held.setdefault(topic, []).append(partition)
    for topic, partitions in held.items():
        found += _of_transactions(session, topic, partitions)
    return found


def _of_transactions(
    session: ClientSession, topic: str, partitions: list[int]
) -> Iterator[Obstacle]:
    for each in open_transactions(session, topic, partitions):
        message = (
            f"An open transaction of {each.owner} holds read_committed consumers of partition "
            f"{each.partition} of {topic!r} at offset {each.offset}."
        )
        yield Obstacle("open_transaction", message, topic, each.partition, each.transactional_id)


def _of_topic(
    session: ClientSession, topic: str, offsets: dict[groups.TopicPartition, int]
) -> list[Backlog]:
    partitions = topics.describe_topic(session, topic).partitions
    led = [each.partition for each in partitions if each.leader is not None]
    starts = topics.offsets(session, topic, topics.EARLIEST, partitions=led)
    stable = topics.offsets(session, topic, partitions=led)
    ends = topics.offsets(session, topic, committed=False, partitions=led)
    found = []
    for partition in (each.partition for each in partitions):
        place = Backlog(topic, partition, offsets.get((topic, partition)))
        if partition in ends:
            position = min(max(place.committed or 0, starts[partition]), stable[partition])
            place = place._replace(end=ends[partition], unread=range(position, stable[partition]))
        found.append(place)
    return found


def _reader(session: ClientSession, place: Backlog) -> Reader:
    return Reader(session, place.topic, {place.partition: place.unread.start})
