"""Which connections a node keeps: how many, from where, and for how long unused."""

import logging
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from tinybroker.config.acl_terms import Operation
from tinybroker.handlers.services import Services

if TYPE_CHECKING:
    from tinybroker.network.connection import Connection

_PROBATION_MS = 3000
_LONGEST_SWEEP_MS = 30_000
_SHORTEST_SWEEP_MS = 50


class Capacity(NamedTuple):
    """What the process's descriptors allow."""

    connections: int
    spare: int  # beyond those: this many for other nodes, and as many again on probation


class _Excess(NamedTuple):
    setting: str
    reason: str


class Admission:
    """Other nodes share the clients' listeners, and are known only once they have spoken.

    So a connection beyond a limit is kept on probation, until it shows who it is or time runs out.
    """

    def __init__(self, services: Services, capacity: Capacity) -> None:
        self.clients: dict[Connection, None] = {}
        self.nodes: dict[Connection, None] = {}
        self._on_probation: dict[Connection, int] = {}  # deadlines, the earliest first
        self._by_host: Counter[str] = Counter()
        self._services = services
        self._capacity = capacity
        self._probation_timed = False

    def start(self) -> None:
        self._services.tasks.every(self._sweep_interval_ms, self._close_idle)

    def everyone(self) -> "list[Connection]":
        return [*self.clients, *self.nodes, *self._on_probation]

    def arrive(self, connection: "Connection") -> None:
        if self._excess(connection.client_host) is None:
            self.clients[connection] = None
            self._by_host[connection.client_host] += 1
            return
        deadline_ms = self._services.ports.clock.monotonic_ms() + _PROBATION_MS
        self._on_probation[connection] = deadline_ms
        if len(self._on_probation) > self._capacity.spare:
            self.is_client(next(iter(self._on_probation)))
        self._time_probation()

    def may_be_node(self, connection: "Connection") -> bool:
        """Whether to believe one that says so. With security off, only its listener tells."""
        session, config = connection.session, self._services.config()
        if session is not None and session.access is not None:
            return session.access.is_granted(Operation.CLUSTER_ACTION)
        for_nodes = (config.inter_broker_listener, *config.controller_listener_names)
        return connection.listener in for_nodes

    def is_client(self, connection: "Connection") -> None:
        """It has not shown itself to be a node's, so it stays only if it is within the limits."""
        if connection not in self._on_probation:
            return
        del self._on_probation[connection]
        excess = self._excess(connection.client_host)
        if excess is None:
            self.arrive(connection)
        else:
            connection.drop(*excess)

    def is_node(self, connection: "Connection") -> None:
        self.leave(connection)
        self.nodes[connection] = None
        if len(self.nodes) + len(self.clients) > sum(self._capacity):
            idlest = min(self.nodes, key=lambda each: each.active_s)
            idlest.drop("max.connections", "no descriptors are left, and it is the idlest node's")

    def leave(self, connection: "Connection") -> None:
        self._on_probation.pop(connection, None)
        self.nodes.pop(connection, None)
        if connection in self.clients:
            del self.clients[connection]
            self._by_host[connection.client_host] -= 1
            if not self._by_host[connection.client_host]:
                del self._by_host[connection.client_host]

    def _excess(self, host: str) -> _Excess | None:
        config, count = self._services.config(), len(self.clients)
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
            self._services.tasks.later(_PROBATION_MS / 4, self._end_probation)

    def _end_probation(self) -> None:
        self._probation_timed = False
        now_ms = self._services.ports.clock.monotonic_ms()
        for connection, deadline_ms in list(self._on_probation.items()):
            if deadline_ms <= now_ms:
                self.is_client(connection)
        self._time_probation()

    def _sweep_interval_ms(self) -> int:
        idle_ms = self._services.config().connections_max_idle_ms
        if idle_ms < 0:
            return _LONGEST_SWEEP_MS
        return max(_SHORTEST_SWEEP_MS, min(_LONGEST_SWEEP_MS, idle_ms // 4))

    def _close_idle(self) -> None:
        """Nodes' connections are spared: the end of one is taken as a sign that this node died."""
        idle_ms = self._services.config().connections_max_idle_ms
        if idle_ms < 0:
            return
        cutoff_s = self._services.ports.clock.precise_s() - idle_ms / 1000
        for connection in [c for c in self.clients if c.active_s <= cutoff_s and not c.busy]:
            connection.drop("connections.max.idle.ms", f"idle for {idle_ms} ms", logging.DEBUG)
