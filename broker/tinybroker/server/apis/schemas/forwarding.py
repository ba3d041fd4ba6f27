"""The asked node's end of a call: finding the coordinator, and outlasting its fail-over."""

from tinybroker.config.address import Address
from tinybroker.controller.raft.driver import Quorum
from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.state import TOPIC
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.rpc.channel import Refused, Unreachable
from tinybroker.rpc.pool import ConnectionPool
from tinybroker.server.apis.schemas.call import refused
from tinybroker.server.apis.schemas.routes import find_route
from tinybroker.server.apis.schemas.service import RegistryService
from tinybroker.server.apis.schemas.waiting import WaitingCalls, may_need_a_check
from tinybroker.server.apis.topic_creator import AutoTopicCreationManager
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import NodeStateRequest, SchemaCallRequest, SchemaCallResponse

PATIENCE_MS = 10_000  # after which no further attempt begins
_CALL_TIMEOUT_MS = 20_000
_PROBE_TIMEOUT_MS = 2000
_CONNECTIONS = 4


class RegistryForwarder:
    """Gets an answer to a call from wherever the coordinator is, or a refusal that says why not.

    A call is repeated until then, but for a DELETE that may have been applied.
    """

    def __init__(
        self,
        host: CoordinatorHost,
        quorum: Quorum,
        topic_creator: AutoTopicCreationManager,
        service: RegistryService,
    ) -> None:
        self._clock = host.ports.clock
        self._metadata = metadata = host.metadata
        self._tasks = host.tasks
        self._sent = WaitingCalls()
        self._dialer = host.dialer
        self._quorum = quorum
        self._topic_creator = topic_creator
        self._service = service
        # Answers on a connection come in order, and a look-up must not wait behind a check.
        self._reads, self._others = (
            ConnectionPool[int](host.dialer, self._address, per_node=_CONNECTIONS) for _ in range(2)
        )
        metadata.subscribe(lambda _: (self._reads.prune(), self._others.prune()))

    async def call(self, request: SchemaCallRequest) -> SchemaCallResponse:
        deadline_ms = self._clock.monotonic_ms() + PATIENCE_MS
        backoff = ExponentialBackoff(20, 500)
        while True:
            try:
                return await self._attempt(request)
            except RegistryError as error:
                return refused(error)
            except KafkaError as error:
                maybe_applied = error.code == ErrorCode.REQUEST_TIMED_OUT
                code = RegistryCode.STORE_ERROR if maybe_applied else RegistryCode.UNKNOWN_LEADER
                cause = error.message or error.code.name
            except Unreachable as error:
                maybe_applied = not isinstance(error, Refused)
                code, cause = RegistryCode.FORWARDING_FAILED, str(error)
            if maybe_applied and request.method == "DELETE":
                message = f"The delete may or may not have been applied: {cause}"
                return refused(RegistryError(code, message))
            if self._clock.monotonic_ms() >= deadline_ms:
                return refused(RegistryError(code, f"The registry is not available: {cause}"))
            await self._metadata.changed.wait(backoff.next_ms())

    def _leader(self) -> int | None:
        """None without the topic, and negative without a leader."""
        partition = self._metadata.image.find_partition(TOPIC.name, 0)
        return None if partition is None else partition.leader

    def _address(self, node_id: int) -> Address | None:
        return self._metadata.image.live_address(node_id) if node_id == self._leader() else None

    async def _attempt(self, request: SchemaCallRequest) -> SchemaCallResponse:
        if self._leader() is None:
            if self._quorum.leader is None:
                raise _unavailable("this node is in touch with no controller")
            if not find_route(request)[0].writes:
                return await self._service.serve_empty(request)
            await self._require_upgraded_nodes()
            try:
                await self._topic_creator.ensure(TOPIC.name)
            except KafkaError as error:
                raise _unavailable(f"{TOPIC.name} cannot be created: {error}") from None
        leader = self._leader()
        if leader == self._metadata.node_id:
            return await self._service.serve(request)
        if leader is None or self._address(leader) is None:
            raise _unavailable(f"{TOPIC.name} has no leader")
        response = await self._sent.run(
            request, lambda: self._tasks.spawn(self._send(leader, request))
        )
        if isinstance(response, Unreachable):
            raise response
        if response.error_code:
            raise KafkaError(response.error_code, response.error_message)
        return response

    async def _send(
        self, leader: int, request: SchemaCallRequest
    ) -> SchemaCallResponse | Unreachable:
        pool = self._others if may_need_a_check(request) else self._reads
        try:
            return await pool.channel(leader).call(request, _CALL_TIMEOUT_MS)
        except Unreachable as error:
            return error

    async def _require_upgraded_nodes(self) -> None:
        """An older node would take the topic for a user's, and might come to lead it.

        A level that is too low may only have been dropped by an older controller, so that node is
        asked. So is a controller that is no broker.
        """
        brokers, controller = self._metadata.image.brokers, self._quorum.leader
        doubtful = {
            b.id: b.address for b in brokers.values() if b.format_level < TOPIC.format_level
        }
        if controller is not None and controller.node_id not in brokers:
            doubtful[controller.node_id] = controller.address
        for node_id, address in doubtful.items():
            try:
                state = await self._dialer.call_once(address, NodeStateRequest(), _PROBE_TIMEOUT_MS)
            except Unreachable:
                message = f"node {node_id} is down, and may need an upgrade to hold schemas"
                raise _unavailable(message) from None
            if state.format_level < TOPIC.format_level:
                message = f"The registry can be used once node {node_id} has been upgraded"
                raise RegistryError(RegistryCode.STORE_ERROR, message)


def _unavailable(cause: str) -> KafkaError:
    return KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, cause)
