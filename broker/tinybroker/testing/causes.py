"""The usual reasons for a test with Kafka to fail, in plain words."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence

from tinybroker.client import groups, topics
from tinybroker.client.session import Session
from tinybroker.testing.clues import Clues
from tinybroker.testing.survey import counted, extents, listed

_ALIKE = 0.8
_WRITING = {"InitProducerId", "Metadata", "ApiVersions", "GetTelemetrySubscriptions"}
_MEANINGS = {
    "OFFSET_OUT_OF_RANGE": "asked for an offset that is not in the log: retention, a lost "
    "write or a reset removed it, and auto.offset.reset decides where the consumer goes on",
    "NOT_ENOUGH_REPLICAS": "could not write, since fewer replicas were in sync than "
    "min.insync.replicas",
    "MESSAGE_TOO_LARGE": "sent a batch larger than the topic's max.message.bytes",
    "PRODUCER_FENCED": "was fenced: another producer took its transactional.id, or its "
    "transaction timed out",
}


def of_topics(session: Session, clues: Clues, names: Sequence[str]) -> Iterator[str]:
    """`names` are the topics to explain, which need not exist."""
    existing = [each.name for each in topics.list_topics(session) if not each.internal]
    yield from _misspellings(clues, names, existing)
    for name in names:
        if name in existing:
            yield from _open_transactions(session, name)


def of_clients(session: Session, clues: Clues) -> Iterator[str]:
    yield from _late_starts(session, clues)
    for client_id, error in dict.fromkeys((client, error) for client, _, error in clues.errors):
        if error in _MEANINGS:
            yield f"Client {client_id!r} {_MEANINGS[error]} ({error})."
    for client_id, api in clues.requests:
        if api == "InitProducerId" and _WRITING.issuperset(
            asked for client, asked in clues.requests if client == client_id
        ):
            yield f"Producer {client_id!r} connected, but sent no record. Was it flushed?"


def of_group(group: groups.Group) -> Iterator[str]:
    idle = sum(not member.assignment for member in group.members)
    if group.members and group.state != "Stable":
        yield (
            f"Group {group.id!r} is still rebalancing. A member must keep polling to join, and "
            "one that was not closed is waited for until its session ends."
        )
    elif 0 < idle < len(group.members):
        yield (
            f"Group {group.id!r} has {counted(idle, 'member')} without a partition. Members of "
            "one group share the partitions; to see every record, each needs a group of its own."
        )


def _misspellings(clues: Clues, names: Sequence[str], existing: list[str]) -> Iterator[str]:
    known = list(dict.fromkeys([*existing, *clues.absent, *names]))
    created = [name for name in existing if clues.absent.get(name)]
    explained: set[str] = set()
    # Of two alike that were both created on first use, the later is the likelier slip.
    for name in reversed([each for each in clues.absent if each in created]):
        alike = _alike(name, known)
        if alike is not None and name not in explained and (name in names or alike in names):
            explained |= {name, alike}
            yield (
                f"Topic {name!r} was created automatically on first use, and its name is close "
                f"to {alike!r}. Is one of them misspelt?"
            )
    for name in names:
        if name not in existing and name not in explained and (alike := _alike(name, existing)):
            yield f"Topic {name!r} was asked for, but does not exist. Is {alike!r} meant?"


def _alike(name: str, names: Iterable[str]) -> str | None:
    """Names that differ only in their numbers are a series, and no slip."""
    others = {each.lower(): each for each in names if _stem(each) != _stem(name)}
    close = difflib.get_close_matches(name.lower(), others, 1, _ALIKE)
    return others[close[0]] if close else None


def _stem(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _open_transactions(session: Session, topic: str) -> Iterator[str]:
    # In this order, a write between the two looks is not taken for an open transaction.
    ends = topics.offsets(session, topic, committed=False)
    stable = topics.offsets(session, topic, partitions=ends)
    held = [f"partition {p} from offset {stable[p]}" for p, end in ends.items() if stable[p] < end]
    if held:
        yield (
            f"A transaction is still open on {topic!r} ({listed(held)}). Until it is committed "
            "or aborted, read_committed consumers see nothing from there on."
        )


def _late_starts(session: Session, clues: Clues) -> Iterator[str]:
    starts: dict[tuple[str, str], dict[int, int]] = {}
    for reading, end in clues.told_end.items():
        if end > 0 and clues.lowest_fetched.get(reading) == end:
            client_id, topic, partition = reading
            starts.setdefault((client_id, topic), {})[partition] = end
    existing = {each.name for each in topics.list_topics(session)} if starts else set()
    for (client_id, topic), offsets in starts.items():
        spans = extents(session, topic) if topic in existing else {}
        skipped = sum(len(range(span.start, offsets.get(p, 0))) for p, span in spans.items())
        if skipped:
            yield (
                f'Consumer {client_id!r} started at "latest" in {topic!r}, after '
                f"{counted(skipped, 'record')} that it will never see. Set "
                'auto.offset.reset to "earliest".'
            )
