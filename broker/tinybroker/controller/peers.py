"""Asking other nodes how far they have come."""

from tinybroker.client.channel import Channel, Dialer, Unreachable
from tinybroker.config.address import Address
from tinybroker.metadata.view import MetadataView
from tinybroker.ports.signal import Signal
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.node_state_request import NodeStateRequest
from tinybroker_protocol.messages.node_state_response import NodeStateResponse

_RETRY_MS = 20


async def ask_once(
    dialer: Dialer, address: Address, request: NodeStateRequest, timeout_ms: int
) -> NodeStateResponse:
    """On a connection of its own, so that nothing delays the answer. Raises `Unreachable`."""
    channel = dialer.channel(address)
    try:
        return await channel.call(request, timeout_ms)
    finally:
        channel.close()


class Propagation:
    """Waits until every live broker has applied an offset of the metadata log."""

    def __init__(self, dialer: Dialer, metadata: MetadataView) -> None:
        self._dialer = dialer
        self._metadata = metadata
        self._progress = Signal(dialer.ports.clock)
        self._channels: dict[int, Channel] = {}
        self._applied: dict[int, int] = {}
        self._asking: dict[int, None] = {}
        self._wanted = 0
        self._waiters = 0
        metadata.subscribe(lambda delta: self._brokers_changed() if delta.brokers else None)

    async def wait(self, offset: int, timeout_ms: int) -> None:
        """A broker that is silent for too long, and yet not fenced, is left behind."""
        metadata = self._metadata
        if not await metadata.reached(offset, timeout_ms):
            return
        nodes = [b.id for b in metadata.image.live_brokers() if b.id != metadata.node_id]
        self._wanted = max(self._wanted, offset)
        self._waiters += 1
        try:
            for node in nodes:
                if node not in self._asking and self._lags(node, offset):
                    self._asking[node] = None
                    self._dialer.tasks.spawn(self._follow(node))
            await self._progress.until(
                lambda: (
                    not any(node in self._asking and self._lags(node, offset) for node in nodes)
                ),
                min(timeout_ms, self._patience_ms()),
            )
        finally:
            self._waiters -= 1

    def _patience_ms(self) -> int:
        return 3 * self._metadata.broker_config().broker_session_timeout_ms

    def _lags(self, node: int, offset: int) -> bool:
        return self._metadata.image.is_live(node) and self._applied.get(node, 0) < offset

    async def _follow(self, node: int) -> None:
        while self._waiters and self._lags(node, self._wanted):
            if node not in self._channels:
                address = self._metadata.image.brokers[node].address
                self._channels[node] = self._dialer.channel(address)
            request = NodeStateRequest(offset=self._wanted, max_wait_ms=self._patience_ms())
            try:
                state = await self._channels[node].call(request, 2 * request.max_wait_ms)
            except Unreachable:
                state = None
            if state is None or state.error_code != ErrorCode.NONE:
                await self._dialer.ports.clock.sleep(_RETRY_MS)
            else:
                self._applied[node] = state.offset
                self._progress.notify()
        del self._asking[node]

    def _brokers_changed(self) -> None:
        image = self._metadata.image
        for node, channel in list(self._channels.items()):
            if not image.is_live(node) or image.brokers[node].address != channel.address:
                self._channels.pop(node).close()
                self._applied.pop(node, None)
        self._progress.notify()
