"""The supervisor of a local cluster, under `Cluster`, `tinybroker run` and `serve --nodes`."""

import asyncio
import concurrent.futures
import contextlib
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import ArgumentError, CrashError, StartupError, TimedOutError
from tinybroker.local import layout, node_commands
from tinybroker.local.conditions import Conditions, Skip
from tinybroker.local.control import A, NodeDownError, describe
from tinybroker.local.faulty_disk import cut_power, forget_unsynced
from tinybroker.local.history import ClusterHistory
from tinybroker.local.host import NodeFaults, NodePlan
from tinybroker.local.local_node import LocalNode
from tinybroker.local.runners import Runner
from tinybroker.ports.loop import new_event_loop
from tinybroker.ports.native import files, machine, signals

T = TypeVar("T")

CONTROL_TIMEOUT = 60.0
_ALARM_SECONDS = 1.0
_USUAL_DESCRIPTORS = 1024  # macOS gives a shell a quarter of that
_BOOT_ID = os.urandom(8).hex()  # while this process lives, the machine has not rebooted
# A module that patches, its function that says what it has, and the parts that must not be.
_PATCHERS = {
    "gevent": ("gevent.monkey", "is_module_patched", ("threading", "queue")),
    "eventlet": ("eventlet.patcher", "is_monkey_patched", ("thread",)),
}


def require_real_threads() -> None:
    """In a greenlet, the nodes' loop would never let its caller run again."""
    for library, (module, function, parts) in _PATCHERS.items():
        is_patched = getattr(sys.modules.get(module), function, None)
        if is_patched is not None and (patched := list(filter(is_patched, parts))):
            raise StartupError(
                f"{library} has patched {' and '.join(patched)}, and a Cluster needs real threads. "
                "Start the tests with `tinybroker run -- pytest`, and connect to "
                "$KAFKA_BOOTSTRAP_SERVERS"
            )


