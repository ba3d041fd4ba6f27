"""How the active controller notices that a broker has failed."""

import logging
from collections.abc import Callable
from typing import Protocol

from tinybroker.controller.activation import Activation
from tinybroker.controller.brokers.registration import set_fenced
from tinybroker.controller.raft.election import Predecessor
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import BrokerRegistration
from tinybroker.ports.signal import Signal
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.rpc.channel import Dialer, Refused, Unreachable
from tinybroker_protocol.messages import NodeStateRequest

logger = logging.getLogger(__name__)

# A predecessor that is alive sends a heartbeat as soon as it learns who has taken over.
_PREDECESSOR_GRACE_MS = 100
_FIRST_PROBE_RETRY_MS = 2


class HeartbeatConnection(Protocol):
    """The connection that a heartbeat came in on. Its end is the first sign of a death."""

    closed: bool

    def on_close(self, callback: Callable[[], object]) -> None: ...


class _BrokerHeartbeatState:
    """One live broker, in one epoch."""

    __slots__ = ("connection", "epoch", "heard_ms", "probing")

    def __init__(self, epoch: int, heard_ms: int) -> None:
        self.epoch = epoch
        self.heard_ms = heard_ms
        self.connection: HeartbeatConnection | None = None
        self.probing = False

    @property
    def connected(self) -> bool:
        return self.connection is not None and not self.connection.closed


class BrokerHeartbeatManager:
    """Fences a broker at once when its port is closed, and otherwise after a silence.

    `now_ms` leaves out this process's own stalls, during which it could have heard nobody.
    """

    def __init__(self, activation: Activation, dialer: Dialer, now_ms: Callable[[], int]) -> None:
        self._activation = activation
        self._dialer = dialer
        self._now_ms = now_ms
        self._sessions: dict[int, _BrokerHeartbeatState] = {}
        self._changed = Signal(activation.clock)

    def start(self, predecessor: Predecessor | None) -> None:
        self._activation.subscribe(self._on_change)
        self._track()
        if predecessor is not None and predecessor.node_id in self._sessions:
            session = self._sessions[predecessor.node_id]
            earliest_ms = session.heard_ms - max(0, self._timeout_ms - _PREDECESSOR_GRACE_MS)
            session.heard_ms = max(predecessor.last_contact_ms, earliest_ms)
        # Without a predecessor the whole cluster may be starting. The nodes that are back then say
        # first what they have lost, so that an absent one which may hold more stays eligible.
        for node in self._sessions if predecessor is not None else ():
            self._suspect(node)
        self._activation.spawn(self._expire())

    def is_connected(self, node: int) -> bool:
        return node in self._sessions and self._sessions[node].connected

    def heard(self, broker: BrokerRegistration, connection: HeartbeatConnection | None) -> None:
        if broker.shutting_down or (connection is not None and connection.closed):
            return
        if broker.fenced:
            logger.info("Node %d is heard from again", broker.id)
            self._activation.write(set_fenced(self._activation.image, [broker.id], False))
        session = self._sessions.get(broker.id)
        if session is None:
            return
        session.heard_ms = self._now_ms()
        if connection is not None and connection is not session.connection:
            session.connection = connection
            connection.on_close(lambda: self._suspect(broker.id))

    @property
    def _timeout_ms(self) -> int:
        return self._activation.config.broker_session_timeout_ms

    def _on_change(self, delta: MetadataDelta) -> None:
        if delta.brokers:
            self._track()

    def _track(self) -> None:
        """This node's own broker has no session: it is alive if its controller is."""
        known, self._sessions = self._sessions, {}
        for broker in self._activation.image.live_brokers():
            if broker.id != self._activation.state.node_id:
                session = known.get(broker.id)
                if session is None or session.epoch != broker.epoch:
                    session = _BrokerHeartbeatState(broker.epoch, self._now_ms())
                self._sessions[broker.id] = session
        self._changed.notify()

    async def _expire(self) -> None:
        while True:
            since_ms = self._now_ms() - self._timeout_ms
            silent = [node for node, each in self._sessions.items() if each.heard_ms <= since_ms]
            for node in silent:
                logger.warning("Fencing node %d: it was silent for %d ms", node, self._timeout_ms)
            if silent:
                self._activation.write(set_fenced(self._activation.image, silent, True))
            if self._sessions:
                oldest_ms = min(session.heard_ms for session in self._sessions.values())
                await self._changed.wait(max(1, oldest_ms - since_ms))
            else:
                await self._changed.until(lambda: self._sessions)

    def _suspect(self, node: int) -> None:
        session = self._sessions.get(node)
        if session is not None and not session.probing and not session.connected:
            session.probing = True
            self._activation.spawn(self._probe(node, session))

    async def _probe(self, node: int, session: _BrokerHeartbeatState) -> None:
        def in_doubt() -> bool:
            return self._sessions.get(node) is session and not session.connected

        backoff = ExponentialBackoff(_FIRST_PROBE_RETRY_MS, self._timeout_ms)
        while in_doubt():
            address = self._activation.image.brokers[node].address
            try:
                await self._dialer.call_once(address, NodeStateRequest(), self._timeout_ms)
                break
            except Refused:
                if in_doubt():
                    logger.info("Fencing node %d: nothing listens at %s", node, address)
                    self._activation.write(set_fenced(self._activation.image, [node], True))
                break
            except Unreachable:
                # A dying process may close its connections a moment before its port.
                await self._activation.clock.sleep(backoff.next_ms())
        session.probing = False
