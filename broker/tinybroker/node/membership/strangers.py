"""Calls from another cluster, which has a member at this node's address."""

import logging
from collections.abc import Callable

from tinybroker.config.address import Address
from tinybroker.errors import StartupError
from tinybroker.ports.clock import Clock
from tinybroker.ports.signal import Signal
from tinybroker.quorum.greeting import Greeting
from tinybroker.quorum.runtime import Quorum

logger = logging.getLogger(__name__)

_MAX_CALLERS = 16


class Strangers:
    """A founder that lost its disk starts as it first did. This keeps it from a second cluster.

    A node whose port the system picked is at that address by chance, and does not heed them.
    """

    def __init__(self, clock: Clock, rejoin: Callable[[list[Address]], object]) -> None:
        self.heeded = False
        self._rejoin = rejoin
        self._callers: dict[Address, Greeting] = {}
        self._called = Signal(clock)

    def note(self, greeting: Greeting) -> None:
        if len(self._callers) < _MAX_CALLERS:
            self._callers[greeting.sender.address] = greeting
            self._called.notify()

    def addresses(self) -> list[Address]:
        return list(self._callers) if self.heeded else []

    async def await_caller(self, timeout_ms: int) -> None:
        if self.heeded:
            await self._called.until(self.addresses, timeout_ms)

    async def watch(self, quorum: Quorum, root: str, holds_topics: Callable[[], bool]) -> None:
        def stranger() -> Greeting | None:
            callers = (self._callers[address] for address in self.addresses())
            return next((each for each in callers if each.cluster != quorum.cluster), None)

        def alone() -> bool:
            return [member.key for member in quorum.roster.everyone] == [quorum.me.key]

        await self._called.until(stranger)
        await quorum.changed.until(lambda: quorum.is_leader or not alone())
        caller = stranger()
        assert caller is not None and caller.cluster is not None
        clash = (
            f"cluster {caller.cluster.cluster_id!r} (at {caller.sender.address}) has a member at"
            f" {quorum.me.address}, but this node is in another, {quorum.cluster.cluster_id!r}"
        )
        if not alone():
            logger.warning("Ignoring a call: %s", clash)
        elif holds_topics():
            raise StartupError(
                f"{clash}, which holds topics: empty {root!r} to rejoin the first,"
                " or use another port"
            )
        else:
            logger.info("Rejoining: %s, which holds no topic", clash)
            self._rejoin([caller.sender.address, *self.addresses()])