class Supervisor:
    """Starts and ends nodes, and puts them under faults, on a thread and a loop of its own.

    Other threads call `run`, `check`, `close`, `raise_crashes` and `forget_crashes`. All else is
    for the loop, where one piece of work runs at a time.
    """

    def __init__(
        self,
        directory: str,
        config: BrokerConfig,
        new_runner: Callable[[ClusterHistory, NodePlan], Runner],
        *,
        durable: bool,
        timeout: float | None = CONTROL_TIMEOUT,
        place: Callable[[int], Awaitable[Address]] | None = None,
    ) -> None:
        """`timeout` bounds each piece of work, and the wait for the nodes to flush on `close`.

        `place` gives the address of a node by its id; without it, each takes a free loopback port.
        """
        if machine.descriptor_limit() < _USUAL_DESCRIPTORS:
            machine.raise_descriptor_limit()
        self.timeout = timeout
        self.recording = True  # of requests; if not, only while a fault on requests is set
        self.nodes: list[LocalNode] = []
        self.skips: list[Skip] = []
        self.history = ClusterHistory(self._on_ready, self._on_end)
        self.closed = False
        self.alarm: Callable[[], None] | None = None  # called each second of an unreported crash
        self._pid = os.getpid()
        self.directory = directory
        self.config = config
        self._new_runner = new_runner
        self._durable = durable
        self._place = place
        self._voters: list[int] = []
        self._changed = asyncio.Event()
        self._controlling = asyncio.Lock()
        self._in_progress: set[asyncio.Task[Any]] = set()
        self._loop = new_event_loop()
        self._loop.set_exception_handler(self._on_loop_error)
        self._looping = threading.Lock()  # held until the loop has stopped
        self._looping.acquire()
        self._thread = threading.Thread(target=self._serve, name="tinybroker-cluster", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        try:
            self._loop.run_forever()
        finally:
            self._looping.release()

    def run(self, work: Coroutine[Any, Any, T], what: str = "finish", *, extra: float = 0) -> T:
        """Do `work` after any other, and wait for it. A crash ends the wait.

        `what` completes "could not". The work may take `extra` seconds more than `timeout`.
        """
        try:
            self.require_owner()
            require_real_threads()
            self.check()
        except BaseException:
            work.close()
            raise
        future = asyncio.run_coroutine_threadsafe(self._guarded(work, what, extra), self._loop)
        try:
            while not future.done():
                concurrent.futures.wait([future], signals.LONGEST_WAIT_S)
            return future.result()
        except BaseException:
            interrupted = future.cancelled()
            future.cancel()
            self.check()
            if interrupted:  # and another thread has been told why
                raise CrashError(f"could not {what}, since a node crashed") from None
            raise

    def begin(self, work: Coroutine[Any, Any, T], what: str) -> "asyncio.Task[T]":
        """As `run`, for a caller that is on the loop."""
        return self._loop.create_task(self._guarded(work, what, 0))

    @property
    def inherited(self) -> bool:
        """Whether this is the copy in a forked child, which has no thread and learns nothing."""
        return os.getpid() != self._pid

    def require_owner(self) -> None:
        if self.inherited:
            raise ArgumentError(
                f"only process {self._pid}, which started the cluster, can control or inspect "
                "its nodes; a forked child can send, read and wait for records and groups"
            )

    def check(self) -> None:
        if self.closed:
            raise ArgumentError("the cluster is closed")
        self.raise_crashes()

    def close(self) -> None:
        self.closed = True
        endings: list[asyncio.Task[None]] = []

        def end() -> None:
            endings.append(self._loop.create_task(self._shut_down()))
            endings[0].add_done_callback(lambda _: self._loop.stop())

        try:
            self._loop.call_soon_threadsafe(end)
            self._looping.acquire()  # a future or a join may hang if gevent has patched meanwhile
            endings[0].result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)  # after Ctrl-C, it still runs
            self._thread.join()
            self._loop.close()
            for node in self.nodes:
                node.release_port()
                if node.booted:
                    forget_unsynced(node.directory)
        self.raise_crashes()

    @property
    def responsive(self) -> list[LocalNode]:
        """The nodes that answer clients."""
        return [node for node in self.nodes if node.responsive]

    @property
    def connected(self) -> list[LocalNode]:
        """The nodes that answer clients, and reach the other nodes."""
        return [node for node in self.responsive if node.connected]

    async def add(self, addresses: Iterable[Address | None]) -> list[LocalNode]:
        """Start a new node at each address. None leaves the choice to this supervisor."""
        before = len(self.nodes)
        for node_id, address in enumerate(addresses, before + 1):
            if address is None and self._place is not None:
                address = await self._place(node_id)
            directory = layout.node_directory(self.directory, node_id)
            self.nodes.append(LocalNode(node_id, directory, address))
        await self.start(self.nodes[before:], new=True)
        return self.nodes[before:]

    async def start(self, nodes: list[LocalNode], *, new: bool = False) -> None:
        """Wait until they are ready, unless that needs nodes that are still out of reach."""
        await self._learn_voters()
        founder = None
        if nodes and not any(n.running for n in self.nodes) and layout.is_blank(self.directory):
            founder = nodes[0]
            founder.wiped = False
            self._voters = [founder.id]
        await self.send_conditions()
        await _all(n.boot(self._runner(n, n is founder), self._conditions(n)) for n in nodes)
        await self._await_ready()
        if (founder or new) and all(node.connected for node in self.nodes):
            voters = layout.voter_count(len(self.nodes), self.config)
            async with asyncio.timeout(CONTROL_TIMEOUT):
                await on_each(self.nodes, node_commands.await_voters, voters)

    def quorum_in_reach(self) -> bool:
        voting = [n for n in self.nodes if n.connected and n.id in self._voters and not n.wiped]
        return not self._voters or 2 * len(voting) > len(self._voters)

    async def _await_ready(self) -> None:
        """If a quorum can form, wait until each node in reach is ready and known to the others."""
        if not self.quorum_in_reach():
            return
        connected = [node for node in self.nodes if node.connected]
        while any(node.running and not node.ready for node in connected):
            self._changed.clear()
            await self._changed.wait()
        await self.share_metadata([node.id for node in connected if node.running])

    async def share_metadata(self, live_ids: list[int]) -> None:
        """Wait until the nodes in reach know what any of them knows, and these nodes as live."""
        connected = self.connected
        offsets = await on_each(connected, node_commands.metadata_offset)
        await on_each(connected, node_commands.await_metadata, max(offsets, default=0), live_ids)

    async def kill(self, node: LocalNode) -> None:
        await self._learn_voters()
        stalled = node.stalled
        await node.kill()
        if stalled:
            running = [each for each in self.nodes if each.running]
            await on_each(running, NodeFaults.drop_stalled, node.address.port)
            await self.send_conditions()

    async def stop(self, node: LocalNode) -> None:
        await self._learn_voters()
        if node.running:
            node.paused = node.stalled = False
            await self.send_conditions()
            await node.stop(hand_over=True)

    async def power_off(self, node: LocalNode) -> None:
        await self.kill(node)
        layout.check_unused(node.directory)
        cut_power(node.directory)

    async def wipe(self, node: LocalNode) -> None:
        await self.kill(node)
        layout.check_unused(node.directory)
        node.wiped = True
        node.disk_full = False
        forget_unsynced(node.directory)
        with contextlib.suppress(FileNotFoundError):
            files.remove_tree(node.directory)

    async def send_conditions(self) -> None:
        """Put every running node under the conditions that now hold for it.

        A node's answer follows all the events that it has sent, so the history is then complete.
        """
        await _all(
            n.call(NodeFaults.apply, self._conditions(n)._asdict()) for n in self.nodes if n.running
        )

    def _runner(self, node: LocalNode, founds: bool) -> Runner:
        others = [] if founds else [each.address for each in self.nodes if each is not node]
        plan = NodePlan(
            node.id,
            self.config.inter_broker_listener,
            *node.address,
            node.directory,
            settings=layout.settings_of(node.id, self.config),
            join=[str(layout.reachable(a)) for a in others],
            founds=founds,
            durable=self._durable,
        )
        return self._new_runner(self.history, plan)

    def _conditions(self, node: LocalNode) -> Conditions:
        others = [each for each in self.nodes if each is not node]
        return Conditions(
            paused=node.paused,
            disk_full=node.disk_full,
            cut_ports=tuple(o.address.port for o in others if o.isolated or node.isolated),
            stalled_ports=tuple(o.address.port for o in others if o.stalled or node.stalled),
            skips=tuple(self.skips),
            rules=tuple(fault._rule for fault in self.history.faults if fault.active),
            scripted_apis=self.history.script.apis if self.history.script else (),
            recording=self.recording,
            unaware_until=self.history.unaware.until,
            boot_id=_BOOT_ID,
        )

    async def _learn_voters(self) -> None:
        ready = [node for node in self.nodes if node.ready]
        if ready:
            self._voters = await max(ready, key=lambda each: each.connected).call(
                node_commands.voters
            )

    async def _guarded(self, work: Coroutine[Any, Any, T], what: str, extra: float) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._in_progress.add(task)
        timeout = None if self.timeout is None else self.timeout + extra
        try:
            async with asyncio.timeout(timeout), self._controlling:
                return await work
        except TimeoutError:
            seconds = timeout or CONTROL_TIMEOUT  # the wait for voters is always bounded
            raise TimedOutError(f"could not {what} within {seconds:g} s") from None
        finally:
            self._in_progress.discard(task)
            work.close()

    async def _shut_down(self) -> None:
        interrupted = self._interrupt()
        if interrupted:
            await asyncio.wait(interrupted)
        try:
            if self._durable:
                async with asyncio.timeout(self.timeout):
                    with contextlib.suppress(NodeDownError):
                        await _all(n.stop(hand_over=False) for n in self.nodes if n.running)
        finally:
            await _all(node.kill() for node in self.nodes)
            await self._loop.shutdown_asyncgens()

    def _interrupt(self) -> list["asyncio.Task[Any]"]:
        for task in self._in_progress:
            task.cancel()
        return list(self._in_progress)

    def raise_crashes(self) -> None:
        reports = []
        with contextlib.suppress(IndexError):
            while True:
                reports.append(self.history.unreported_crashes.popleft())
        if reports:
            raise CrashError("\n\n".join(reports)) from None

    def forget_crashes(self) -> None:
        """For an owner that reports them itself. It covers any that the loop is noting now."""

        async def forget() -> None:
            self.history.unreported_crashes.clear()

        asyncio.run_coroutine_threadsafe(forget(), self._loop).result()

    def _on_ready(self, node_id: int) -> None:
        for node in self.nodes:
            if node.id == node_id and node.running:
                node.ready, node.wiped = True, False
        self._changed.set()

    def _on_end(self, node_id: int, removed: bool) -> None:
        for node in self.nodes:
            if node.id == node_id:
                node.mark_down()
                node.removed |= removed
        self._changed.set()
        if not removed:
            self._on_crash()

    def _on_crash(self) -> None:
        self._interrupt()
        self._loop.call_later(_ALARM_SECONDS, self._raise_alarm)

    def _raise_alarm(self) -> None:
        if self.history.unreported_crashes:
            if alarm := self.alarm:
                alarm()
            self._loop.call_later(_ALARM_SECONDS, self._raise_alarm)

    def _on_loop_error(self, _: object, context: dict[str, Any]) -> None:
        """Embedded nodes share the loop, so what escapes to it is nobody's in particular."""
        error = context.get("exception") or RuntimeError(context["message"])
        report = f"a node failed: {context['message']}: {describe(error)}"
        self.history.unreported_crashes.append(report)
        self._on_crash()


async def on_each(
    nodes: Iterable[LocalNode], command: Callable[[Any, *A], Awaitable[T]], *arguments: *A
) -> list[T]:
    """Send a command to each of these nodes at once, and give their results."""
    return await _all(node.call(command, *arguments) for node in nodes)


async def _all(works: Iterable[Awaitable[T]]) -> list[T]:
    """Let each one finish before the first failure is raised, so that none is left half done."""
    results = []
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
