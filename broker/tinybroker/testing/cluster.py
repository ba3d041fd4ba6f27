"""`Cluster`: real nodes inside a test, and the controls that make them fail on cue."""

import asyncio
import itertools
import time
from datetime import timedelta

from tinybroker.client import topics
from tinybroker.client.errors import ArgumentError, BrokerError, check
from tinybroker.errors import StartupError
from tinybroker.testing import chores, names
from tinybroker.testing.base import MAX_NODES
from tinybroker.testing.conditions import Rule, Skip
from tinybroker.testing.faults import Fault, Request
from tinybroker.testing.looking import Looking
from tinybroker.testing.member import Member
from tinybroker.testing.node import Node
from tinybroker_protocol.errors import ErrorCode, KafkaError

_MAX_SKIPS = 1000
_MAX_FAULTS = 10_000
_MAX_DELAY_SECONDS = 86_400
_ELECTION_POLL = 0.005
_rule_ids = itertools.count()


class Cluster(Looking):
    """A real cluster on free loopback ports. Use it in `with`, or call `start` and `close`.

    Its nodes share one background thread, or with `processes=True` are child processes. Its data
    is thrown away on close, unless it is in `data_dir`. `broker_config` takes Kafka's settings.
    """

    # Nodes

    def leader(self, topic: str, partition: int = 0) -> Node:
        """A partition's leader. If that is down, paused or isolated, waits for the next."""
        topics.check_range("partition", partition, 0)

        def attempt() -> Node:
            self._session.forget()
            address = self._session.leader(topic, partition)
            return self._in_reach(next(n for n in self.nodes if n.address == str(address)))

        return self._session.retry(
            f"find the leader of partition {partition} of {topic!r}", attempt
        )

    def coordinator(self, group: str) -> Node:
        """A group's coordinator. If that is down, paused or isolated, waits for the next."""
        return self._session.retry(
            f"find the coordinator of group {group!r}",
            lambda: self._in_reach(self.node(self._session.coordinator(group)[0])),
        )

    def controller(self) -> Node:
        """The active controller. If that is down, paused or isolated, waits for the next."""

        async def find() -> list[Member]:
            members = self._connected()
            active = await self._supervisor.on_each(members, chores.is_controller)
            return list(itertools.compress(members, active))

        def look() -> tuple[bool, list[Member], str]:
            found = self._supervisor.run(find())
            return len(found) == 1, found, "none was elected"

        return self._node_of(self._wait("a controller", look, self._session.timeout)[0])

    def add_node(self) -> Node:
        """Start one more node, and return it when it has joined."""
        if len(self.nodes) >= MAX_NODES:
            raise ArgumentError(f"a Cluster has at most {MAX_NODES} nodes")
        (member,) = self._supervisor.run(self._supervisor.add(1), "add a node")
        self._note(f"node {member.id} was added")
        return self._node_of(member)

    def isolate(self, node: Node | int) -> None:
        """Cut a node off from the other nodes. Its clients stay connected."""
        self._own(node)._set("isolated", isolated=True)

    def reconnect(self, node: Node | int) -> None:
        self._own(node)._set("reconnected", isolated=False)

    def rebalance(self, group: str) -> None:
        """Make a group's members join again, as when one of them comes or goes."""
        what = f"rebalance group {group!r}"

        def attempt() -> None:
            member = self.coordinator(group)._member
            try:
                self._supervisor.run(member.call(chores.rebalance, group), what)
            except KafkaError as error:
                check(error.code, what, error.message)

        self._session.retry(what, attempt)
        self._note(f"group {group!r} was made to rebalance")

    def heal(self) -> None:
        """Undo every fault, and start the nodes that are down. Replicas then catch up."""
        self._supervisor.run(self._heal(), "heal the cluster")
        self._note("the cluster was healed")

    # Requests

    def fail(
        self,
        api: str,
        *,
        error: str,
        topic: str | None = None,
        client_id: str | None = None,
        times: int | None = 1,
    ) -> Fault:
        """Answer the next matching requests with an error, unapplied. `times=None` is all."""
        rule = Rule(next(_rule_ids), api, topic, client_id, error_code=names.error_code(error))
        return self._inject(rule, times)

    def delay(
        self,
        api: str,
        *,
        seconds: float,
        topic: str | None = None,
        client_id: str | None = None,
        times: int | None = 1,
    ) -> Fault:
        """Hold the next matching requests, and those behind them, before they are applied."""
        if not isinstance(seconds, int | float) or not 0 <= seconds <= _MAX_DELAY_SECONDS:
            raise ArgumentError(f"seconds must be from 0 to {_MAX_DELAY_SECONDS}, not {seconds!r}")
        rule = Rule(next(_rule_ids), api, topic, client_id, delay_ms=seconds * 1000)
        return self._inject(rule, times)

    def drop_response(
        self,
        api: str,
        *,
        topic: str | None = None,
        client_id: str | None = None,
        times: int | None = 1,
    ) -> Fault:
        """Apply the next matching requests, and close their connections instead of answering."""
        return self._inject(Rule(next(_rule_ids), api, topic, client_id), times)

    def requests(
        self, api: str | None = None, *, topic: str | None = None, client_id: str | None = None
    ) -> list[Request]:
        """What clients have asked since the last reset, oldest first; at most the last 10,000."""
        if api is not None:
            names.check_api(api, topic)

        async def collect() -> list[Request]:
            await self._supervisor.push()  # a node's answer follows all that it has reported
            return self._supervisor.observer.requests

        return [
            each
            for each in self._supervisor.run(collect())
            if api in (None, each.api)
            and client_id in (None, each.client_id)
            and topic in (None, *each.topics)
        ]

    # Time and data

    def advance_clock(self, by: timedelta | float) -> None:
        """Age all that is stored now, and return once what that expires or compacts is gone.

        A number is seconds. Later records are new, and heartbeats and elections do not notice.
        """
        seconds = by.total_seconds() if isinstance(by, timedelta) else by
        if (
            not isinstance(seconds, int | float)
            or not 0 <= seconds <= timedelta.max.total_seconds()
        ):
            raise ArgumentError(f"the clock moves forwards, by a timedelta or seconds, not {by!r}")
        self._supervisor.run(self._advance(round(seconds * 1000)), "advance the clock")
        self._note(f"the clock was advanced by {timedelta(seconds=round(seconds))}")

    def compact(self, topic: str) -> None:
        """Roll a compacted topic's segments and compact them now, however little is dirty."""
        topics.describe_topic(self._session, topic)

        async def compact() -> None:
            supervisor = self._supervisor
            if not all(await supervisor.on_each(self._connected(), chores.is_compacted, topic)):
                raise ArgumentError(f"topic {topic!r} does not have cleanup.policy=compact")
            await supervisor.on_each(self._responsive(), chores.compact, topic)

        self._supervisor.run(compact(), f"compact {topic!r}")

    def reset(self) -> None:
        """Heal the cluster and empty it. Its ports stay, so clients can carry on."""
        self._supervisor.run(self._reset(), "reset the cluster")
        self._session.forget()

    async def _heal(self) -> None:
        supervisor = self._supervisor
        for fault in supervisor.observer.faults:
            fault._removed = True
        for member in supervisor.members:
            member.paused = member.isolated = member.stalled = member.disk_full = False
        await supervisor.start([m for m in supervisor.members if not (m.running or m.removed)])
        if not supervisor.quorum_in_reach():
            raise StartupError(
                "most voters were wiped, so the cluster is lost: wipe all nodes to start anew"
            )

    async def _advance(self, by_ms: int) -> None:
        supervisor, skips = self._supervisor, self._supervisor.skips
        await supervisor.on_each([m for m in supervisor.members if m.ready], chores.roll_segments)
        now_ms = time.time_ns() // 1_000_000
        skips.append(Skip(now_ms, by_ms))
        if len(skips) > _MAX_SKIPS:  # what was written between the oldest two ages a little more
            skips[:2] = [Skip(skips[1].at_ms, skips[0].by_ms + skips[1].by_ms)]
        while time.time_ns() // 1_000_000 == now_ms:  # what is written from here on is new
            await asyncio.sleep(0.001)
        await supervisor.push()
        await supervisor.on_each(self._responsive(), chores.catch_up)

    async def _reset(self) -> None:
        supervisor = self._supervisor
        supervisor.skips.clear()
        await self._heal()
        while not any(await supervisor.on_each(self._connected(), chores.reset_metadata)):
            await asyncio.sleep(_ELECTION_POLL)
        await supervisor.share_metadata([])
        while not all(await supervisor.on_each(self._connected(), chores.reset_coordinators)):
            await asyncio.sleep(_ELECTION_POLL)
        supervisor.observer.clear()

    def _inject(self, rule: Rule, times: int | None) -> Fault:
        names.check_api(rule.api, rule.topic)
        if times is not None:
            topics.check_range("times", times, 1)
        supervisor = self._supervisor

        def withdraw() -> None:
            if not supervisor.closed:
                supervisor.run(supervisor.push())

        async def inject() -> None:
            faults = supervisor.observer.faults
            if len(faults) >= _MAX_FAULTS:
                faults[:] = [each for each in faults if each.active]
            faults.append(fault)
            await supervisor.push()

        fault = Fault(rule, times, withdraw)
        supervisor.run(inject())
        return fault

    def _own(self, node: Node | int) -> Node:
        if not isinstance(node, Node):
            return self.node(node)
        if node not in self.nodes:
            raise ArgumentError(f"{node!r} is not of this cluster, whose nodes are {self.nodes}")
        return node

    def _in_reach(self, node: Node) -> Node:
        if not node._member.connected:
            raise BrokerError(ErrorCode.LEADER_NOT_AVAILABLE, f"it is still {node!r}")
        return node

    def _responsive(self) -> list[Member]:
        return [member for member in self._supervisor.members if member.responsive]

    def _connected(self) -> list[Member]:
        return [member for member in self._responsive() if member.connected]

    def _note(self, event: str) -> None:
        self._supervisor.observer.events.append(event)
        self._session.forget()
