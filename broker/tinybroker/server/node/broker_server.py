"""A node: the owner of every task, socket and file of one broker."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import StartupError
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.addresses import AddressAdvisor
from tinybroker.server.apis.dispatch import Dispatcher
from tinybroker.server.network.connection import ConnectionLimits
from tinybroker.server.node.incarnation import Incarnation

if TYPE_CHECKING:
    from tinybroker.server.http.gateway import LoadConsole
    from tinybroker.server.node.components import Components

_SHARED_PROCESS_OPEN_FILES = 32


class BrokerServer:
    """One node. Call `bind`, then `start`, and end with `stop` or `abort`; it starts only once.

    When it cannot go on, it aborts, and `crashed` holds the reason. It has one `Incarnation`,
    unless it has to start over to rejoin its cluster. A `supervised` node was given its port
    and its cluster by a supervisor, and so gives way to no other cluster.
    """

    def __init__(
        self,
        config: BrokerConfig,
        ports: Ports,
        *,
        join: Sequence[Address] = (),
        may_found: bool = True,
        supervised: bool = False,
        max_open_files: int = _SHARED_PROCESS_OPEN_FILES,
        advisor: AddressAdvisor | None = None,
        load_console: "LoadConsole | None" = None,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.crashed: asyncio.Future[BaseException] = loop.create_future()
        self._config = config
        self.ports = ports
        self._tasks = Tasks(ports.clock, self._crash)
        self._ready: asyncio.Future[None] = loop.create_future()
        self._ended: asyncio.Future[None] = loop.create_future()
        self._starting: asyncio.Task[None] | None = None
        self._stopping = False
        config.log_ignored()
        self._new_incarnation = partial(
            Incarnation,
            config,
            ports,
            max_open_files,
            advisor,
            self._rejoin,
            self._crash,
            supervised=supervised,
            load_console=load_console,
        )
        self._incarnation = self._new_incarnation(join=join, may_found=may_found)

    @property
    def has_id(self) -> bool:
        """Whether it has founded or joined a cluster, and so has `components`."""
        return self._incarnation.components is not None

    @property
    def components(self) -> "Components":
        assert self._incarnation.components is not None
        return self._incarnation.components

    @property
    def dispatcher(self) -> Dispatcher:
        return self._incarnation.dispatcher

    @property
    def connection_limits(self) -> ConnectionLimits:
        return self._incarnation.server.limits

    @property
    def serving(self) -> bool:
        """Whether it has started, and has not begun to stop."""
        return self._incarnation.ready and not (self._stopping or self._ended.done())

    @property
    def address(self) -> Address:
        """Where the first listener for clients is bound."""
        first, *_ = self._config.client_listeners or self._config.listeners
        return self._incarnation.bound[first.name]

    def obstacle(self) -> str | None:
        """What keeps it from serving clients now, if anything."""
        if not self.serving:
            return "the node is starting or stopping"
        metadata = self.components.metadata
        if self.components.quorum.is_stale:
            return "the node cannot store metadata"
        if self.components.quorum.leader is None:
            return "the node is in touch with no controller"
        is_broker = "broker" in self._config.process_roles
        if is_broker and not metadata.image.is_live(metadata.node_id):
            return "the controller has fenced the node"
        return None

    async def bind(self) -> None:
        """Lock and recover the data directories, and listen. Raises `StartupError`."""
        try:
            await self._incarnation.bind(self._config.listeners)
        except BaseException:
            self.abort()
            raise

    async def start(self, load: Callable[[], None] | None = None) -> None:
        """Return when the node serves clients, or raise what stopped it.

        `load` imports the rest of the node's modules. It runs first, and perhaps in a worker.
        """
        self._starting = self._tasks.spawn(self._start(load))
        await asyncio.wait([self._ready, self._ended], return_when=asyncio.FIRST_COMPLETED)
        if self.crashed.done():
            raise self.crashed.result()
        if self._ended.done():
            raise StartupError("the node was stopped before it was ready")

    async def stop(self, hand_over: bool = True) -> None:
        """Hand over leadership, flush, mark the stop as clean, and wait for every task."""
        self._stopping = True
        if self._starting is not None:
            self._starting.cancel()
        try:
            await self._unless_ended(self._incarnation.shut_down(hand_over=hand_over))
        finally:
            self.abort()
        await self.join()

    def abort(self) -> None:
        """Stop as `kill -9` would: descriptors are closed, and nothing is written."""
        if self._ended.done():
            return
        self._ended.set_result(None)
        self._tasks.cancel_all()
        self._incarnation.halt()
        self.ports.workers.close()
        self._incarnation.release()

    async def join(self) -> None:
        """After `abort`, wait until the cancelled tasks have ended."""
        await self._tasks.join()
        await self._incarnation.tasks.join()

    async def catch_up(self) -> None:
        """Do now all the expiry, retention and compaction that is due."""
        await self._unless_ended(self.components.catch_up())

    async def _unless_ended(self, work: Coroutine[Any, Any, None]) -> None:
        if self._ended.done():
            work.close()
        else:
            await asyncio.wait([self._tasks.spawn(work)])

    async def _start(self, load: Callable[[], None] | None = None) -> None:
        await self._incarnation.start(load)
        if not self._ready.done():
            self._ready.set_result(None)

    def _rejoin(self, members: list[Address]) -> None:
        """This node's cluster holds nothing, and yields to the one of these members."""
        if self._starting is not None:
            self._starting.cancel()
        self._starting = self._tasks.spawn(self._start_over(members))

    async def _start_over(self, members: list[Address]) -> None:
        old = self._incarnation
        old.halt()
        await old.tasks.join()
        self.ports.workers.close()
        old.membership.close()
        old.membership.discard()
        old.release()
        self._incarnation = self._new_incarnation(join=members, may_found=False)
        self._incarnation.dispatcher.interceptor = old.dispatcher.interceptor
        await self._incarnation.bind(list(old.bound.items()))
        await self._start()

    def _crash(self, error: BaseException) -> None:
        if not self._ended.done():
            self.crashed.set_result(error)
            self.abort()
