"""This node's controller, which is active while the node leads the metadata quorum."""

from contextlib import suppress
from typing import Any, TypeVar

from tinybroker.controller import operations
from tinybroker.controller.activation import Activation, ControllerState
from tinybroker.controller.brokers.heartbeat_manager import (
    BrokerHeartbeatManager,
    HeartbeatConnection,
)
from tinybroker.controller.brokers.member_set_manager import MemberSetManager
from tinybroker.controller.log_end_query import LogEndQuery
from tinybroker.controller.maintenance import ClusterMaintenance
from tinybroker.controller.operation import (
    ControllerResult,
    ControllerSteps,
    Operation,
    current_broker,
)
from tinybroker.controller.raft.driver import Quorum
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports import Ports
from tinybroker.ports.slices import pause
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode, KafkaError

_RESUME_MS = 100

T = TypeVar("T")


class QuorumController:
    """Runs operations, one at a time, while this node leads the metadata quorum.

    Everything raises `KafkaError(NOT_CONTROLLER)` while another node, or none, is active.
    """

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        quorum: Quorum,
        metadata: MetadataCache,
        members: MemberSetManager,
    ) -> None:
        self._ports = ports
        self._tasks = tasks
        self._dialer = dialer
        self._quorum = quorum
        self._metadata = metadata
        self._members = members
        self._active: tuple[Activation, BrokerHeartbeatManager] | None = None
        quorum.watch(self)

    @property
    def is_active(self) -> bool:
        return self._active is not None

    def elected(self, epoch: int) -> None:
        self._activate()

    def resigned(self) -> None:
        if self._active is not None:
            self._active[0].end(self._not_controller())

    def _activate(self) -> None:
        cache, quorum = self._metadata, self._quorum
        image, random = cache.image.copy(), self._ports.random
        state = ControllerState(cache.node_id, image, cache.static_config, random, self)
        activation = Activation(
            state, quorum, self._ports.clock, self._tasks, self._activation_ended
        )
        heartbeats = BrokerHeartbeatManager(activation, self._dialer, quorum.awake.now_ms)
        self._active = activation, heartbeats
        heartbeats.start(quorum.predecessor)
        LogEndQuery(activation, self._dialer)
        ClusterMaintenance(activation, self._members)
        activation.write([], state.all_partitions())

    def _activation_ended(self) -> None:
        activation, _ = self._current()
        self._active = None
        if self._quorum.is_leader:
            self._tasks.spawn(self._resume(activation, self._quorum.epoch))

    async def _resume(self, failed: Activation, epoch: int) -> None:
        """After a failed write, such as to a full disk, start again from what the log holds."""
        with suppress(KafkaError):
            await failed.committed()
        await self._ports.clock.sleep(_RESUME_MS)
        if self._quorum.is_leader and self._quorum.epoch == epoch:
            self._activate()

    async def run(self, operation: Operation[T], version: int = 0) -> tuple[T, int]:
        """The operation's response, and the offset at which an image holds its effects.

        Even a refusal waits for the commit of the records that it rests on.
        """
        activation, _ = self._current()
        try:
            result = operation(activation.state.context(version))
            if not isinstance(result, ControllerResult):
                result = ControllerResult((), await _write_steps(activation, result))
            records, response = result
        except KafkaError:
            await activation.committed()
            raise
        if records:
            activation.write(records)
        offset = activation.image.offset
        await activation.committed()
        return response, offset

    async def execute(self, request: Request[Any], version: int) -> tuple[Any, int]:
        operate = operations.find(request.API_KEY).operate
        return await self.run(lambda context: operate(context, request), version)

    def heartbeat(
        self, node_id: int, broker_epoch: int, connection: HeartbeatConnection | None
    ) -> None:
        activation, heartbeats = self._current()
        heartbeats.heard(current_broker(activation.image, node_id, broker_epoch), connection)

    def directory_of(self, node_id: int) -> bytes | None:
        member = self._quorum.member_set.member(node_id)
        return None if member is None else member.directory_id

    def is_connected(self, node_id: int) -> bool:
        return self._current()[1].is_connected(node_id)

    def check_removal(self, node_id: int) -> None:
        self._members.check_removal(node_id)

    def _current(self) -> tuple[Activation, BrokerHeartbeatManager]:
        if self._active is None:
            raise self._not_controller()
        return self._active

    def _not_controller(self) -> KafkaError:
        node_id = self._metadata.node_id
        return KafkaError(ErrorCode.NOT_CONTROLLER, f"Node {node_id} is not the controller.")


async def _write_steps(activation: Activation, steps: ControllerSteps[T]) -> T:
    while True:
        try:
            records = next(steps)
        except StopIteration as stop:
            response: T = stop.value
            return response
        if records:
            activation.write(records)
        await pause()
