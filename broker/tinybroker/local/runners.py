"""The three ways to run a node: on the supervisor's loop, as a child process, or as `serve`.

A runner lasts for one run of one node. Each has a `ControlChannel` to it, so the supervisor
treats all alike.
"""

import asyncio
import contextlib
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from tinybroker.local.conditions import Conditions
from tinybroker.local.control import ControlChannel, EmbeddedChannel, NodeDownError, SocketChannel
from tinybroker.local.history import ClusterHistory
from tinybroker.local.host import NodeHost, NodePlan, ServeHost
from tinybroker.ports.native import processes

if TYPE_CHECKING:
    from subprocess import Popen

_CHILD_MODULE = "tinybroker.local.child"


class Runner(ABC):
    """One run of one node. `pid` is that of its process, if it has one of its own."""

    channel: ControlChannel
    pid: int | None = None

    def __init__(self, history: ClusterHistory, plan: NodePlan) -> None:
        self._history = history
        self._plan = plan
        self.channel.accept(history, history.EVENTS)

    async def start(self, conditions: Conditions) -> None:
        """Start the node, which later sends `node_ready`."""
        await self.channel.call(NodeHost.boot, self._plan._asdict(), conditions._asdict())

    async def stop(self, hand_over: bool) -> None:
        """Let the node flush and end. `kill` follows."""
        await self.channel.call(NodeHost.stop, hand_over)

    @abstractmethod
    async def kill(self) -> None:
        """End the node at once, wherever `start` has got to."""


class EmbeddedRunner(Runner):
    """A `NodeHost` on the supervisor's loop."""

    def __init__(self, history: ClusterHistory, plan: NodePlan) -> None:
        self.channel = channel = EmbeddedChannel()
        self.host = NodeHost(channel.peer)
        super().__init__(history, plan)

    async def kill(self) -> None:
        await self.host.kill()


class ProcessRunner(Runner):
    """A `NodeHost` in a child process, with a socket for the channel.

    The child ends when that closes, so it cannot outlive this process.
    """

    channel: SocketChannel

    def __init__(self, history: ClusterHistory, plan: NodePlan) -> None:
        self.channel = SocketChannel()
        self._process: Popen[bytes] | None = None
        super().__init__(history, plan)

    async def start(self, conditions: Conditions) -> None:
        level = min(logging.getLogger("tinybroker").getEffectiveLevel() or 1, logging.INFO)
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        await self._spawn([_CHILD_MODULE, str(level)], env=env)
        await super().start(conditions)

    async def kill(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
        if self.pid is not None:
            await asyncio.shield(self.channel.closed)  # what it said before it died has been heard

    async def _spawn(
        self, words: list[str], *, env: Mapping[str, str] | None = None, quiet: bool = False
    ) -> None:
        process, ours = processes.start_python(["-P", "-m", *words], env=env, quiet=quiet)
        self._process = process
        self.channel.closed.add_done_callback(self._on_channel_closed)
        await self.channel.open(ours)
        self.pid = process.pid

    def _on_channel_closed(self, _: object) -> None:
        if self._process is not None:  # or it was killed from here
            self._exited(self._process.wait())

    def _exited(self, status: int) -> None:
        self._history.node_crashed(self._plan.node_id, f"its process ended with status {status}")


class ServeRunner(ProcessRunner):
    """A `tinybroker serve` process, with a `ServeHost` at the far end of the channel.

    Its plan is its command line. `flags` gives the further flags of a node, and `on_exit` is told
    if it ends unasked.
    """

    def __init__(
        self,
        flags: Callable[[int], list[str]],
        on_exit: Callable[["NodeExit"], None],
        history: ClusterHistory,
        plan: NodePlan,
    ) -> None:
        super().__init__(history, plan)
        self._on_exit = on_exit
        self._asked_to_stop = False
        self._words = serve_command(plan.host, plan.port, plan.directory) + flags(plan.node_id)
        self._words += ["--join", ",".join(plan.join)] if plan.join else []

    async def start(self, conditions: Conditions) -> None:
        words = [*self._words, "--supervised", *set_flags(self._plan.settings)]
        await self._spawn(words, quiet=True)
        self.channel.tell(ServeHost.begin, conditions._asdict())

    async def stop(self, hand_over: bool) -> None:
        if self._process is not None:
            processes.resume(self._process)
        self._asked_to_stop = True
        with contextlib.suppress(NodeDownError):  # the end of its process is the answer
            await super().stop(hand_over)

    def _exited(self, status: int) -> None:
        if status or not self._asked_to_stop:
            self._on_exit(NodeExit(self._plan.node_id, status, self._words))
            super()._exited(status)


class NodeExit(NamedTuple):
    """A `serve` process that has ended. `command` starts it again, but for the shared settings."""

    node_id: int
    status: int
    command: list[str]


def serve_command(host: str, port: int, directory: str) -> list[str]:
    """The words that start a node, in this release and in every earlier one."""
    return ["tinybroker", "serve", "--host", host, "--port", str(port), "--data-dir", directory]


def set_flags(settings: Mapping[str, str]) -> list[str]:
    return [word for name, text in settings.items() for word in ("--set", f"{name}={text}")]
