"""Checks that a node is in the right cluster, and is still a member of it."""

import logging
from collections.abc import Sequence

from tinybroker.config.address import Address
from tinybroker.controller.raft.discovery import Hello
from tinybroker.controller.raft.driver import Quorum
from tinybroker.errors import NodeRemovedError, StartupError
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Unreachable
from tinybroker.server.node.membership.identity import Identity

logger = logging.getLogger(__name__)

# A removed node may be the one through which the operator awaits the answer.
_STOP_DELAY_MS = 1000
_LEADERLESS_WARNING_MS = 10_000


class IdentityCheck:
    """Asks the seeds for their cluster, and watches the member set for this node's removal.

    What it finds wrong stops the node, with a `StartupError`.
    """

    def __init__(
        self,
        clock: Clock,
        tasks: Tasks,
        identity: Identity,
        root: str,
        quorum: Quorum,
        seeds: Sequence[Address],
    ) -> None:
        self._identity = identity
        self._root = root
        self._quorum = quorum
        self._serving = False
        self._clock = clock
        self._seed_check = tasks.spawn(self._check_seeds(seeds, tasks)) if seeds else None
        tasks.spawn(self._await_removal())
        tasks.spawn(self._warn_while_leaderless())

    async def confirmed(self) -> None:
        """A node that is its own majority would be ready before it had asked anyone."""
        if self._seed_check is not None and len(self._quorum.member_set.everyone) == 1:
            await self._seed_check
        self._serving = True

    async def _check_seeds(self, seeds: Sequence[Address], tasks: Tasks) -> None:
        """Another cluster at one seed is no mistake, if any of them is a member of this one.

        That is a wiped founder's, or one that has yet to meet it.
        """
        quorum = self._quorum
        greetings = [tasks.spawn(self._greet(seed)) for seed in seeds]
        answers = {
            seed: answer
            for seed, greeting in zip(seeds, greetings, strict=True)
            if (answer := await greeting) is not None and answer.sender.key != quorum.me.key
        }
        known = {member.address for member in quorum.member_set.everyone}
        named = {*seeds, *(each.sender.address for each in answers.values())} - {quorum.me.address}
        if not known or known & named or any(a.cluster == quorum.cluster for a in answers.values()):
            return
        for seed, answer in answers.items():
            if answer.cluster is not None:
                raise StartupError(
                    f"{self._root!r} belongs to cluster {quorum.cluster.cluster_id!r},"
                    f" but {seed} is in another, {answer.cluster.cluster_id!r}"
                )

    async def _greet(self, seed: Address) -> Hello | None:
        try:
            answer = await self._quorum.probe(seed)
        except Unreachable:
            return None
        self._quorum.note_hello(answer)
        return answer

    async def _await_removal(self) -> None:
        quorum = self._quorum
        await quorum.changed.until(self._removed)
        who = f"node {quorum.me.node_id}"
        cluster = f"cluster {quorum.cluster.cluster_id!r}"
        advice = f"empty {self._root!r} to join as a new node"
        other = quorum.committed_member_set.member(quorum.me.node_id)
        if other is not None:
            raise StartupError(
                f"{who} of {cluster} is now at {other.address}, with another directory: {advice}"
            )
        if self._serving:
            await self._clock.sleep(_STOP_DELAY_MS)
        raise NodeRemovedError(f"{who} was removed from {cluster}: {advice}")

    def _removed(self) -> bool:
        me, offset = self._quorum.me, self._quorum.commit_offset
        if offset < self._identity.roster_offset:
            return False
        members = self._quorum.committed_member_set
        member = members.member(me.node_id)
        return not members.is_voter(me) if member is None else member.key != me.key

    async def _warn_while_leaderless(self) -> None:
        quorum = self._quorum
        while True:
            await quorum.changed.until(lambda: quorum.leader is None)
            if not await quorum.changed.until(lambda: quorum.leader, _LEADERLESS_WARNING_MS):
                logger.warning(
                    "Node %d finds no controller. A majority of the voters must be running: %s",
                    quorum.me.node_id,
                    ", ".join(f"node {v.node_id} at {v.address}" for v in quorum.member_set.voters),
                )
                await quorum.changed.until(lambda: quorum.leader)
