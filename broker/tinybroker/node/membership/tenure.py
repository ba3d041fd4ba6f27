"""Checks that a node still has the place that its directory says it has."""

import logging
from collections.abc import Sequence

from tinybroker.client.channel import Unreachable
from tinybroker.config.address import Address
from tinybroker.errors import NodeRemovedError, StartupError
from tinybroker.node.membership.identity import Identity
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.runtime import Quorum

logger = logging.getLogger(__name__)

# A removed node may be the one through which the operator awaits the answer.
_FAREWELL_MS = 1000
_LEADERLESS_COMPLAINT_MS = 10_000


class Tenure:
    """What it finds wrong stops the node, with a `StartupError`."""

    def __init__(
        self,
        identity: Identity,
        root: str,
        quorum: Quorum,
        journal: Journal,
        seeds: Sequence[Address],
    ) -> None:
        self._identity = identity
        self._root = root
        self._quorum = quorum
        self._journal = journal
        self._serving = False
        tasks = quorum.dialer.tasks
        self._checks = [tasks.spawn(self._check_seed(seed)) for seed in seeds]
        tasks.spawn(self._await_expulsion())
        tasks.spawn(self._explain_waits())

    async def confirmed(self) -> None:
        """A node that is its own majority would be ready before it had asked anyone."""
        if len(self._quorum.roster.everyone) == 1:
            for check in self._checks:
                await check
        self._serving = True

    async def _check_seed(self, seed: Address) -> None:
        quorum = self._quorum
        try:
            answer = await quorum.greeting().probe(quorum.dialer, seed)
        except Unreachable:
            return
        # Another cluster at a member's address is a wiped founder, which will soon be told.
        known = [member.address for member in quorum.roster.everyone]
        if answer.cluster is None or answer.cluster == quorum.cluster:
            quorum.meet(answer)
        elif known and answer.sender.address not in known:
            raise StartupError(
                f"{self._root!r} belongs to cluster {quorum.cluster.cluster_id!r},"
                f" but {seed} is in another, {answer.cluster.cluster_id!r}"
            )

    async def _await_expulsion(self) -> None:
        quorum = self._quorum
        await quorum.changed.until(self._expelled)
        who = f"node {quorum.me.node_id}"
        cluster = f"cluster {quorum.cluster.cluster_id!r}"
        advice = f"empty {self._root!r} to join as a new node"
        heir = self._journal.mark_at(quorum.commit_offset).roster.member(quorum.me.node_id)
        if heir is not None:
            raise StartupError(
                f"{who} of {cluster} is now at {heir.address}, with another directory: {advice}"
            )
        if self._serving:
            await quorum.dialer.ports.clock.sleep(_FAREWELL_MS)
        raise NodeRemovedError(f"{who} was removed from {cluster}: {advice}")

    def _expelled(self) -> bool:
        me, offset = self._quorum.me, self._quorum.commit_offset
        if offset < self._identity.roster_offset:
            return False
        roster = self._journal.mark_at(offset).roster
        member = roster.member(me.node_id)
        return not roster.is_voter(me) if member is None else member.key != me.key

    async def _explain_waits(self) -> None:
        quorum = self._quorum
        while True:
            await quorum.changed.until(lambda: quorum.leader is None)
            if not await quorum.changed.until(lambda: quorum.leader, _LEADERLESS_COMPLAINT_MS):
                logger.warning(
                    "Node %d finds no controller. A majority of the voters must be running: %s",
                    quorum.me.node_id,
                    ", ".join(f"node {v.node_id} at {v.address}" for v in quorum.roster.voters),
                )
                await quorum.changed.until(lambda: quorum.leader)
