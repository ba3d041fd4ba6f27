"""Deals a run's faults as their moments come, and notes each request. It runs on the nodes' loop.

The cluster stays within its guarantee: one node is down at a time, it keeps its data, and it is
started again as soon as the others have taken over.
"""

import asyncio
import contextlib
from collections import Counter
from dataclasses import dataclass

from tinybroker import real_time
from tinybroker.errors import TinybrokerError
from tinybroker.local import node_commands, operations
from tinybroker.local.conditions import FaultRule
from tinybroker.local.control import NodeDownError
from tinybroker.local.local_node import LocalNode
from tinybroker.local.requests.script import Sighting
from tinybroker.local.supervisor import Supervisor, on_each
from tinybroker.testing.explore import faults
from tinybroker.testing.explore.faults import FaultKind, FaultPlan, PlannedFault
from tinybroker.testing.explore.moments import Moment, client_label, subject_label
from tinybroker_protocol.errors import KafkaError

SLOW_MS = 1000
_REFUSAL_MS = 100  # so that a client that sends ahead has always done so
_APPEND_S = 0.1  # a write that waits for the followers is in the leader's log by then
_ANSWER_S = 5.0
_DELIVERY_S = 0.2  # for the client to read an acknowledgement, before its connection is reset
_FAIL_OVER_S, _HEAL_S = 10.0, 30.0
_POLL_S = 0.01
_MAX_EXCHANGES, _MAX_KEPT_CHARACTERS = 10_000, 32 << 20


@dataclass
class Exchange:
    """A request, and what became of it."""

    request: Sighting
    moments: list[Moment]  # one for each of its subjects
    faults_before: int
    fault: PlannedFault | None = None
    errors: list[str] | None = None  # None unless its response was sent


