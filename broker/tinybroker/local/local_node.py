"""The supervisor's record of one node: its address, its faults, and its current run."""

import socket
from collections.abc import Awaitable, Callable
from typing import Any

from tinybroker import forks
from tinybroker.config.address import Address
from tinybroker.local.conditions import Conditions
from tinybroker.local.control import A, NodeDownError, R
from tinybroker.local.layout import LOOPBACK, free_ports
from tinybroker.local.runners import Runner
from tinybroker.ports.native import sockets


class LocalNode:
    """One node, through all its restarts. Methods run on the loop; any thread reads the flags."""

    def __init__(self, node_id: int, directory: str, address: Address | None) -> None:
        """Without an `address` it takes a free port on loopback."""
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
        self.runner: Runner | None = None
        # This keeps the port from other programs while the node is down.
        self._reservation: socket.socket | None = None
        if address is None and sockets.CAN_RESERVE_PORTS:
            self._reservation = socket.socket()
            forks.keep_from_children(self._reservation)
            sockets.allow_rebinding(self._reservation)
            self._reservation.bind((LOOPBACK, 0))
            address = Address(*self._reservation.getsockname())
        self.address = address or Address(LOOPBACK, free_ports(1))

    @property
    def responsive(self) -> bool:
        return self.ready and not self.paused

    @property
    def connected(self) -> bool:
        return self.running and not self.paused and not self.isolated

    @property
    def problems(self) -> list[str]:
        """Each way in which it is not a healthy node. Each completes "the node is"."""
        states = {
            "down": not self.running,
            "starting": self.running and not self.ready,
            "paused": self.paused,
            "isolated": self.isolated,
            "stalled in its replication": self.stalled,
            "out of disk space": self.disk_full,
        }
        return [name for name, holds in states.items() if holds]

    async def call(self, command: Callable[[Any, *A], Awaitable[R]], *arguments: *A) -> R:
        if self.runner is None:
            raise NodeDownError
        return await self.runner.channel.call(command, *arguments)

    async def boot(self, runner: Runner, conditions: Conditions) -> None:
        await self.kill()
        self.runner, self.running = runner, True
        try:
            await runner.start(conditions)
        except BaseException:
            await self.kill()
            raise
        self.booted = True

    async def stop(self, *, hand_over: bool) -> None:
        self.ready = False
        try:
            if self.runner is not None:
                await self.runner.stop(hand_over)
        finally:
            await self.kill()

    async def kill(self) -> None:
        self.mark_down()
        runner, self.runner = self.runner, None
        if runner is not None:
            await runner.kill()

    def mark_down(self) -> None:
        self.running = self.ready = self.paused = self.stalled = False

    def release_port(self) -> None:
        if self._reservation is not None:
            self._reservation.close()
