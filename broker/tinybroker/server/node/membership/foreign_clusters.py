"""What happens when two clusters meet."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress

from tinybroker.config.address import Address
from tinybroker.controller.raft.discovery import ClusterName, Hello
from tinybroker.controller.raft.driver import Quorum
from tinybroker.errors import StartupError
from tinybroker.ports.clock import Clock
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer, Unreachable

logger = logging.getLogger(__name__)

_MAX_CALLERS = 16


class ForeignCallers:
    """The calls from other clusters that have a member at this node's address.

    A node whose port the system or a supervisor picked is there by chance, and ignores them.
    """

    def __init__(self, clock: Clock) -> None:
        self.enabled = False
        self.called = Signal(clock)
        self._calls: dict[Address, Hello] = {}

    def note(self, hello: Hello) -> None:
        self._calls.pop(hello.sender.address, None)
        self._calls[hello.sender.address] = hello
        if len(self._calls) > _MAX_CALLERS:
            del self._calls[next(iter(self._calls))]
        self.called.notify()

    def addresses(self) -> list[Address]:
        return list(self._calls) if self.enabled else []

    def take(self) -> list[Hello]:
        """Each caller's latest call, which is then forgotten. A caller keeps calling."""
        calls, self._calls = self._calls, {}
        return list(calls.values()) if self.enabled else []

    async def wait(self, timeout_ms: int) -> None:
        if self.enabled:
            await self.called.until(self.addresses, timeout_ms)


class ForeignClusters:
    """Decides this node's part when one cluster finds another at a member's address.

    That is what becomes of a founder that lost its disk, and of those that joined it then. A
    cluster that is empty yields to one that is not, and the younger of two empty ones yields: its
    nodes `rejoin`. If both hold data, the younger is in the other's place, and stops.

    A node that lags may take its cluster for empty when it is not. So it acts on that only if the
    older cluster claims its own address, and otherwise leaves the first step to its leader.
    """

    def __init__(
        self,
        quorum: Quorum,
        root: str,
        tasks: Tasks,
        dialer: Dialer,
        rejoin: Callable[[list[Address]], object],
        *,
        cluster_id: str | None,
        is_founder: bool,
    ) -> None:
        self._quorum = quorum
        self._root = root
        self._tasks = tasks
        self._dialer = dialer
        self._rejoin = rejoin
        self._cluster_id = cluster_id  # the setting
        self._is_founder = is_founder
        self._taken: set[Address] = set()  # members' addresses at which another cluster answers
        self._ignored: ClusterName | None = None
        self._yielded = False

    async def watch(self, callers: ForeignCallers) -> None:
        while True:
            calls = callers.take()
            for call in calls:
                if call.cluster != self._quorum.cluster:
                    await self._judge_call(call)
            if not calls:
                await callers.called.wait()

    def note_answer(self, address: Address, answer: Hello) -> None:
        """`address` is an absent member's."""
        if answer.cluster in (None, self._quorum.cluster):
            self._taken.discard(address)
            return
        self._taken.add(address)
        ours, theirs = self._quorum.hello().standing, answer.standing
        outranked = theirs.founded_ms >= 0 and (
            not theirs.empty or theirs.founded_ms < ours.founded_ms
        )
        if ours.empty and outranked and self._speaks_for_all() and self._may_join(answer):
            self._yield_to(address, answer)

    async def _judge_call(self, call: Hello) -> None:
        ours, theirs = self._quorum.hello().standing, call.standing
        if ours.empty:
            if theirs.founded_ms <= ours.founded_ms or (
                not theirs.empty and self._speaks_for_all()
            ):
                if not self._may_join(call):
                    raise StartupError(
                        f"{self._clash(call)}: unset cluster.id, or use another port"
                    )
                self._yield_to(call.sender.address, call)
        elif not theirs.empty:
            if max(theirs.founded_ms, 0) < ours.founded_ms or self._is_alone():
                await self._stop(call)
            elif call.cluster != self._ignored:
                self._ignored = call.cluster
                logger.warning("Ignoring a call: %s, which is not the younger", self._clash(call))

    def _yield_to(self, address: Address, other: Hello) -> None:
        if not self._yielded:
            self._yielded = True
            logger.info("Rejoining: %s, which holds nothing of a user's", self._clash(other))
            self._rejoin([address, *([other.leader.address] if other.leader else [])])

    async def _stop(self, call: Hello) -> None:
        """A cluster that was founded in another's place stops whole: the call is passed on."""
        quorum = self._quorum
        others = [each.address for each in quorum.member_set.everyone if each.key != quorum.me.key]
        if self._is_founder and others:
            await asyncio.wait([self._tasks.spawn(self._pass_on(call, each)) for each in others])
        raise StartupError(
            f"{self._clash(call)}, which holds data too: empty {self._root!r} to join the first,"
            " or use another port"
        )

    async def _pass_on(self, call: Hello, address: Address) -> None:
        with suppress(Unreachable), closing(self._dialer.channel(address)) as channel:
            if (await self._quorum.hello().exchange(channel)).cluster == self._quorum.cluster:
                await call.exchange(channel, expects_member=True)

    def _speaks_for_all(self) -> bool:
        """Whether it knows all that its cluster holds, or the cluster can never go on."""
        quorum, members = self._quorum, self._quorum.member_set
        if quorum.is_leader or self._is_alone():
            return True
        left = (voter.key for voter in members.voters if voter.address not in self._taken)
        return bool(members.voters) and quorum.leader is None and not members.is_majority(left)

    def _is_alone(self) -> bool:
        return [each.key for each in self._quorum.member_set.everyone] == [self._quorum.me.key]

    def _may_join(self, other: Hello) -> bool:
        assert other.cluster is not None
        return not self._cluster_id or self._cluster_id == other.cluster.cluster_id

    def _clash(self, other: Hello) -> str:
        assert other.cluster is not None
        return (
            f"cluster {other.cluster.cluster_id!r} (at {other.sender.address}) has a member at an"
            f" address of this node's cluster, {self._quorum.cluster.cluster_id!r}"
        )
