"""Two processes that run on copies of one data directory."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import closing

from tinybroker.config.address import Address
from tinybroker.controller.raft.discovery import Hello
from tinybroker.controller.raft.member_set import MemberSet
from tinybroker.errors import StartupError
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer, Unreachable

logger = logging.getLogger(__name__)

_AGAIN_MS = 100
_WARNING_ROUND = 30


class TwinCheck:
    """Stops this node if it finds a twin: another process with its node id and directory id.

    It looks before the node takes part in anything, and again when another node says that it is in
    contact with one. So the process that the cluster is listening to goes on.
    `me` names no cluster, so that nobody takes it for news of where the node is.
    """

    def __init__(self, me: Hello, root: str, clock: Clock, tasks: Tasks, dialer: Dialer) -> None:
        self._me = me
        self._root = root
        self._clock = clock
        self._tasks = tasks
        self._dialer = dialer
        self._looking: asyncio.Task[None] | None = None

    async def before_start(self, members: MemberSet, seeds: Sequence[Address]) -> None:
        """A copy may advertise the original's address. A cluster of one has nobody to mislead."""
        me = self._me.sender
        if [member.key for member in members.everyone] == [me.key] and not seeds:
            return
        listed = [member.address for member in members.everyone if member.key == me.key]
        everywhere = [*(member.address for member in members.everyone), *seeds]
        await self.rule_out([me.address, *(() if listed == [me.address] else everywhere)])

    def note_answer(self, address: Address, answer: Hello) -> None:
        if answer.twin is not None and (self._looking is None or self._looking.done()):
            self._looking = self._tasks.spawn(self.rule_out([answer.twin]))

    async def rule_out(self, addresses: list[Address]) -> None:
        """Return once no twin answers there, and nobody there is in contact with one.

        Raises `StartupError`.
        """
        rounds = 0
        while True:
            asking = [self._tasks.spawn(self._ask(each)) for each in dict.fromkeys(addresses)]
            witnesses = {}
            for task in asking:
                if (answer := await task) is not None and answer.twin is not None:
                    witnesses[answer.sender.address] = answer.twin
            if not witnesses:
                return
            addresses = [*witnesses.values(), *witnesses]
            rounds += 1
            if rounds == _WARNING_ROUND:
                text = "Node %d waits: its cluster is in contact with a node of that id at %s"
                logger.warning(text, self._me.sender.node_id, addresses[0])
            await self._clock.sleep(_AGAIN_MS)

    async def _ask(self, address: Address) -> Hello | None:
        me = self._me
        try:
            with closing(self._dialer.channel(address)) as channel:
                answer = await me.exchange(channel)
        except Unreachable:
            return None
        if answer.sender.key == me.sender.key and answer.standing.run_id != me.standing.run_id:
            raise StartupError(
                f"node {me.sender.node_id} is running at {address}, and {self._root!r} is a copy"
                " of its data directory: stop one of them, or empty this one to join as a new node"
            )
        return answer
