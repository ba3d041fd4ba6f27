"""What followed a fault at the broker: the requests of a run, against the logs that it left."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from tinybroker.testing.backlog import counted, listed
from tinybroker.testing.explore.faults import FaultKind
from tinybroker.testing.explore.moments import client_label, subject_label
from tinybroker.testing.explore.script import Exchange
from tinybroker.testing.explore.trial import TopicContents, Trial
from tinybroker.testing.report import shown
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError

_SHOWN_BYTES = 60

Content = tuple[bytes | None, bytes | None]  # a record's key and value


class Harm(Enum):
    LOST = auto()
    READ_UNCOMMITTED = auto()
    REORDERED = auto()
    NEVER_WRITTEN = auto()
    COMMIT_REFUSED = auto()
    WRITTEN_TWICE = auto()
    READ_TWICE = auto()
    FEWER = auto()


class Effect(NamedTuple):
    harm: Harm
    text: str


def find(trial: Trial, baseline: Trial | None) -> list[Effect]:
    """The gravest first. What the `baseline` has too, without a fault, is left out."""
    usual = {subject_label(k): v for k, v in baseline.topics.items()} if baseline else {}
    found = list(_refused_commits(trial))
    for topic, contents in trial.topics.items():
        before = usual.get(subject_label(topic))
        sent = _sent(trial, topic)
        found += _missing(topic, contents, sent)
        found += _reordered(topic, contents, sent)
        found += _repeated(topic, contents, before)
        found += _reads(topic, contents, trial)
        if before is not None and len(contents.committed) < len(before.committed):
            count, expected = counted(len(contents.committed), "record"), len(before.committed)
            text = f"{topic!r} has {count}, against {expected} without the fault."
            found.append(Effect(Harm.FEWER, text))
    if baseline is not None:
        routine = {each for each in find(baseline, None) if each.harm is not Harm.COMMIT_REFUSED}
        found = [each for each in found if each not in routine]
    return sorted(found, key=lambda each: each.harm.value)


def only_repeats(effects: list[Effect]) -> bool:
    harms = {each.harm for each in effects}
    return Harm.WRITTEN_TWICE in harms and harms <= {Harm.WRITTEN_TWICE, Harm.READ_TWICE}


def _sent(trial: Trial, topic: str) -> dict[Content, list[tuple[int, Exchange]]]:
    """The partition and the request of each attempt to write a record, in the order of sending."""
    attempts = defaultdict(list)
    for exchange in trial.journal:
        for name, partition, batch in exchange.request.written:
            with contextlib.suppress(KafkaError):
                for each in records.read_records(bytes.fromhex(batch)) if name == topic else ():
                    attempts[each.key, each.value].append((partition, exchange))
    return attempts


def _missing(
    topic: str, contents: TopicContents, sent: dict[Content, list[tuple[int, Exchange]]]
) -> Iterator[Effect]:
    stored = {(each.key, each.value) for each in (*contents.committed, *contents.uncommitted)}
    lost, refused = [], []
    for content, attempts in sent.items():
        if content not in stored:
            acknowledged = [each for _, each in attempts if each.errors == []]
            if not acknowledged:
                refused.append((content, attempts[-1][1]))
            elif acknowledged[0].request.acks != -1:  # else the test, or retention, deleted it
                lost.append((content, acknowledged[0]))
    if lost:
        acks = lost[0][1].request.acks
        how = "acknowledged with acks=1" if acks else "sent with acks=0"
        text = f"{_record(lost[0][0])} was {how}, and is gone from {topic!r}"
        yield Effect(Harm.LOST, text + _others(len(lost)))
    if refused:
        content, last = refused[0]
        how = f"was refused with {listed(last.errors)}" if last.errors else "got no answer"
        text = f"{_record(content)} {how} and was not sent again, so {topic!r} lacks it"
        yield Effect(Harm.NEVER_WRITTEN, text + _others(len(refused)))


def _reordered(
    topic: str, contents: TopicContents, sent: dict[Content, list[tuple[int, Exchange]]]
) -> Iterator[Effect]:
    """Only the first copy of a record counts, and only against others of the same producer."""
    turns = {content: turn for turn, content in enumerate(sent)}
    latest: dict[tuple[int, str], Content] = {}
    for partition, content in dict.fromkeys(
        (each.partition, (each.key, each.value)) for each in contents.committed
    ):
        if content in turns:
            writer = partition, sent[content][0][1].request.client_id
            ahead = latest.setdefault(writer, content)
            if turns[ahead] > turns[content]:
                text = f"{_record(ahead)} was sent after {_record(content)}, and is before it"
                yield Effect(Harm.REORDERED, f"{text} in {topic!r}.")
                return
            latest[writer] = content


def _repeated(
    topic: str, contents: TopicContents, before: TopicContents | None
) -> Iterator[Effect]:
    usual = Counter((each.key, each.value) for each in before.committed) if before else Counter()
    offsets = defaultdict(list)
    for each in contents.committed:
        offsets[each.key, each.value].append(each.offset)
    repeated = [(k, at) for k, at in offsets.items() if len(at) > max(usual[k], 1)]
    if repeated:
        content, at = repeated[0]
        times = "twice" if len(at) == 2 else f"{len(at)} times"
        places = f"{listed(at[:-1])} and {at[-1]}"
        text = f"{_record(content)} was written {times} to {topic!r}, at offsets {places}"
        yield Effect(Harm.WRITTEN_TWICE, text + _others(len(repeated)))


def _reads(topic: str, contents: TopicContents, trial: Trial) -> Iterator[Effect]:
    dirty = {(each.partition, each.offset): each for each in contents.uncommitted}
    seen: Counter[tuple[str, int, int, int]] = Counter()
    read_dirty = []
    for exchange in trial.journal:
        request = exchange.request
        for name, partition, first, last in request.read if exchange.errors is not None else ():
            if name == topic:
                seen[client_label(request.client_id), partition, first, last] += 1
                if request.reads_uncommitted and (partition, first) in dirty:
                    read_dirty.append((request.client_id, dirty[partition, first]))
    for client_id, record in read_dirty[:1]:
        text = f"{client_id!r} read {_record((record.key, record.value))} at offset {record.offset}"
        yield Effect(Harm.READ_UNCOMMITTED, f"{text} of {topic!r}, which was never committed.")
    for client, partition, first, last in [each for each in seen if seen[each] > 1][:1]:
        span = f"offset {first}" if first == last else f"offsets {first} to {last}"
        text = f"{client!r} was given {span} of partition {partition} of {topic!r} again."
        yield Effect(Harm.READ_TWICE, text)


def _refused_commits(trial: Trial) -> Iterator[Effect]:
    for each in trial.fired:
        refusing = (FaultKind.REBALANCE, FaultKind.ABORTED_TRANSACTION)
        if each.fault is not None and each.fault.kind in refusing and each.errors:
            yield Effect(Harm.COMMIT_REFUSED, f"The commit was refused with {listed(each.errors)}.")


def _record(content: Content) -> str:
    key, value = content
    return shown(value, _SHOWN_BYTES) + (f" (key {shown(key, _SHOWN_BYTES)})" if key else "")


def _others(count: int) -> str:
    return "." if count == 1 else f". The same goes for {counted(count - 1, 'more record')}."
