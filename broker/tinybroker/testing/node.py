"""A node of a `Cluster`, as a test sees it."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from tinybroker.client.errors import ArgumentError
from tinybroker.client.session import Session
from tinybroker.testing.member import Member
from tinybroker.testing.supervisor import Supervisor


class Node:
    """The same object stands for a node through all its restarts."""

    def __init__(self, supervisor: Supervisor, session: Session, member: Member) -> None:
        self._supervisor = supervisor
        self._session = session
        self._member = member

    def __repr__(self) -> str:
        return f"<Node {self.id} at {self.address}: {', '.join(self._afflictions()) or 'running'}>"

    @property
    def id(self) -> int:
        return self._member.id

    @property
    def address(self) -> str:
        """Its "host:port", which a restart keeps."""
        return str(self._member.address)

    @property
    def data_dir(self) -> Path:
        return Path(self._member.directory)

    @property
    def running(self) -> bool:
        """False once it was killed, stopped, powered off or wiped. A paused node is running."""
        return self._member.running

    @property
    def pid(self) -> int | None:
        """Its process id, while it runs in a process of its own."""
        return self._member.pid

    def kill(self) -> None:
        """End it as `kill -9` does: no shutdown code runs, and what it wrote stays."""
        self._do("killed", self._supervisor.kill(self._member))

    def stop(self) -> None:
        """Shut it down as SIGTERM does: it hands over what it leads, and flushes."""
        self._do("stopped", self._supervisor.stop(self._member))

    def power_off(self) -> None:
        """Kill it if it runs, and lose all that it has ever written but not synced."""
        self._do("powered off", self._supervisor.power_off(self._member))

    def wipe(self) -> None:
        """Kill it, and delete its data."""
        self._do("wiped", self._supervisor.wipe(self._member))

    def restart(self) -> None:
        """Start it on the same port, after stopping it if it runs.

        Returns when it is ready, or at once if it must wait for other nodes to form a quorum.
        """
        if self._member.removed:
            raise ArgumentError(f"node {self.id} was removed from the cluster")

        async def restart() -> None:
            await self._supervisor.stop(self._member)
            await self._supervisor.start([self._member])

        self._do("restarted", restart())

    def pause(self) -> None:
        """Freeze it as SIGSTOP does: its connections stay open, and nothing answers."""
        self._require_running("paused")
        self._set("paused", paused=True)

    def resume(self) -> None:
        self._set("resumed", paused=False)

    def stall_replication(self) -> None:
        """Hold up the copying of records to it and from it. It stays a live member."""
        self._require_running("stalled")
        self._set("stalled in its replication", stalled=True)

    def resume_replication(self) -> None:
        self._set("let replicate again", stalled=False)

    def fill_disk(self) -> None:
        """Fail every write that needs space, but for those of the metadata log."""
        self._set("given a full disk", disk_full=True)

    def free_disk(self) -> None:
        self._set("given disk space again", disk_full=False)

    def _afflictions(self) -> list[str]:
        member = self._member
        states = {
            "down": not member.running,
            "starting": member.running and not member.ready,
            "paused": member.paused,
            "isolated": member.isolated,
            "stalled in its replication": member.stalled,
            "out of disk space": member.disk_full,
        }
        return [name for name, holds in states.items() if holds]

    def _require_running(self, done: str) -> None:
        self._supervisor.check()
        if not self.running:
            raise ArgumentError(f"node {self.id} is down, so it cannot be {done}")

    def _set(self, done: str, **flags: bool) -> None:
        async def change() -> None:
            vars(self._member).update(flags)
            await self._supervisor.push()

        self._do(done, change())

    def _do(self, done: str, work: Coroutine[Any, Any, None]) -> None:
        self._supervisor.run(work, f"get node {self.id} {done}")
        self._supervisor.observer.events.append(f"node {self.id} was {done}")
        self._session.forget()
