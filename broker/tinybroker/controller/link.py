"""The way from any node to the active controller."""

from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tinybroker.client.channel import Channel, Dialer, Unreachable
from tinybroker.controller.active import ActiveController
from tinybroker.controller.peers import Propagation
from tinybroker.metadata.view import MetadataView
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.forward_request import ForwardRequest
from tinybroker_protocol.messages.node_heartbeat_request import NodeHeartbeatRequest

if TYPE_CHECKING:
    from tinybroker.quorum.roster import Member
    from tinybroker.quorum.runtime import Quorum

ResponseT = TypeVar("ResponseT", bound=Message)

_LEAST_ADMIN_TIMEOUT_MS = 5000
_FIRST_RETRY_MS = 5
_LONGEST_RETRY_MS = 200


class _Route(NamedTuple):
    leader: "Member"
    requests: Channel
    heartbeats: Channel  # apart, so that no heartbeat waits for a commit


class ControllerLink:
    def __init__(
        self, dialer: Dialer, quorum: "Quorum", metadata: MetadataView, active: ActiveController
    ) -> None:
        self._dialer = dialer
        self._clock = dialer.ports.clock
        self._quorum = quorum
        self._node_id = metadata.node_id
        self._active = active
        self._propagation = Propagation(dialer, metadata)
        self._route: _Route | None = None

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
            response = await self._remote().heartbeats.call(request, timeout_ms)
        except (KafkaError, Unreachable):
            return False
        return response.error_code == ErrorCode.NONE

    async def _run(
        self, request: Request[ResponseT], timeout_ms: int, version: int | None
    ) -> tuple[ResponseT, int]:
        version = request.MAX_VERSION if version is None else version
        deadline_ms = self._clock.monotonic_ms() + timeout_ms
        left_ms, retry_ms = timeout_ms, _FIRST_RETRY_MS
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
            await self._quorum.changed.wait(min(retry_ms, left_ms))
            retry_ms = min(2 * retry_ms, _LONGEST_RETRY_MS)
            left_ms = deadline_ms - self._clock.monotonic_ms()
        raise KafkaError(
            ErrorCode.REQUEST_TIMED_OUT,
            f"No controller answered in {timeout_ms} ms. Most of the quorum's voters must be up.",
        )

    async def _forward(
        self, request: Request[ResponseT], version: int, timeout_ms: int
    ) -> tuple[ResponseT, int]:
        channel = self._remote().requests
        envelope = ForwardRequest(
            api_key=request.API_KEY, api_version=version, request=request.encode(version)
        )
        answer = await channel.call(envelope, timeout_ms)
        if answer.error_code != ErrorCode.NONE:
            raise KafkaError(ErrorCode(answer.error_code), answer.error_message)
        return request.response_type().decode(answer.response, version), answer.offset

    def _remote(self) -> _Route:
        leader = self._quorum.leader
        if leader is None or leader.node_id == self._node_id:
            raise KafkaError(ErrorCode.NOT_CONTROLLER)
        if self._route is None or self._route.leader != leader:
            channel = self._dialer.channel
            self._route = _Route(leader, channel(leader.address), channel(leader.address))
            self._dialer.tasks.spawn(self._close_when_deposed(self._route))
        return self._route

    async def _close_when_deposed(self, route: _Route) -> None:
        """A controller that hangs must not hold calls which its successor could answer."""
        quorum = self._quorum
        await quorum.changed.until(
            lambda: quorum.leader != route.leader or self._route is not route
        )
        if self._route is route:
            self._route = None
        route.requests.close()
        route.heartbeats.close()
