"""What is in a cluster now, as its waits and its report need it."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from tinybroker.client import groups, topics
from tinybroker.client.errors import BrokerError
from tinybroker.client.reader import Reader
from tinybroker.client.session import Session, UnknownTopicError
from tinybroker_protocol.errors import ErrorCode

_SHOWN = 8


class Backlog(NamedTuple):
    """A group's place in one partition. It goes on from `position`."""

    topic: str
    partition: int
    committed: int | None
    position: int
    end: int

    def __str__(self) -> str:
        place = "has no commit" if self.committed is None else f"is committed at {self.committed}"
        return f"partition {self.partition} of {self.topic!r} {place} and ends at {self.end}"


def extents(session: Session, topic: str, *, committed: bool = True) -> dict[int, range]:
    """The offsets that each partition spans."""
    starts = topics.offsets(session, topic, topics.EARLIEST)
    ends = topics.offsets(session, topic, committed=committed, partitions=starts)
    return {partition: range(start, ends[partition]) for partition, start in starts.items()}


def find_group(session: Session, name: str) -> groups.Group | None:
    try:
        return groups.describe_group(session, name)
    except BrokerError as error:
        if error.code != ErrorCode.GROUP_ID_NOT_FOUND:
            raise
        return None


def backlogs(session: Session, group: groups.Group) -> list[Backlog]:
    """Every partition of each topic of which the group has committed or been assigned a part."""
    offsets = groups.committed(session, group.id)
    assigned = (each for member in group.members for each in member.assignment)
    found = []
    for topic in sorted({topic for topic, _ in (*offsets, *assigned)}):
        try:
            spans = extents(session, topic)
        except UnknownTopicError:
            continue
        for partition, span in spans.items():
            offset = offsets.get((topic, partition))
            position = min(max(offset or 0, span.start), span.stop)
            found.append(Backlog(topic, partition, offset, position, span.stop))
    return found


def lags_at_most(session: Session, places: list[Backlog], lag: int) -> bool:
    """Offsets overstate a lag: transaction markers and aborted records take some, unread."""
    if sum(each.end - each.position for each in places) <= lag:
        return True
    unread = (
        record
        for each in places
        if each.position < each.end
        for record in Reader(session, each.topic, {each.partition: each.position}).read_to_end()
    )
    return next(islice(unread, lag, None), None) is None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    texts = list(map(str, items))
    more = len(texts) - _SHOWN
    return separator.join(texts[:_SHOWN] + ([f"and {more} more"] if more > 0 else []))
