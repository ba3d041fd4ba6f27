"""What is in a cluster now, as its waits and its report need it."""

from collections.abc import Iterable

from tinybroker.client import groups, topics
from tinybroker.client.session import ClientSession
from tinybroker.errors import BrokerError
from tinybroker_protocol.errors import ErrorCode

_SHOWN = 8


def offset_ranges(
    session: ClientSession, topic: str, *, committed: bool = True
) -> dict[int, range]:
    """The offsets that each partition spans."""
    starts = topics.offsets(session, topic, topics.EARLIEST)
    ends = topics.offsets(session, topic, committed=committed, partitions=starts)
    return {partition: range(start, ends[partition]) for partition, start in starts.items()}


def find_group(session: ClientSession, name: str) -> groups.GroupDescription | None:
    try:
        return groups.describe_group(session, name)
    except BrokerError as error:
        if error.code != ErrorCode.GROUP_ID_NOT_FOUND:
            raise
        return None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    texts = list(map(str, items))
    more = len(texts) - _SHOWN
    return separator.join(texts[:_SHOWN] + ([f"and {more} more"] if more > 0 else []))
