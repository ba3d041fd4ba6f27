"""The way from any node to the active controller."""

from typing import TypeVar

from tinybroker.config.address import Address
from tinybroker.controller.active import QuorumController
from tinybroker.controller.raft.driver import Quorum
from tinybroker.controller.raft.member_set import QuorumMember
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import in_slices
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker.rpc.pool import ConnectionPool
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ForwardRequest, NodeHeartbeatRequest, NodeStateRequest

ResponseT = TypeVar("ResponseT", bound=Message)

_LEAST_ADMIN_TIMEOUT_MS = 5000
_FIRST_RETRY_MS = 5
_LONGEST_RETRY_MS = 200
_RETRY_MS = 20


class Propagation:
    """Waits until every live broker has applied an offset of the metadata log."""

    def __init__(self, clock: Clock, tasks: Tasks, dialer: Dialer, metadata: MetadataCache) -> None:
        self._clock = clock
        self._tasks = tasks
        self._metadata = metadata
        self._progress = Signal(clock)
        self._pool = ConnectionPool[int](dialer, lambda node: metadata.image.live_address(node))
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
                    self._tasks.spawn(self._follow(node))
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
            request = NodeStateRequest(offset=self._wanted, max_wait_ms=self._patience_ms())
            try:
                state = await self._pool.channel(node).call(request, 2 * request.max_wait_ms)
            except Unreachable:
                state = None
            if state is None or state.error_code != ErrorCode.NONE:
                await self._clock.sleep(_RETRY_MS)
            else:
                self._applied[node] = state.offset
                self._progress.notify()
        del self._asking[node]

    def _brokers_changed(self) -> None:
        for node in self._pool.prune():
            self._applied.pop(node, None)
        self._progress.notify()


class ControllerLink:
    """Takes this node's requests and heartbeats to the active controller, here or elsewhere."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        quorum: Quorum,
        metadata: MetadataCache,
        active: QuorumController,
    ) -> None:
        self._clock = ports.clock
        self._quorum = quorum
        self._node_id = metadata.node_id
        self._active = active
        self._propagation = Propagation(ports.clock, tasks, dialer, metadata)
        self._requests = ConnectionPool(dialer, self._address_if_leader)
        self._heartbeats = ConnectionPool(dialer, self._address_if_leader)  # never behind a commit
        tasks.spawn(self._disconnect_the_deposed())

    async def call(
        self, request: Request[ResponseT], timeout_ms: int, version: int | None = None
    ) -> ResponseT:
        """Run a request on the active controller, through fail-overs, so perhaps more than once.

        Raises the operation's `KafkaError`, or REQUEST_TIMED_OUT.
        """
        response, _ = await self._run(request, timeout_ms, version)
        return response

    async def administer(
        self, request: Request[ResponseT], timeout_ms: int, version: int | None = None
    ) -> ResponseT:
        """As `call`, and then wait until this node and every live broker see the result."""
        timeout_ms = max(timeout_ms, _LEAST_ADMIN_TIMEOUT_MS)
        return await self.publish(request, timeout_ms, version)

    async def publish(
        self, request: Request[ResponseT], timeout_ms: int, version: int | None = None
    ) -> ResponseT:
        """As `administer`, for a caller that cannot wait for long."""
        deadline_ms = self._clock.monotonic_ms() + timeout_ms
        response, offset = await self._run(request, timeout_ms, version)
        await self._propagation.wait(offset, deadline_ms - self._clock.monotonic_ms())
        return response

    async def heartbeat(self, broker_epoch: int, timeout_ms: int) -> bool:
        """Make one attempt, and say whether the controller took it."""
        try:
            if self._active.is_active:
                self._active.heartbeat(self._node_id, broker_epoch, None)
                return True
            request = NodeHeartbeatRequest(broker_id=self._node_id, broker_epoch=broker_epoch)
            response = await self._heartbeats.channel(self._remote()).call(request, timeout_ms)
        except (KafkaError, Unreachable):
            return False
        return response.error_code == ErrorCode.NONE

    async def _run(
        self, request: Request[ResponseT], timeout_ms: int, version: int | None
    ) -> tuple[ResponseT, int]:
        version = request.MAX_VERSION if version is None else version
        deadline_ms = self._clock.monotonic_ms() + timeout_ms
        left_ms, backoff = timeout_ms, ExponentialBackoff(_FIRST_RETRY_MS, _LONGEST_RETRY_MS)
        while left_ms > 0:
            try:
                if self._active.is_active:
                    return await self._active.execute(request, version)
                return await self._forward(request, version, left_ms)
            except Unreachable:
                pass
            except KafkaError as error:
                if error.code != ErrorCode.NOT_CONTROLLER:
                    raise
            await self._quorum.changed.wait(min(backoff.next_ms(), left_ms))
            left_ms = deadline_ms - self._clock.monotonic_ms()
        raise KafkaError(
            ErrorCode.REQUEST_TIMED_OUT,
            f"No controller answered in {timeout_ms} ms. Most of the quorum's voters must be up.",
        )

    async def _forward(
        self, request: Request[ResponseT], version: int, timeout_ms: int
    ) -> tuple[ResponseT, int]:
        encoded = await in_slices(request.encode_in_steps(version))
        channel = self._requests.channel(self._remote())
        envelope = ForwardRequest(api_key=request.API_KEY, api_version=version, request=encoded)
        answer = await channel.call(envelope, timeout_ms)
        if answer.error_code != ErrorCode.NONE:
            raise KafkaError(ErrorCode(answer.error_code), answer.error_message)
        steps = request.response_type().decode_in_steps(answer.response, version)
        return await in_slices(steps), answer.offset

    def _remote(self) -> QuorumMember:
        leader = self._quorum.leader
        if leader is None or leader.node_id == self._node_id:
            raise KafkaError(ErrorCode.NOT_CONTROLLER)
        return leader

    def _address_if_leader(self, member: QuorumMember) -> Address | None:
        return member.address if member == self._quorum.leader else None

    async def _disconnect_the_deposed(self) -> None:
        """A controller that hangs must not hold calls which its successor could answer."""
        while True:
            await self._quorum.changed.wait()
            self._requests.prune()
            self._heartbeats.prune()
