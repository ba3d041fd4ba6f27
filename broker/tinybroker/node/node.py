"""A node: the owner of every task, socket and file of one broker."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import StartupError
from tinybroker.handlers.addresses import Guide
from tinybroker.handlers.dispatch import Dispatcher
from tinybroker.handlers.services import Services
from tinybroker.network.commons import Commons
from tinybroker.node import wiring
from tinybroker.node.incarnation import Incarnation
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks

_SHARED_PROCESS_OPEN_FILES = 32


class Node:
    """Call `bind`, then `start`, and end with `stop` or `abort`. A node is not started twice.

    When it cannot go on, it aborts, and `crashed` holds the reason.
    """

    def __init__(
        self,
        config: BrokerConfig,
        ports: Ports,
        *,
        join: Sequence[Address] = (),
        may_found: bool = True,
        max_open_files: int = _SHARED_PROCESS_OPEN_FILES,
        guide: Guide | None = None,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.crashed: asyncio.Future[BaseException] = loop.create_future()
        self._config = config
        self._ports = ports
        self._join = join
        self._may_found = may_found
        self._max_open_files = max_open_files
        self._guide = guide
        self._tasks = Tasks(ports.clock, self._crash)
        self._ready: asyncio.Future[None] = loop.create_future()
        self._ended: asyncio.Future[None] = loop.create_future()
        self._starting: asyncio.Task[None] | None = None
        self._stopping = False
        self._run = self._new_incarnation()

    @property
    def services(self) -> Services:
        return self._run.services

    @property
    def dispatcher(self) -> Dispatcher:
        return self._run.dispatcher

    @property
    def commons(self) -> Commons:
        return self._run.commons

    @property
    def serving(self) -> bool:
        """Whether it has started, and has not begun to stop."""
        return self._run.ready and not (self._stopping or self._ended.done())

    @property
    def address(self) -> Address:
        """Where the first listener for clients is bound."""
        first, *_ = self._config.client_listeners or self._config.listeners
        return self._run.bound[first.name]

    def obstacle(self) -> str | None:
        """What keeps it from serving clients now, if anything."""
        services = self.services
        if not self.serving:
            return "the node is starting or stopping"
        if services.quorum.leader is None:
            return "the node is in touch with no controller"
        is_broker = "broker" in services.config().process_roles
        if is_broker and not services.metadata.image.is_live(services.node_id):
            return "the controller has fenced the node"
        return None

    async def bind(self) -> None:
        """Lock and recover the data directories, and listen. Raises `StartupError`."""
        self._config.log_ignored()
        try:
            await self._run.bind(
                self._config.listeners,
                join=self._join,
                may_found=self._may_found,
                rejoin=self._rejoin,
            )
        except BaseException:
            self.abort()
            raise

    async def start(self) -> None:
        """Return when the node serves clients, or raise what stopped it."""
        self._starting = self._tasks.spawn(self._start())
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
            await self._unless_ended(self._run.shut_down(hand_over=hand_over))
        finally:
            self.abort()
        await self.join()

    def abort(self) -> None:
        """Stop as `kill -9` would: descriptors are closed, and nothing is written."""
        if self._ended.done():
            return
        self._ended.set_result(None)
        self._tasks.cancel_all()
        self._run.halt()
        self._ports.workers.close()
        self._run.release()

    async def join(self) -> None:
        """After `abort`, wait until the cancelled tasks have ended."""
        await self._tasks.join()
        await self.services.tasks.join()

    async def catch_up(self) -> None:
        """Do now all the expiry, retention and compaction that is due."""
        await self._unless_ended(wiring.catch_up(self.services))

    async def _unless_ended(self, work: Coroutine[Any, Any, None]) -> None:
        if self._ended.done():
            work.close()
        else:
            await asyncio.wait([self._tasks.spawn(work)])

    def _new_incarnation(self) -> Incarnation:
        run = Incarnation(
            self._config, self._ports, max_open_files=self._max_open_files, on_crash=self._crash
        )
        run.services.guide = self._guide
        return run

    async def _start(self) -> None:
        await self._run.start()
        if not self._ready.done():
            self._ready.set_result(None)

    def _rejoin(self, members: list[Address]) -> None:
        """This node founded a cluster after its disk was wiped, and its old one has found it."""
        if self._starting is not None:
            self._starting.cancel()
        self._starting = self._tasks.spawn(self._start_over(members))

    async def _start_over(self, members: list[Address]) -> None:
        old = self._run
        old.halt()
        await old.services.tasks.join()
        self._ports.workers.close()
        old.services.membership.close()
        old.services.membership.discard()
        old.release()
        self._run = self._new_incarnation()
        self._run.dispatcher.interceptor = old.dispatcher.interceptor
        await self._run.bind(
            list(old.bound.items()), join=members, may_found=False, rejoin=self._rejoin
        )
        await self._start()

    def _crash(self, error: BaseException) -> None:
        if not self._ended.done():
            self.crashed.set_result(error)
            self.abort()
