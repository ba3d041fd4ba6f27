"""What changed between two samples of the cluster, in plain words."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tinybroker import real_time
from tinybroker.client.groups import REBALANCING
from tinybroker.console.words import counted, nodes
from tinybroker_protocol.messages.node_report_response import (
    GroupReport,
    NodeReportResponse,
    PartitionReport,
    TruncationReport,
)

PartitionStates = dict[tuple[str, int], PartitionReport]

MAX_EVENTS = 300
MAX_NAMED_PARTITIONS = 50_000  # by all events together; the oldest events make way
_MAX_GROUPS = 10_000
_MAX_GROUP_EVENTS = 20  # for one node in one sample
_HEARD = {
    "up": ("good", "Node {} answers again."),
    "down": ("bad", "Node {} is down: its port refuses connections."),
    "silent": ("bad", "Node {} has stopped answering. Its time-out will decide if it is dead."),
}


class TimelineEvent(NamedTuple):
    """It is about a group, some partitions, or else the cluster.

    The text of one about partitions has `{}` for them, since each reader may see others.
    """

    time_ms: int
    kind: str
    tone: str  # good, bad, warn or plain
    text: str
    partitions: Collection[tuple[str, int]] = ()
    group: str | None = None


class Timeline:
    """The first sight of anything is no event."""

    def __init__(self) -> None:
        self.since_ms = real_time.wall_ms()
        self.events: deque[TimelineEvent] = deque(maxlen=MAX_EVENTS)
        self._hearing: Mapping[int, str] = {}
        self._controller: int | None = None
        self._fenced: dict[int, bool] = {}
        self._truncations: dict[int, set[tuple[str, int, int]]] = {}
        self._groups: dict[str, GroupReport] = {}
        self._reported: set[int] = set()

    @contextlib.contextmanager
    def noting(self, text: str) -> Iterator[None]:
        """What a user does, which has to stand before what follows from it."""
        event = TimelineEvent(real_time.wall_ms(), "Fault", "plain", text)
        self.events.append(event)
        try:
            yield
        except BaseException:
            self._add("Fault", "warn", "That did not work.")
            raise

    def see_nodes(self, hearing: Mapping[int, str]) -> None:
        for node, now in hearing.items():
            if self._hearing.get(node, now) != now:
                tone, text = _HEARD[now]
                self._add("Node", tone, text.format(node))
        self._hearing = hearing

    def see_quorum(self, report: NodeReportResponse) -> None:
        before, self._controller = self._controller, report.controller_id
        if before is not None and before != report.controller_id:
            if report.controller_id < 0:
                text = "There is no controller. No leader can change until the voters elect one."
            else:
                text = f"The voters elected node {report.controller_id} as the controller."
            self._add("Election", "bad" if report.controller_id < 0 else "good", text)
        fenced = {each.node_id: each.fenced for each in report.members if each.broker}
        for node, now in fenced.items():
            if self._fenced.get(node, now) == now:
                continue
            if now:
                text = f"The controller fenced node {node}: it may not lead, or count as in sync."
                self._add("Node", "warn", text)
            else:
                self._add("Node", "good", f"The controller took node {node} back.")
        self._fenced = fenced

    def see_partitions(self, before: PartitionStates, after: PartitionStates) -> None:
        alike: dict[tuple[str, str, str], dict[tuple[str, int], None]] = defaultdict(dict)
        for key, new in after.items():
            if (old := before.get(key)) is not None and old.leader_epoch <= new.leader_epoch:
                for change in _changes(old, new):
                    alike[change][key] = None
        for change, partitions in sorted(alike.items(), key=lambda each: each[0][0] != "Election"):
            self._add(*change, partitions)
        while sum(len(each.partitions) for each in list(self.events)[:-1]) > MAX_NAMED_PARTITIONS:
            self.events.popleft()

    def see_report(self, report: NodeReportResponse) -> None:
        node = report.node_id
        seen = self._truncations.get(node, set())
        self._truncations[node] = {(c.topic, c.index, c.time_ms) for c in report.truncations}
        for cut in report.truncations:
            if (cut.topic, cut.index, cut.time_ms) not in seen and cut.time_ms >= self.since_ms:
                tone = "bad" if cut.committed else "warn"
                self._add("Truncation", tone, _truncation(node, cut), [(cut.topic, cut.index)])
        told = 0
        for group in report.groups:
            before = self._groups.pop(group.group_id, None)
            self._groups[group.group_id] = group
            text = _rebalance(before, group) if node in self._reported else None
            if text and (told := told + 1) <= _MAX_GROUP_EVENTS:
                self._add("Rebalance", "plain", text, group=group.group_id)
        while len(self._groups) > _MAX_GROUPS:
            del self._groups[next(iter(self._groups))]
        self._reported.add(node)

    def _add(
        self,
        kind: str,
        tone: str,
        text: str,
        partitions: Collection[tuple[str, int]] = (),
        group: str | None = None,
    ) -> None:
        self.events.append(TimelineEvent(real_time.wall_ms(), kind, tone, text, partitions, group))


def _changes(old: PartitionReport, new: PartitionReport) -> Iterator[tuple[str, str, str]]:
    if new.leader != old.leader:
        yield "Election", "bad" if new.leader < 0 else "good", _election(old, new)
    if new.leader < 0:
        return
    if left := sorted(set(old.isr) - set(new.isr)):
        effect = f"Writes now wait only for {nodes(new.isr)}."
        if len(new.isr) < new.min_isr:
            effect = f"Fewer than {new.min_isr} are in sync, so writes with acks=all are refused."
        tone = "bad" if len(new.isr) < new.min_isr else "warn"
        yield "ISR", tone, f"{nodes(left).capitalize()} left the in-sync replicas of {{}}. {effect}"
    if joined := sorted(set(new.isr) - set(old.isr) - {new.leader}):
        text = f"{nodes(joined).capitalize()} caught up, and joined the in-sync replicas of {{}}."
        yield "ISR", "good", text


def _election(old: PartitionReport, new: PartitionReport) -> str:
    if new.leader < 0:
        return "No node can lead {}: none that is up is known to hold every committed record."
    if old.leader < 0:
        return f"Node {new.leader} now leads {{}}, which had no leader."
    if old.leader in new.isr:
        why = ", as its preferred leader" if new.leader == new.replicas[0] else ""
        return f"Node {old.leader} handed {{}} over to node {new.leader}{why}."
    text = f"Node {new.leader} took over from node {old.leader} as the leader of {{}}."
    if new.leader in old.isr:
        return f"{text} It was in sync, so it holds every committed record."
    return text


def _truncation(node: int, cut: TruncationReport) -> str:
    gone = counted(cut.from_offset - cut.to_offset, "record")
    loss = "None was committed, so no write with acks=all is lost."
    if cut.committed:
        loss = f"Of those, {cut.committed:,} had been committed, and are lost."
    return (
        f"Node {node} cut {gone} off its copy of {{}}, from offset {cut.to_offset:,} on, since "
        f"the new leader never had them. {loss}"
    )


def _rebalance(old: GroupReport | None, new: GroupReport) -> str | None:
    was = (old.state, old.epoch, old.members) if old else ("Empty", new.epoch, 0)
    name = f"Group {new.group_id[:200]}"
    if new.state in REBALANCING:
        return None if was[0] in REBALANCING else f"{name} began to rebalance."
    if not new.members:
        return f"{name} lost its last member." if was[2] else None
    if was != (new.state, new.epoch, new.members):
        return f"{name} rebalanced. Its partitions are now with {counted(new.members, 'member')}."
    return None
