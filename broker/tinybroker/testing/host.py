"""One run of one node, on ports that can fail. Every control on a node ends up here."""

import asyncio
import traceback
from collections.abc import Mapping
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import NodeRemovedError, TinybrokerError
from tinybroker.node.node import Node
from tinybroker.node.system import system_ports
from tinybroker.testing.conditions import Conditions
from tinybroker.testing.faulty_disk import FaultyDisk
from tinybroker.testing.faulty_network import FaultyNetwork
from tinybroker.testing.interceptor import Interceptor
from tinybroker.testing.link import Link
from tinybroker.testing.machine import Machine, MovableClock, PausableWorkers
from tinybroker.testing.observer import Observer


class Plan(NamedTuple):
    node_id: int
    port: int
    directory: str
    settings: Mapping[str, object]
    join: list[Address]
    may_found: bool
    durable: bool


class Host:
    """It runs on the cluster's loop or alone in a child process, and cannot tell which."""

    def __init__(self, observer: Link[Observer]) -> None:
        self._observer = observer
        self._starting: asyncio.Task[None] | None = None
        self._ended = False

    async def boot(self, plan: Plan, conditions: Conditions) -> None:
        """Return once the port is bound. The observer is told when the node is ready."""
        self._node_id = plan.node_id
        self._machine = machine = Machine(conditions)
        system = system_ports(durable=plan.durable)
        self._disk = FaultyDisk(machine, plan.directory, durable=plan.durable)
        self._network = FaultyNetwork(machine, system.network, plan.port)
        ports = system._replace(
            clock=MovableClock(machine),
            disk=self._disk,
            network=self._network,
            workers=PausableWorkers(machine, system.workers),
        )
        config = BrokerConfig.parse(plan.settings)
        self.node = Node(config, ports, join=plan.join, may_found=plan.may_found)
        try:
            await self.node.bind()
        except BaseException:
            await self.kill()
            raise
        self.node.dispatcher.interceptor = Interceptor(machine, self._observer, plan.node_id)
        self.node.crashed.add_done_callback(lambda crashed: self.fail(crashed.result()))
        self._starting = asyncio.create_task(self._start())

    async def apply(self, conditions: Conditions) -> None:
        self._machine.apply(conditions)

    async def drop_stalled(self, port: int) -> None:
        """The node at `port` is dead, so what its stall held back must never arrive."""
        self._network.abort_replication_from(port)

    async def stop(self, hand_over: bool) -> None:
        self._machine.apply(self._machine.conditions._replace(paused=False))
        if not self._ended and self._starting is not None:
            self._starting.cancel()
            await self.node.stop(hand_over=hand_over)
        await self.kill()

    async def kill(self) -> None:
        self._abort()
        await self.node.join()
        self._disk.close()
        await asyncio.sleep(0)  # transports close their sockets in the loop's next turn

    def fail(self, error: BaseException) -> None:
        if self._ended:
            return
        self._abort()
        if isinstance(error, NodeRemovedError):
            self._observer.tell(Observer.removed, self._node_id)
            return
        details = str(error) if isinstance(error, TinybrokerError) else describe(error)
        self._observer.tell(Observer.crashed, self._node_id, details)

    async def _start(self) -> None:
        try:
            await self.node.start()
        except Exception as error:
            self.fail(error)
        else:
            self._observer.tell(Observer.ready, self._node_id)

    def _abort(self) -> None:
        self._ended = True
        if self._starting is not None:
            self._starting.cancel()
        self.node.abort()
        self._network.abort_all()
        self._machine.apply(Conditions())  # lets go of all that a fault held


def describe(error: BaseException) -> str:
    return f"{error!r}\n{''.join(traceback.format_exception(error)).rstrip()}"
