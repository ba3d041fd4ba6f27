"""A cluster's record of one node: its port, its faults, and the link to its current run."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Concatenate

from tinybroker.config.address import Address
from tinybroker.testing.conditions import Conditions
from tinybroker.testing.host import Host, Plan
from tinybroker.testing.link import Direct, Link, LinkLostError, P, Pipe, R
from tinybroker.testing.observer import Observer

if TYPE_CHECKING:
    from subprocess import Popen

LOOPBACK = "127.0.0.1"
_CHILD_MODULE = "tinybroker.testing.child"


class Member:
    """Its methods run on the cluster's loop. Any thread may read its flags."""

    def __init__(self, node_id: int, directory: str, observer: Observer, processes: bool) -> None:
        self.id = node_id
        self.directory = directory
        self.booted = False  # at least once, so that its directory is not another cluster's
        self.running = False
        self.ready = False
        self.paused = False
        self.isolated = False
        self.stalled = False
        self.disk_full = False
        self.wiped = False  # and not yet back, so that its vote is lost
        self.removed = False
        self._observer = observer
        self._processes = processes
        self._link: Link[Host] | None = None
        self._child: tuple[Popen[bytes], Pipe[Host]] | None = None
        # Linux lets a listener share its port with a socket that is only bound. That keeps the
        # port from other programs while the node is down, and connections are still refused.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((LOOPBACK, 0))
        self.address = Address(*self._reservation.getsockname())
        if sys.platform != "linux":
            self._reservation.close()

    @property
    def responsive(self) -> bool:
        return self.ready and not self.paused

    @property
    def connected(self) -> bool:
        return self.running and not self.paused and not self.isolated

    @property
    def pid(self) -> int | None:
        return self._child[0].pid if self._child and self.running else None

    async def call(
        self,
        function: Callable[Concatenate[Host, P], Awaitable[R]],
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> R:
        if self._link is None:
            raise LinkLostError
        return await self._link.call(function, *args, **kw)

    async def boot(self, plan: Plan, conditions: Conditions) -> None:
        await self.kill()
        self._link = (
            await self._spawn() if self._processes else Direct(Host(Direct(self._observer)))
        )
        self.running = True
        try:
            await self._link.call(Host.boot, plan, conditions)
        except BaseException:
            self.mark_down()
            await self._reap()
            raise
        self.booted = True

    async def kill(self) -> None:
        self.mark_down()
        if self._child is None and self._link is not None:
            await self._link.call(Host.kill)
        await self._reap()

    async def end(
        self, how: Callable[Concatenate[Host, P], Awaitable[None]], /, *args: P.args, **kw: P.kwargs
    ) -> None:
        """Let the node's host end it, and then end its process."""
        self.ready = False
        try:
            await self.call(how, *args, **kw)
        finally:
            await self.kill()

    def mark_down(self) -> None:
        self.running = self.ready = self.paused = self.stalled = False

    def release_port(self) -> None:
        self._reservation.close()

    async def _reap(self) -> None:
        child, self._child, self._link = self._child, None, None
        if child is not None:
            process, pipe = child
            process.kill()
            process.wait()
            await asyncio.shield(pipe.lost)  # what it said before it died has been heard

    async def _spawn(self) -> Pipe[Host]:
        import subprocess

        ours, theirs = socket.socketpair()
        level = min(logging.getLogger("tinybroker").getEffectiveLevel() or 1, logging.INFO)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", _CHILD_MODULE, str(theirs.fileno()), str(level)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent, which then closes the cluster
            )
        pipe: Pipe[Host] = Pipe()
        pipe.local = self._observer
        await pipe.open(ours)
        self._child = (process, pipe)
        pipe.lost.add_done_callback(lambda _: self._notice_death(process))
        return pipe

    def _notice_death(self, process: "Popen[bytes]") -> None:
        if self.running and self._child is not None and self._child[0] is process:
            self._observer.crashed(self.id, f"its process ended with status {process.wait()}")
