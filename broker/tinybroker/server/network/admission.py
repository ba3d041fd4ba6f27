"""Which connections a node keeps: how many, from where, and for how long unused."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from tinybroker.config.acl_terms import AclOperation
from tinybroker.config.broker import BrokerConfig
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.server.network.fair_scheduler import TurnTaker
from tinybroker.server.network.request_context import Peer

_PROBATION_MS = 3000
_LONGEST_SWEEP_MS = 30_000
_SHORTEST_SWEEP_MS = 50


class Capacity(NamedTuple):
    """What the process's descriptors allow."""

    connections: int
    spare: int  # beyond those: this many for other nodes, and as many again on probation


class Admitted(Peer, Protocol):
    """A connection, as admission sees it."""

    turns: TurnTaker

    @property
    def busy(self) -> bool: ...

    def drop(self, limit: str, reason: str, level: int = ...) -> None: ...

    def abort(self) -> None: ...


class _Excess(NamedTuple):
    setting: str
    reason: str


class Admission:
    """The open connections of a node, kept within its limits.

    Other nodes share the clients' listeners, and are known only once they have spoken.
    So a connection beyond a limit is kept on probation, until it shows who it is or time runs out.
    """

    def __init__(
        self, clock: Clock, tasks: Tasks, config: Callable[[], BrokerConfig], capacity: Capacity
    ) -> None:
        self.clients: dict[Admitted, None] = {}
        self.nodes: dict[Admitted, None] = {}
        self._on_probation: dict[Admitted, int] = {}  # deadlines, the earliest first
        self._by_host: Counter[str] = Counter()
        self._clock = clock
        self._tasks = tasks
        self._config = config
        self._capacity = capacity
        self._probation_timed = self._closed = False

    def start(self) -> None:
        self._tasks.every(self._sweep_interval_ms, self._close_idle)

    def close(self) -> None:
        """End every connection, and each one that still arrives."""
        self._closed = True
        for connection in [*self.clients, *self.nodes, *self._on_probation]:
            connection.abort()

    def arrive(self, connection: Admitted) -> None:
        if self._closed:
            connection.abort()
            return
        if self._excess(connection.client_host) is None:
            self.clients[connection] = None
            self._by_host[connection.client_host] += 1
            return
        deadline_ms = self._clock.monotonic_ms() + _PROBATION_MS
        self._on_probation[connection] = deadline_ms
        if len(self._on_probation) > self._capacity.spare:
            self._keep_as_client(next(iter(self._on_probation)))
        self._time_probation()

    def identify(self, connection: Admitted, *, claims_to_be_node: bool) -> None:
        """Its first request has arrived, which decides whose limits it counts against."""
        connection.is_node = claims_to_be_node and self._may_be_node(connection)
        (self._keep_as_node if connection.is_node else self._keep_as_client)(connection)

    def leave(self, connection: Admitted) -> None:
        self._on_probation.pop(connection, None)
        self.nodes.pop(connection, None)
        if connection in self.clients:
            del self.clients[connection]
            self._by_host[connection.client_host] -= 1
            if not self._by_host[connection.client_host]:
                del self._by_host[connection.client_host]

    def _may_be_node(self, connection: Admitted) -> bool:
        """Whether to believe one that says so. With security off, only its listener tells."""
        session, config = connection.session, self._config()
        if session is not None and session.access is not None:
            return session.access.is_granted(AclOperation.CLUSTER_ACTION)
        for_nodes = (config.inter_broker_listener, *config.controller_listener_names)
        return connection.listener in for_nodes

    def _keep_as_client(self, connection: Admitted) -> None:
        """It has not shown itself to be a node's, so it stays only if it is within the limits."""
        if connection not in self._on_probation:
            return
        del self._on_probation[connection]
        excess = self._excess(connection.client_host)
        if excess is None:
            self.arrive(connection)
        else:
            connection.drop(*excess)

    def _keep_as_node(self, connection: Admitted) -> None:
        self.leave(connection)
        self.nodes[connection] = None
        if len(self.nodes) + len(self.clients) > sum(self._capacity):
            idlest = min(self.nodes, key=lambda each: each.turns.active_s)
            idlest.drop("max.connections", "no descriptors are left, and it is the idlest node's")

    def _excess(self, host: str) -> _Excess | None:
        config, count = self._config(), len(self.clients)
        if count >= config.max_connections:
            return _Excess("max.connections", f"clients have {count} connections already")
        if count + len(self.nodes) >= self._capacity.connections:
            reason = f"the limit on open files (ulimit -n) leaves clients {count} connections"
            return _Excess("max.connections", reason)
        if self._by_host[host] >= config.max_connections_per_ip:
            reason = f"that address has {self._by_host[host]} connections already"
            return _Excess("max.connections.per.ip", reason)
        return None

    def _time_probation(self) -> None:
        if self._on_probation and not self._probation_timed:
            self._probation_timed = True
            self._tasks.later(_PROBATION_MS / 4, self._end_probation)

    def _end_probation(self) -> None:
        self._probation_timed = False
        now_ms = self._clock.monotonic_ms()
        for connection, deadline_ms in list(self._on_probation.items()):
            if deadline_ms <= now_ms:
                self._keep_as_client(connection)
        self._time_probation()

    def _sweep_interval_ms(self) -> int:
        idle_ms = self._config().connections_max_idle_ms
        if idle_ms < 0:
            return _LONGEST_SWEEP_MS
        return max(_SHORTEST_SWEEP_MS, min(_LONGEST_SWEEP_MS, idle_ms // 4))

    def _close_idle(self) -> None:
        """Nodes' connections are spared: the end of one is taken as a sign that this node died."""
        idle_ms = self._config().connections_max_idle_ms
        if idle_ms < 0:
            return
        cutoff_s = self._clock.precise_s() - idle_ms / 1000
        for connection in [c for c in self.clients if c.turns.active_s <= cutoff_s and not c.busy]:
            connection.drop("connections.max.idle.ms", f"idle for {idle_ms} ms", logging.DEBUG)
