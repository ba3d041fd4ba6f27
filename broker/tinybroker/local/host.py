"""One run of one node, on ports that can fail, at the far end of the supervisor's channel."""

import asyncio
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

# A node that may share its loop with others loads none of these on it.
import tinybroker.server.node.components
import tinybroker.server.node.membership.contents  # noqa: F401
from tinybroker import real_time
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import NodeRemovedError, TinybrokerError
from tinybroker.local import load_console, node_commands
from tinybroker.local.conditions import Conditions, FaultState
from tinybroker.local.control import ControlChannel, SocketChannel, describe
from tinybroker.local.faulty_clock import FaultyClock, PausableWorkers
from tinybroker.local.faulty_disk import FaultyDisk
from tinybroker.local.faulty_network import FaultyNetwork
from tinybroker.local.history import ClusterHistory
from tinybroker.ports import Ports
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker.server.node.system import embedded_file_share, system_ports

if TYPE_CHECKING:
    from tinybroker.local.interceptor import FaultInterceptor


class NodePlan(NamedTuple):
    """What a node starts with. `settings` are those that all nodes share."""

    node_id: int
    listener: str
    host: str
    port: int
    directory: str
    settings: dict[str, str]
    join: list[str]
    founds: bool
    durable: bool

    def config(self) -> BrokerConfig:
        address = Address(self.host, self.port)
        own = {"node.id": self.node_id, "listeners": f"{self.listener}://{address}"}
        return BrokerConfig.parse({**self.settings, **own, "log.dirs": Path(self.directory)})


class NodeFaults:
    """The faults of one run of a node: the ports that obey them, and the commands that set them."""

    def __init__(
        self, conditions: dict[str, Any], directory: str, *, durable: bool, port: int = 0
    ) -> None:
        """`port` is the one that the node gets if it asks for any."""
        self.state = state = FaultState(Conditions.from_json(conditions))
        system = system_ports(durable=durable)
        self._interceptor: FaultInterceptor | None = None
        self._removal: asyncio.TimerHandle | None = None
        self.disk = FaultyDisk(state, directory, durable=durable)
        self.network = FaultyNetwork(state, system.network, port)
        self.ports = system._replace(
            clock=FaultyClock(state),
            disk=self.disk,
            network=self.network,
            workers=PausableWorkers(state, system.workers),
        )

    def attach(self, node: BrokerServer, node_id: int, channel: ControlChannel) -> None:
        """Take commands for the node that runs on these ports."""
        self._node, self._node_id, self._channel = node, node_id, channel
        channel.accept(self, self.COMMANDS)
        self._place_interceptor()

    def change(self, **conditions: Any) -> None:
        self.state.apply(self.state.conditions._replace(**conditions))

    async def apply(self, conditions: dict[str, Any]) -> None:
        self.state.apply(Conditions.from_json(conditions))
        self._place_interceptor()

    async def drop_stalled(self, port: int) -> None:
        """The node at `port` is dead, so what its stall held back must never arrive."""
        self.network.abort_replication_from(port)

    async def connected_clients(self) -> list[str] | None:
        """Their client ids. None if requests are not watched."""
        watching = self._interceptor if self.state.conditions.recording else None
        return None if watching is None else watching.connected_clients()

    COMMANDS = (apply, drop_stalled, connected_clients)

    def _place_interceptor(self) -> None:
        """Reporting each request is costly, so it is left out while nothing needs it."""
        dispatcher, conditions = self._node.dispatcher, self.state.conditions
        if self._removal is not None:
            self._removal.cancel()
        if not (conditions.recording or conditions.rules):
            left = conditions.unaware_until - real_time.monotonic()
            if left <= 0:
                if dispatcher.interceptor is self._interceptor:  # and not the gate of a restore
                    dispatcher.interceptor = None
                return
            if left < math.inf:
                self._removal = asyncio.get_running_loop().call_later(left, self._place_interceptor)
        if dispatcher.interceptor is None:
            from tinybroker.local.interceptor import FaultInterceptor

            dispatcher.interceptor = self._interceptor = FaultInterceptor(
                self.state, self._channel, self._node_id, self._node
            )


