"""The state of a cluster, for the report of a test that failed."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from tinybroker import real_time
from tinybroker.client import groups, lag, topics
from tinybroker.client.reader import Record, last_records
from tinybroker.coordinators.schemas.state import TOPIC as REGISTRY_TOPIC
from tinybroker.errors import BrokerError, CrashError, TinybrokerError
from tinybroker.local.diagnosis import ClientActivity
from tinybroker.local.terminal import printable
from tinybroker.schemas.framing import Part, unframe
from tinybroker.schemas.values import json_line
from tinybroker.testing import backlog, causes
from tinybroker.testing.backlog import counted, listed
from tinybroker.testing.cluster import Cluster
from tinybroker.testing.running import BLOCKED_LOOP

_MAX_LINES = 20
_PART_TIMEOUT, _HURRIED_PART_TIMEOUT = 1.0, 0.05
_LAST_RECORDS = 3
_SEARCHED_PARTITIONS = 64
_SHOWN_BYTES, _SHOWN_HEADER_BYTES = 160, 60
# Every healthy client meets these as it starts.
_ROUTINE = {
    ("ApiVersions", "UNSUPPORTED_VERSION"),
    ("JoinGroup", "MEMBER_ID_REQUIRED"),
    ("SchemaRegistry", "COMPATIBILITY_NOT_CONFIGURED"),
    ("SchemaRegistry", "NOT_FOUND"),  # a serializer asks for a topic's associations
}


class FailureReport:
    """It says what it can of a cluster in any state, and gives up on a part after a second."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._session = cluster._running.session
        self._supervisor = cluster._supervisor
        self._used_topics = set(self._session.used_topics)  # before the report uses them all

    def text(self, *, hurried: bool = False) -> str:
        """`hurried` is for a test that may well pass: it gives up on a part much sooner."""
        parts: dict[str, Callable[[], Iterable[str]]] = {
            "Likely causes": self._causes,
            "Nodes": lambda: (repr(node).strip("<>") for node in self._cluster.nodes),
            "Topics": self._topics,
            "Last records": self._records,
            "Groups": self._groups,
            "Errors returned": self._errors,
            "Faults": self._faults,
        }
        lines = []
        limit = _HURRIED_PART_TIMEOUT if hurried else _PART_TIMEOUT
        with self._session.within(limit):
            for heading, part in parts.items():
                if found := self._collect(part, limit):
                    lines += [f"{heading}:", *(f"  {line}" for line in found)]
        return "\n".join(lines)

    def _collect(self, part: Callable[[], Iterable[str]], seconds: float) -> list[str]:
        lines: list[str] = []
        deadline = real_time.monotonic() + seconds
        try:
            for line in part():
                if len(lines) == _MAX_LINES or (lines and real_time.monotonic() > deadline):
                    return [*lines, "and more"]
                lines.append(line)
        except CrashError as error:  # it is raised only once, and has yet to fail the test
            self._supervisor.history.unreported_crashes.append(str(error))
            lines.append("(not known: a node crashed)")
        except TinybrokerError as error:
            lines.append(f"(not known: {error})")
        except Exception as error:  # from a hook, it would end the whole run
            lines.append(f"(not known: {error!r})")
        return lines

    @cached_property
    def _known_groups(self) -> list[groups.GroupDescription]:
        listings = groups.list_groups(self._session)[: _MAX_LINES + 1]
        return [group for each in listings if (group := backlog.find_group(self._session, each.id))]

    @cached_property
    def _activity(self) -> ClientActivity:
        return self._cluster._running.client_activity()

    def _causes(self) -> Iterator[str]:
        activity = self._activity
        # Clients on a loop that stood still look unflushed, or slow to join, and are neither.
        starved = self._cluster._running.blocked_loop
        if starved:
            yield BLOCKED_LOOP
        names = [each.name for each in topics.list_topics(self._session) if not each.internal]
        yield from causes.of_clients(self._session, activity)
        if not starved:
            yield from causes.of_silent_producers(activity)
        yield from causes.of_topics(
            self._session, activity, list(dict.fromkeys([*names, *activity.absent]))
        )
        for group in [] if starved else self._known_groups:
            yield from causes.of_group(group)
            if group.type == groups.SHARE:
                yield from causes.of_share_group(self._session, activity, group.id)

    def _topics(self) -> Iterator[str]:
        for topic in topics.list_topics(self._session):
            if topic.internal:
                continue
            led = [each.partition for each in topic.partitions if each.leader is not None]
            try:
                starts = topics.offsets(self._session, topic.name, topics.EARLIEST, partitions=led)
                ends = topics.offsets(self._session, topic.name, committed=False, partitions=led)
            except BrokerError as error:
                yield f"{topic.name!r}: {error}"
                continue
            yield f"{topic.name!r}: " + listed(
                (_partition(each, starts, ends) for each in topic.partitions), "; "
            )

    def _records(self) -> Iterator[str]:
        """Of the topics that this test has used, since others may have filled a shared cluster."""
        used = self._used_topics | self._activity.topics.keys()
        for topic in topics.list_topics(self._session):
            if topic.internal or topic.name not in used:
                continue
            led = [each.partition for each in topic.partitions if each.leader is not None]
            ends = topics.offsets(self._session, topic.name, partitions=led)
            last = [
                last_records(self._session, topic.name, partition, _LAST_RECORDS)
                for partition in [each for each in led if ends[each]][:_SEARCHED_PARTITIONS]
            ]
            merged = list(heapq.merge(*last, key=lambda record: record.timestamp_ms))
            yield from map(self._record, merged[-_LAST_RECORDS:])

    def _record(self, record: Record) -> str:
        parts = []
        if record.key is not None:
            parts.append(f"key {self._content(record, 'key', _SHOWN_HEADER_BYTES)}")
        is_tombstone = record.value is None
        parts.append(
            "a tombstone" if is_tombstone else self._content(record, "value", _SHOWN_BYTES)
        )
        if record.headers:
            most = _SHOWN_HEADER_BYTES
            pairs = (f"{shown(k.encode(), most)}: {shown(v, most)}" for k, v in record.headers)
            parts.append(f"headers {{{listed(pairs)}}}")
        place = f"{record.topic!r} partition {record.partition} offset {record.offset}"
        return f"{place}: {', '.join(parts)}"

    def _content(self, record: Record, part: Part, most: int) -> str:
        """Decoded, if it names a schema. A key that only seems to is most likely a number."""
        content = getattr(record, part)
        framed = unframe(content, record.headers, part)
        if framed is None or not self._has_registry:
            return shown(content, most)
        try:
            value = self._cluster._running.registry.decoder.decode(content, record.headers, part)
            text = json_line(value)
        except TinybrokerError as error:
            why = "" if part == "key" else f" (cannot be decoded: {printable(str(error))})"
            return shown(content, most) + why
        return f"{printable(text[:most])}{'...' * (len(text) > most)} (schema {framed[0]})"

    @cached_property
    def _has_registry(self) -> bool:
        return any(each.name == REGISTRY_TOPIC.name for each in topics.list_topics(self._session))

    def _groups(self) -> Iterator[str]:
        for group in self._known_groups:
            places = [each for each in lag.backlogs(self._session, group) if each.exists]
            lags = lag.count_lags(self._session, places)
            behind = [place for place, each in zip(places, lags, strict=True) if each.records != 0]
            members = counted(len(group.members), "member")
            progress = f"lag {lag.total(lags)}" if places else "no offsets"
            kind = " (share)" if group.type == groups.SHARE else ""
            line = f"{group.id!r}{kind}: {group.state}, {members}, {progress}"
            yield f"{line}: {listed(behind, '; ')}" if behind else line

    def _errors(self) -> Iterator[str]:
        for (client_id, api, error), count in self._activity.errors.most_common():
            if (api, error) not in _ROUTINE:
                yield f"{error} to {api} from {client_id!r}, {counted(count, 'time')}"

    def _faults(self) -> Iterator[str]:
        half = _MAX_LINES // 2
        yield from list(self._supervisor.history.timeline)[-half:]
        for fault in self._supervisor.history.faults[-half:]:
            fired = f"fired {counted(fault.hits, 'time')}" if fault.hits else "never fired"
            yield f"{fault}: {fired}"


def _partition(
    state: topics.PartitionDescription, starts: dict[int, int], ends: dict[int, int]
) -> str:
    index = state.partition
    if index not in ends:
        return f"partition {index} has no leader"
    start = f"starts at {starts[index]} and " if starts[index] else ""
    lagging = sorted(set(state.replicas) - set(state.isr))
    aside = f" (out of sync: node {listed(lagging)})" if lagging else ""
    return f"partition {index} {start}ends at {ends[index]}{aside}"


def shown(content: bytes | None, most: int) -> str:
    """Its start, as Python spells text or bytes: on one line, and without control codes."""
    if content is None:
        return "None"
    try:
        start: str | bytes = content.decode()
    except UnicodeDecodeError:
        start = content
    return repr(start[:most]) + (f"... ({len(content)} bytes)" if len(start) > most else "")
