"""Starts and ends the nodes of a `Cluster`, on a thread and a loop of its own."""

import asyncio
import contextlib
import shutil
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, Concatenate, TypeVar

from tinybroker.client.errors import ArgumentError, CrashError, TimedOutError
from tinybroker.config.broker import BrokerConfig
from tinybroker.node.system import new_event_loop
from tinybroker.testing import chores, layout, unsynced
from tinybroker.testing.conditions import Conditions, Skip
from tinybroker.testing.faulty_disk import cut_power
from tinybroker.testing.host import Host, Plan, describe
from tinybroker.testing.link import LinkLostError, P
from tinybroker.testing.member import Member
from tinybroker.testing.observer import Observer

T = TypeVar("T")

CONTROL_TIMEOUT = 60.0
_ALARM_SECONDS = 1.0


class Supervisor:
    """`run`, `check`, `close` and `raise_crashes` are for other threads, all else for the loop."""

    def __init__(
        self, directory: str, config: BrokerConfig, *, processes: bool, durable: bool
    ) -> None:
        self.members: list[Member] = []
        self.skips: list[Skip] = []
        self.observer = Observer(self._on_ready, self._on_end)
        self.closed = False
        self.alarm: Callable[[], None] | None = None  # rung while a crash goes unnoticed
        self._directory = directory
        self._config = config
        self._processes = processes
        self._durable = durable
        self._voters: list[int] = []
        self._last_id = 0
        self._changed = asyncio.Event()
        self._controlling = asyncio.Lock()
        self._in_progress: set[asyncio.Task[Any]] = set()
        self._loop = new_event_loop()
        self._loop.set_exception_handler(self._on_loop_error)
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="tinybroker-cluster", daemon=True
        )
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T], what: str = "finish") -> T:
        """Do `work` after any other, and wait for it. A crash ends the wait."""
        try:
            self.check()
        except BaseException:
            work.close()
            raise
        future = asyncio.run_coroutine_threadsafe(self._guarded(work, what), self._loop)
        try:
            return future.result()
        except BaseException:
            interrupted = future.cancelled()
            future.cancel()
            self.check()
            if interrupted:  # and another thread has been told why
                raise CrashError(f"could not {what}, since a node crashed") from None
            raise

    def check(self) -> None:
        if self.closed:
            raise ArgumentError("the cluster is closed")
        self.raise_crashes()

    def close(self) -> None:
        self.closed = True
        try:
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            for member in self.members:
                member.release_port()
                if member.booted:
                    unsynced.discard(member.directory)
        self.raise_crashes()

    async def add(self, count: int) -> list[Member]:
        added = []
        for node_id in range(self._last_id + 1, self._last_id + count + 1):
            directory = layout.node_directory(self._directory, node_id)
            added.append(Member(node_id, directory, self.observer, self._processes))
            self.members.append(added[-1])
            self._last_id = node_id
        await self.start(added, new=True)
        return added

    async def start(self, members: list[Member], *, new: bool = False) -> None:
        """Wait until they are ready, unless that needs nodes that are still out of reach."""
        await self._learn_voters()
        founder = None
        if (
            members
            and not any(m.running for m in self.members)
            and layout.is_blank(self._directory)
        ):
            founder = members[0]
            founder.wiped = False
            self._voters = [founder.id]
        await self.push()
        await _all(m.boot(self._plan(m, m is founder), self._conditions(m)) for m in members)
        await self.settle()
        if (founder or new) and all(member.connected for member in self.members):
            voters = layout.voter_count(len(self.members), self._config)
            await self.on_each(self.members, chores.await_voters, voters)

    def quorum_in_reach(self) -> bool:
        voting = [m for m in self.members if m.connected and m.id in self._voters and not m.wiped]
        return not self._voters or 2 * len(voting) > len(self._voters)

    async def settle(self) -> None:
        """If a quorum can form, wait until each node in reach is ready and known to the others."""
        if not self.quorum_in_reach():
            return
        connected = [member for member in self.members if member.connected]
        while any(member.running and not member.ready for member in connected):
            self._changed.clear()
            await self._changed.wait()
        await self.share_metadata([member.id for member in connected if member.running])

    async def share_metadata(self, live_ids: list[int]) -> None:
        """Wait until the nodes in reach know what any of them knows, and these nodes as live."""
        connected = [member for member in self.members if member.connected and member.ready]
        offsets = await self.on_each(connected, chores.metadata_offset)
        await self.on_each(connected, chores.await_metadata, max(offsets, default=0), live_ids)

    async def kill(self, member: Member) -> None:
        await self._learn_voters()
        stalled = member.stalled
        await member.kill()
        if stalled:
            running = [each for each in self.members if each.running]
            await self.on_each(running, Host.drop_stalled, member.address.port)
            await self.push()

    async def stop(self, member: Member) -> None:
        await self._learn_voters()
        if member.running:
            member.paused = member.stalled = False
            await self.push()
            await member.end(Host.stop, True)

    async def power_off(self, member: Member) -> None:
        await self.kill(member)
        cut_power(member.directory)

    async def wipe(self, member: Member) -> None:
        await self.kill(member)
        member.wiped = True
        member.disk_full = False
        unsynced.discard(member.directory)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(member.directory)

    async def push(self) -> None:
        """Put every running node under the conditions that now hold for it."""
        await _all(m.call(Host.apply, self._conditions(m)) for m in self.members if m.running)

    async def on_each(
        self,
        members: Iterable[Member],
        function: Callable[Concatenate[Host, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[T]:
        return await _all(member.call(function, *args, **kwargs) for member in members)

    def _plan(self, member: Member, founds: bool) -> Plan:
        # A founder on a port of its own choice waits to hear whether it has had a cluster before.
        address = member.address._replace(port=0) if founds else member.address
        settings = {
            **self._config.given,
            "node.id": member.id,
            "listeners": f"{self._config.inter_broker_listener}://{address}",
            "log.dirs": Path(member.directory),
        }
        join = [] if founds else [each.address for each in self.members if each is not member]
        return Plan(
            member.id, member.address.port, member.directory, settings, join, founds, self._durable
        )

    def _conditions(self, member: Member) -> Conditions:
        others = [each for each in self.members if each is not member]
        return Conditions(
            paused=member.paused,
            disk_full=member.disk_full,
            cut_ports=frozenset(o.address.port for o in others if o.isolated or member.isolated),
            stalled_ports=frozenset(o.address.port for o in others if o.stalled or member.stalled),
            skips=tuple(self.skips),
            rules=tuple(fault._rule for fault in self.observer.faults if fault.active),
        )

    async def _learn_voters(self) -> None:
        ready = [member for member in self.members if member.ready]
        if ready:
            self._voters = await max(ready, key=lambda each: each.connected).call(chores.voters)

    async def _guarded(self, work: Coroutine[Any, Any, T], what: str) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._in_progress.add(task)
        try:
            async with asyncio.timeout(CONTROL_TIMEOUT), self._controlling:
                return await work
        except TimeoutError:
            raise TimedOutError(f"could not {what} within {CONTROL_TIMEOUT:g} s") from None
        finally:
            self._in_progress.discard(task)
            work.close()

    async def _shut_down(self) -> None:
        interrupted = self._interrupt()
        if interrupted:
            await asyncio.wait(interrupted)
        try:
            if self._durable:
                async with asyncio.timeout(CONTROL_TIMEOUT):
                    with contextlib.suppress(LinkLostError):
                        await _all(m.end(Host.stop, False) for m in self.members if m.running)
        finally:
            await _all(member.kill() for member in self.members)
            await self._loop.shutdown_asyncgens()

    def _interrupt(self) -> list["asyncio.Task[Any]"]:
        for task in self._in_progress:
            task.cancel()
        return list(self._in_progress)

    def raise_crashes(self) -> None:
        reports = []
        with contextlib.suppress(IndexError):
            while True:
                reports.append(self.observer.unreported.popleft())
        if reports:
            raise CrashError("\n\n".join(reports)) from None

    def _on_ready(self, node_id: int) -> None:
        for member in self.members:
            if member.id == node_id and member.running:
                member.ready, member.wiped = True, False
        self._changed.set()

    def _on_end(self, node_id: int, removed: bool) -> None:
        for member in self.members:
            if member.id == node_id:
                member.mark_down()
                member.removed = removed
        self._changed.set()
        if not removed:
            self._on_crash()

    def _on_crash(self) -> None:
        self._interrupt()
        self._loop.call_later(_ALARM_SECONDS, self._ring)

    def _ring(self) -> None:
        if self.observer.unreported:
            if alarm := self.alarm:
                alarm()
            self._loop.call_later(_ALARM_SECONDS, self._ring)

    def _on_loop_error(self, _: object, context: dict[str, Any]) -> None:
        """Embedded nodes share the loop, so what escapes to it is nobody's in particular."""
        error = context.get("exception") or RuntimeError(context["message"])
        report = f"a node failed: {context['message']}: {describe(error)}"
        self.observer.crashes.append(report)
        self.observer.unreported.append(report)
        self._on_crash()


async def _all(works: Iterable[Awaitable[T]]) -> list[T]:
    """Let each one finish before the first failure is raised, so that none is left half done."""
    results = []
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
