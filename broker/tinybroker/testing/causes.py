"""The usual reasons for a test with Kafka to fail, in plain words."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence

from tinybroker.client import groups, share_groups, topics, transactions
from tinybroker.client.session import ClientSession
from tinybroker.local.diagnosis import ClientActivity
from tinybroker.local.terminal import printable
from tinybroker.testing.backlog import counted, listed, offset_ranges

_ALIKE = 0.8
_WRITING = {"InitProducerId", "Metadata", "ApiVersions", "GetTelemetrySubscriptions"}
_MEANINGS = {
    "OFFSET_OUT_OF_RANGE": "asked for an offset that is not in the log: retention, a lost "
    "write or a reset removed it, and auto.offset.reset decides where the consumer goes on",
    "NOT_ENOUGH_REPLICAS": "could not write, since fewer replicas were in sync than "
    "min.insync.replicas",
    "MESSAGE_TOO_LARGE": "sent a batch larger than the topic's max.message.bytes",
    "INVALID_RECORD_STATE": "acknowledged records that it held no longer: their lock had run out "
    "(share.record.lock.duration.ms) or their leader had changed, so they are delivered again",
    "PRODUCER_FENCED": "was fenced: another producer took its transactional.id, or its "
    "transaction timed out",
}


def of_topics(
    session: ClientSession, activity: ClientActivity, names: Sequence[str]
) -> Iterator[str]:
    """`names` are the topics to explain, which need not exist."""
    existing = [each.name for each in topics.list_topics(session) if not each.internal]
    yield from _misspellings(activity, names, existing)
    for name in names:
        if name in existing:
            yield from _open_transactions(session, name)


def of_clients(session: ClientSession, activity: ClientActivity) -> Iterator[str]:
    for subject, reason in activity.refused_schemas.items():
        yield f"The registry refused a schema for subject {subject!r}: {printable(reason)}"
    yield from _late_starts(session, activity)
    for client_id, error in dict.fromkeys((client, error) for client, _, error in activity.errors):
        if error in _MEANINGS:
            yield f"Client {client_id!r} {_MEANINGS[error]} ({error})."


def of_silent_producers(activity: ClientActivity) -> Iterator[str]:
    for client_id, api in activity.requests:
        if api == "InitProducerId" and _WRITING.issuperset(
            asked for client, asked in activity.requests if client == client_id
        ):
            yield f"Producer {client_id!r} connected, but sent no record. Was it flushed?"


def of_group(group: groups.GroupDescription) -> Iterator[str]:
    idle = sum(not member.assignment for member in group.members)
    if group.members and group.state != "Stable":
        yield (
            f"Group {group.id!r} is still rebalancing. A member must keep polling to join, and "
            "one that was not closed is waited for until its session ends."
        )
    elif 0 < idle < len(group.members) and group.type != groups.SHARE:
        yield (
            f"Group {group.id!r} has {counted(idle, 'member')} without a partition. Members of "
            "one group share the partitions; to see every record, each needs a group of its own."
        )


def of_share_group(session: ClientSession, activity: ClientActivity, group: str) -> Iterator[str]:
    if share_groups.overrides(session, group).get("share.auto.offset.reset", "latest") != "latest":
        return
    firsts: dict[str, dict[int, int]] = {}
    for (topic, partition), start in share_groups.start_offsets(session, group).items():
        first = min(start, activity.lowest_acquired.get((group, topic, partition), start))
        firsts.setdefault(topic, {})[partition] = first
    for topic, offsets in firsts.items():
        spans = offset_ranges(session, topic)
        if skipped := sum(len(range(span.start, offsets.get(p, 0))) for p, span in spans.items()):
            yield (
                f"Share group {group!r} was not given the first {counted(skipped, 'record')} of "
                f'{topic!r} in this test. A new share group starts at "latest", unless its own '
                'setting share.auto.offset.reset is "earliest". A consumer has no such setting.'
            )


def _misspellings(
    activity: ClientActivity, names: Sequence[str], existing: list[str]
) -> Iterator[str]:
    known = list(dict.fromkeys([*existing, *activity.absent, *names]))
    created = [name for name in existing if activity.absent.get(name)]
    explained: set[str] = set()
    # Of two alike that were both created on first use, the later is the likelier slip.
    for name in reversed([each for each in activity.absent if each in created]):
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


def _open_transactions(session: ClientSession, topic: str) -> Iterator[str]:
    if found := transactions.open_transactions(session, topic):
        held = dict.fromkeys(f"partition {t.partition} from offset {t.offset}" for t in found)
        owners = dict.fromkeys(each.owner for each in found)
        yield (
            f"A transaction is still open on {topic!r} ({listed(held)}), that of {listed(owners)}. "
            "Until it is committed or aborted, read_committed consumers see nothing from there on."
        )


def _late_starts(session: ClientSession, activity: ClientActivity) -> Iterator[str]:
    starts: dict[tuple[str, str], dict[int, int]] = {}
    for place, end in activity.told_end.items():
        if end > 0 and activity.lowest_fetched.get(place) == end:
            client_id, topic, partition = place
            starts.setdefault((client_id, topic), {})[partition] = end
    existing = {each.name for each in topics.list_topics(session)} if starts else set()
    for (client_id, topic), offsets in starts.items():
        spans = offset_ranges(session, topic) if topic in existing else {}
        skipped = sum(len(range(span.start, offsets.get(p, 0))) for p, span in spans.items())
        if skipped:
            yield (
                f'Consumer {client_id!r} started at "latest" in {topic!r}, after '
                f"{counted(skipped, 'record')} that it will never see. Set "
                'auto.offset.reset to "earliest".'
            )
