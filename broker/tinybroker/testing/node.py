"""A node of a `Cluster`, as a test sees it."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError
from tinybroker.local.local_node import LocalNode
from tinybroker.local.supervisor import Supervisor
from tinybroker.testing.aio import AsyncTwin, twin


class Node:
    """A node of a `Cluster`. The same object stands for it through all its restarts."""

    def __init__(self, supervisor: Supervisor, session: ClientSession, local: LocalNode) -> None:
        self._supervisor = supervisor
        self._session = session
        self._local = local

    def __repr__(self) -> str:
        return f"<Node {self.id} at {self.address}: {', '.join(self._local.problems) or 'running'}>"

    @property
    def id(self) -> int:
        return self._local.id

    @property
    def address(self) -> str:
        """Its "host:port", which a restart keeps."""
        return str(self._local.address)

    @property
    def data_dir(self) -> Path:
        return Path(self._local.directory)

    @property
    def running(self) -> bool:
        """False once it was killed, stopped, powered off or wiped. A paused node is running."""
        self._supervisor.require_owner()
        return self._local.running

    @property
    def pid(self) -> int | None:
        """Its process id, while it runs in a process of its own."""
        runner = self._local.runner
        return runner.pid if runner and self.running else None

    @property
    def aio(self) -> "AsyncNode":
        """The same methods as coroutines."""
        return AsyncNode(self)

    def kill(self) -> None:
        """End it as `kill -9` does: no shutdown code runs, and what it wrote stays."""
        self._do("killed", self._supervisor.kill(self._local))

    def stop(self) -> None:
        """Shut it down as SIGTERM does: it hands over what it leads, and flushes."""
        self._do("stopped", self._supervisor.stop(self._local))

    def power_off(self) -> None:
        """Kill it if it runs, and lose all that it has ever written but not synced."""
        self._do("powered off", self._supervisor.power_off(self._local))

    def wipe(self) -> None:
        """Kill it, and delete its data."""
        self._do("wiped", self._supervisor.wipe(self._local))

    def restart(self) -> None:
        """Start it on the same port, after stopping it if it runs.

        Returns when it is ready, or at once if it must wait for other nodes to form a quorum.
        """
        if self._local.removed:
            raise ArgumentError(f"node {self.id} was removed from the cluster")

        async def restart() -> None:
            await self._supervisor.stop(self._local)
            await self._supervisor.start([self._local])

        self._do("restarted", restart())

    def pause(self) -> None:
        """Freeze it as SIGSTOP does: its connections stay open, and nothing answers."""
        self._require_running("paused")
        self._set("paused", paused=True)

    def resume(self) -> None:
        """Undo `pause`."""
        self._set("resumed", paused=False)

    def stall_replication(self) -> None:
        """Hold up the copying of records to it and from it. It stays a live member."""
        self._require_running("stalled")
        self._set("stalled in its replication", stalled=True)

    def resume_replication(self) -> None:
        """Undo `stall_replication`."""
        self._set("let replicate again", stalled=False)

    def fill_disk(self) -> None:
        """Fail every write that needs space, but for those of the metadata log."""
        self._set("given a full disk", disk_full=True)

    def free_disk(self) -> None:
        """Undo `fill_disk`."""
        self._set("given disk space again", disk_full=False)

    def _require_running(self, done: str) -> None:
        self._supervisor.check()
        if not self.running:
            raise ArgumentError(f"node {self.id} is down, so it cannot be {done}")

    def _set(self, done: str, **flags: bool) -> None:
        async def change() -> None:
            vars(self._local).update(flags)
            await self._supervisor.send_conditions()

        self._do(done, change())

    def _do(self, done: str, work: Coroutine[Any, Any, None]) -> None:
        self._supervisor.run(work, f"get node {self.id} {done}")
        self._supervisor.history.timeline.append(f"node {self.id} was {done}")
        self._session.forget_metadata()


class AsyncNode(AsyncTwin[Node]):
    """`Node.aio`: each blocking method of a `Node`, as a coroutine."""

    kill = twin(Node.kill)
    stop = twin(Node.stop)
    power_off = twin(Node.power_off)
    wipe = twin(Node.wipe)
    restart = twin(Node.restart)
    pause = twin(Node.pause)
    resume = twin(Node.resume)
    stall_replication = twin(Node.stall_replication)
    resume_replication = twin(Node.resume_replication)
    fill_disk = twin(Node.fill_disk)
    free_disk = twin(Node.free_disk)