class FaultScript:
    """A `Script`. Other threads may read its attributes."""

    def __init__(self, supervisor: Supervisor, plan: FaultPlan) -> None:
        self.apis: tuple[str, ...] = faults.APIS
        self.journal: dict[str, Exchange] = {}
        self.fired: list[Exchange] = []
        self.fired_at: float | None = None
        self.trouble: str | None = None  # why the cluster has not healed
        self._supervisor = supervisor
        self._waiting = list(plan)
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._kept_characters = 0
        self._served = asyncio.Event()
        self._recovery: asyncio.Task[None] | None = None

    @property
    def healing(self) -> bool:
        return self._recovery is not None and not self._recovery.done()

    async def install(self) -> None:
        self._supervisor.history.script = self
        await self._supervisor.send_conditions()

    async def withdraw(self) -> None:
        self.apis = ()
        self._waiting.clear()
        self._supervisor.history.script = None

    async def reached(self, key: str, sighting: Sighting) -> FaultRule | None:
        exchange = self._note(key, sighting)
        for fault in self._waiting:
            if fault.moment in exchange.moments and faults.suits(fault.kind, sighting):
                self._waiting.remove(fault)
                self.journal[key] = exchange
                while self._recovery is not None and self.healing:
                    await asyncio.wait([self._recovery])
                # This node has lost the role or the member, so the moment is not what it was.
                with contextlib.suppress(KafkaError, NodeDownError):
                    return await self._deal(fault, exchange) if self.apis else None
                return None
        return None

    async def served(self, key: str, errors: list[str]) -> None:
        exchange = self.journal.get(key)
        if exchange is None:
            return
        kind = exchange.fault and exchange.fault.kind
        if kind is FaultKind.LEADER_DIES_AFTER:
            await asyncio.wait([self._kill(self._node(exchange))])
        elif kind is not FaultKind.LOST_RESPONSE:
            exchange.errors = errors
        if kind is FaultKind.LEADER_DIES_BEFORE:
            self._served.set()

    def _note(self, key: str, sighting: Sighting) -> Exchange:
        moments = []
        for subject in dict.fromkeys(map(subject_label, sighting.subjects)):
            series = client_label(sighting.client_id), sighting.api, subject
            if series in self._counts or len(self._counts) < _MAX_EXCHANGES:
                self._counts[series] += 1
                moments.append(Moment(*series, self._counts[series]))
        self._kept_characters += sum(len(batch) for _, _, batch in sighting.written)
        if self._kept_characters > _MAX_KEPT_CHARACTERS:
            sighting = sighting._replace(written=())
        exchange = Exchange(sighting, moments, len(self.fired))
        if len(self.journal) < _MAX_EXCHANGES:
            self.journal[key] = exchange
        return exchange

    async def _deal(self, fault: PlannedFault, exchange: Exchange) -> FaultRule | None:
        request, node, kind = exchange.request, self._node(exchange), fault.kind
        if kind is FaultKind.REBALANCE:
            await node.call(node_commands.expel, request.subjects[0], request.member_id)
        elif kind is FaultKind.REJOIN:
            await node.call(node_commands.rebalance, request.subjects[0])
        elif kind is FaultKind.ABORTED_TRANSACTION:
            await node.call(node_commands.restart_producer, request.subjects[0])
        exchange.fault = fault
        self.fired.append(exchange)
        self.fired_at = real_time.monotonic()
        self._supervisor.history.timeline.append(f"the fault {fault} fired")
        if kind is FaultKind.COORDINATOR_MOVES:
            await asyncio.wait([self._kill(node)])
        elif kind is FaultKind.LEADER_DIES_BEFORE:
            stalled = asyncio.Event()
            recovery = self._kill(node, stalled, acknowledges=request.acks != -1)
            recovery.add_done_callback(lambda _: stalled.set())
            await stalled.wait()
        return _rule(kind, request.api)

    def _node(self, exchange: Exchange) -> LocalNode:
        return next(each for each in self._supervisor.nodes if each.id == exchange.request.node_id)

    def _kill(
        self, node: LocalNode, stalled: asyncio.Event | None = None, *, acknowledges: bool = False
    ) -> "asyncio.Task[None]":
        """In a task of its own, since the caller's may be the node's, and die with it.

        With `stalled`, it first keeps the next write from the followers, and then sets that.
        """

        async def kill() -> None:
            if self._supervisor.closed:
                return
            if stalled is not None:
                self._served.clear()
                node.stalled = True
                await self._supervisor.send_conditions()
                stalled.set()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_ANSWER_S if acknowledges else _APPEND_S):
                        await self._served.wait()
                    await asyncio.sleep(_DELIVERY_S)
            await self._supervisor.kill(node)
            others = self._supervisor.connected
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FAIL_OVER_S):
                    await on_each(others, node_commands.await_fenced, node.id)
            await self._supervisor.start([node])
            async with asyncio.timeout(_HEAL_S):
                while await operations.problems(self._supervisor):
                    await asyncio.sleep(_POLL_S)

        self._recovery = self._supervisor.begin(kill(), f"heal after the death of node {node.id}")
        self._recovery.add_done_callback(self._on_recovery)
        return self._recovery

    def _on_recovery(self, recovery: "asyncio.Task[None]") -> None:
        if not recovery.cancelled() and (error := recovery.exception()) is not None:
            self.trouble = str(error) if isinstance(error, TinybrokerError) else repr(error)


def _rule(kind: FaultKind, api: str) -> FaultRule | None:
    """What is left to the node."""
    hang_up = FaultRule(-1, api, None, None)
    return {
        FaultKind.LOST_RESPONSE: hang_up,
        FaultKind.LEADER_DIES_AFTER: hang_up,
        FaultKind.DROPPED_CONNECTION: hang_up._replace(applied=False),
        FaultKind.COORDINATOR_MOVES: hang_up._replace(applied=False),
        FaultKind.SLOW_ANSWER: hang_up._replace(delay_ms=SLOW_MS),
        FaultKind.RETRIABLE_ERROR: hang_up._replace(
            error_code=faults.retriable_error(api), delay_ms=_REFUSAL_MS
        ),
    }.get(kind)