class NodeHost:
    """A node and its faults.

    It runs on the supervisor's loop or in a process of its own, and cannot tell which.
    Once it has booted, it also takes `node_commands` and those of `NodeFaults`.
    """

    def __init__(self, channel: ControlChannel) -> None:
        channel.accept(self, self.COMMANDS)
        self._channel = channel
        self._faults: NodeFaults | None = None
        self._booted = False
        self._starting: asyncio.Task[None] | None = None
        self._ended = False

    async def boot(self, fields: dict[str, Any], conditions: dict[str, Any]) -> None:
        """Return once the port is bound. `fields` are those of a `NodePlan`."""
        plan = NodePlan(**fields)
        self._node_id = plan.node_id
        faults = NodeFaults(conditions, plan.directory, durable=plan.durable, port=plan.port)
        self._faults = faults
        join = [Address.parse(each) for each in plan.join]
        self.node = BrokerServer(
            plan.config(),
            faults.ports,
            join=join,
            may_found=plan.founds,
            supervised=True,
            max_open_files=embedded_file_share(),
            load_console=load_console,
        )
        self._booted = True
        await self.node.bind()
        self._channel.accept(self.node, node_commands.COMMANDS)
        faults.attach(self.node, plan.node_id, self._channel)
        self.node.crashed.add_done_callback(lambda crashed: self.fail(crashed.result()))
        self._starting = asyncio.create_task(self._start())

    async def stop(self, hand_over: bool) -> None:
        if self._faults is not None:
            self._faults.change(paused=False)
        if not self._ended and self._starting is not None:
            self._starting.cancel()
            await self.node.stop(hand_over=hand_over)
        await self.kill()

    COMMANDS = (boot, stop)

    async def kill(self) -> None:
        """What SIGKILL does to a node that has a process of its own."""
        if self._booted:
            self._abort()
            await self.node.join()
        if self._faults is not None:
            self._faults.disk.close()
        await asyncio.sleep(0)  # transports close their sockets in the loop's next turn

    def fail(self, error: BaseException) -> None:
        if self._ended:
            return
        self._abort()
        if isinstance(error, NodeRemovedError):
            self._channel.tell(ClusterHistory.node_removed, self._node_id)
            return
        details = str(error) if isinstance(error, TinybrokerError) else describe(error)
        self._channel.tell(ClusterHistory.node_crashed, self._node_id, details)

    async def _start(self) -> None:
        try:
            await self.node.start()
        except Exception as error:
            self.fail(error)
        else:
            self._channel.tell(ClusterHistory.node_ready, self._node_id)

    def _abort(self) -> None:
        self._ended = True
        if self._starting is not None:
            self._starting.cancel()
        self.node.abort()
        if self._faults is not None:
            self._faults.network.abort_all()
            self._faults.state.apply(Conditions())  # lets go of all that a fault held


class ServeHost:
    """The supervisor's hold on a `tinybroker serve` process, which has a main loop of its own.

    The channel's first message is `begin`. Commands for the node wait until it is bound.
    """

    def __init__(self, node_id: int, stop_asked: "asyncio.Future[bool]") -> None:
        """`stop_asked` is done once the node is to stop, and says whether it hands over."""
        self._channel = SocketChannel()
        self._node_id = node_id
        self._stop_asked = stop_asked
        self._conditions: asyncio.Future[dict[str, Any]] = stop_asked.get_loop().create_future()
        self._bound = asyncio.Event()

    async def open(self, directory: str) -> Ports:
        """Wait for the faults that the node starts under, and give the ports that obey them."""
        self._channel.accept(self, [ServeHost.begin, ServeHost.stop])
        self._channel.accept_later(self._bound, [*node_commands.COMMANDS, *NodeFaults.COMMANDS])
        self._channel.closed.add_done_callback(self._on_channel_closed)
        await self._channel.open()
        self._faults = NodeFaults(await self._conditions, directory, durable=True)
        self._stop_asked.add_done_callback(self._let_stop)
        return self._faults.ports

    def attach(self, node: BrokerServer) -> None:
        self._channel.accept(node, node_commands.COMMANDS)
        self._faults.attach(node, self._node_id, self._channel)
        node.crashed.add_done_callback(self._on_crash)
        self._bound.set()

    def tell_ready(self) -> None:
        self._channel.tell(ClusterHistory.node_ready, self._node_id)

    def begin(self, conditions: dict[str, Any]) -> None:
        self._conditions.set_result(conditions)

    async def stop(self, hand_over: bool) -> None:
        if not self._stop_asked.done():
            self._stop_asked.set_result(hand_over)
        await asyncio.shield(self._channel.closed)  # the end of this process is the answer

    def _on_crash(self, crashed: "asyncio.Future[BaseException]") -> None:
        if isinstance(crashed.result(), NodeRemovedError):
            self._channel.tell(ClusterHistory.node_removed, self._node_id)

    def _on_channel_closed(self, _: object) -> None:
        """If the supervisor dies, all nodes stop at once, and nobody is left to hand over to."""
        if not self._conditions.done():
            self.begin(Conditions()._asdict())
        if not self._stop_asked.done():
            self._stop_asked.set_result(False)

    def _let_stop(self, hand_over: "asyncio.Future[bool]") -> None:
        """When the whole cluster stops, its data is kept, so no fault may hinder the flush."""
        full = hand_over.result() and self._faults.state.conditions.disk_full
        self._faults.change(paused=False, disk_full=full)
