"""A cluster's side of the story, for the report of a test that failed."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from tinybroker.client import groups, topics
from tinybroker.client.errors import BrokerError
from tinybroker.errors import TinybrokerError
from tinybroker.testing import causes, survey
from tinybroker.testing.cluster import Cluster
from tinybroker.testing.survey import counted, listed

_MAX_LINES = 20
_PATIENCE = 1.0
# Every healthy client meets these as it starts.
_ROUTINE = {("ApiVersions", "UNSUPPORTED_VERSION"), ("JoinGroup", "MEMBER_ID_REQUIRED")}


class Report:
    """It says what it can of a cluster in any state, and gives up on a part after a second."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._session = cluster._session
        self._observer = cluster._supervisor.observer

    def text(self) -> str:
        parts: dict[str, Callable[[], Iterable[str]]] = {
            "Likely causes": self._causes,
            "Nodes": lambda: (repr(node).strip("<>") for node in self._cluster.nodes),
            "Topics": self._topics,
            "Groups": self._groups,
            "Errors returned": self._errors,
            "Faults": self._faults,
        }
        lines = []
        with self._session.within(_PATIENCE):
            for heading, part in parts.items():
                if found := _collect(part):
                    lines += [f"{heading}:", *(f"  {line}" for line in found)]
        return "\n".join(lines)

    @cached_property
    def _known_groups(self) -> list[groups.Group]:
        listings = groups.list_groups(self._session)[: _MAX_LINES + 1]
        return [group for each in listings if (group := survey.find_group(self._session, each.id))]

    def _causes(self) -> Iterator[str]:
        clues = self._cluster._clues()
        names = [each.name for each in topics.list_topics(self._session) if not each.internal]
        yield from causes.of_clients(self._session, clues)
        yield from causes.of_topics(
            self._session, clues, list(dict.fromkeys([*names, *clues.absent]))
        )
        for group in self._known_groups:
            yield from causes.of_group(group)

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

    def _groups(self) -> Iterator[str]:
        for group in self._known_groups:
            places = survey.backlogs(self._session, group)
            behind = [each for each in places if each.position < each.end]
            lag = sum(each.end - each.position for each in behind)
            members = counted(len(group.members), "member")
            progress = f"lag {lag}" if places else "no offsets"
            line = f"{group.id!r}: {group.state}, {members}, {progress}"
            yield f"{line}: {listed(behind, '; ')}" if behind else line

    def _errors(self) -> Iterator[str]:
        for (client_id, api, error), count in self._cluster._clues().errors.most_common():
            if (api, error) not in _ROUTINE:
                yield f"{error} to {api} from {client_id!r}, {counted(count, 'time')}"

    def _faults(self) -> Iterator[str]:
        half = _MAX_LINES // 2
        yield from list(self._observer.events)[-half:]
        for fault in self._observer.faults[-half:]:
            fired = f"fired {counted(fault.hits, 'time')}" if fault.hits else "never fired"
            yield f"{fault}: {fired}"


def _partition(state: topics.Partition, starts: dict[int, int], ends: dict[int, int]) -> str:
    index = state.partition
    if index not in ends:
        return f"partition {index} has no leader"
    start = f"starts at {starts[index]} and " if starts[index] else ""
    lagging = sorted(set(state.replicas) - set(state.isr))
    aside = f" (out of sync: node {listed(lagging)})" if lagging else ""
    return f"partition {index} {start}ends at {ends[index]}{aside}"


def _collect(part: Callable[[], Iterable[str]]) -> list[str]:
    lines: list[str] = []
    try:
        for line in part():
            if len(lines) == _MAX_LINES:
                return [*lines, "and more"]
            lines.append(line)
    except TinybrokerError as error:
        lines.append(f"(not known: {error})")
    return lines
