"""An empty node's search for its cluster."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import closing

from tinybroker.config.address import Address
from tinybroker.controller.raft.discovery import ClusterName, Hello
from tinybroker.controller.raft.member_set import QuorumMember
from tinybroker.errors import StartupError
from tinybroker.ports.clock import Clock
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.rpc.channel import Channel, Dialer, Unreachable
from tinybroker.server.node.membership.identity import Identity
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import EnrolRequest

logger = logging.getLogger(__name__)

_FIRST_PAUSE_MS = 4
_LONGEST_PAUSE_MS = 200
_ENROL_TIMEOUT_MS = 5000
_FIRST_WARNING_MS = 3000
_WARNING_INTERVAL_MS = 60_000
# How long the addresses that a node was given have, before it turns to members that called it.
_SEED_PATIENCE_MS = 1000
# How long a second cluster among them has to yield, as that of a wiped founder soon does.
_CLASH_PATIENCE_MS = 3000
_FINAL_ERRORS = (ErrorCode.DUPLICATE_BROKER_REGISTRATION, ErrorCode.INVALID_REGISTRATION)


class ClusterJoiner:
    """Asks the seeds who leads, and the leader for a place. It never gives up on a silent seed."""

    def __init__(
        self,
        me: QuorumMember,
        clock: Clock,
        tasks: Tasks,
        dialer: Dialer,
        seeds: Iterable[Address],
        callers: Callable[[], Iterable[Address]],
        cluster_id: str | None,
        partitions_in: str | None,
        remnant: tuple[str, Identity] | None,
    ) -> None:
        self._me = me
        self._dialer = dialer
        self._clock = clock
        self._tasks = tasks
        self._seeds = list(dict.fromkeys(seeds))
        self._callers = callers
        self._cluster_id = cluster_id
        self._partitions_in = partitions_in
        self._remnant = remnant
        self._clash_since_ms: int | None = None
        self._probes: dict[Address, asyncio.Task[None]] = {}
        self._answers: dict[Address, Hello] = {}
        self._answered = Signal(self._clock)
        self._enrolling: Channel | None = None
        self._refusal: str | None = None

    async def join(self, *, found_if_all_empty: bool) -> Identity | None:
        """None if this node is to found the cluster, because all the seeds are empty."""
        started_ms = self._clock.monotonic_ms()
        warn_at_ms = started_ms + _FIRST_WARNING_MS
        self._ask(self._seeds)
        try:
            while True:
                cluster = self._cluster()
                if cluster is not None and (identity := await self._enrol(cluster)):
                    return identity
                if found_if_all_empty and self._all_empty():
                    return None
                now_ms = self._clock.monotonic_ms()
                if not self._seeds or (cluster is None and now_ms > started_ms + _SEED_PATIENCE_MS):
                    self._ask(self._callers())
                if now_ms >= warn_at_ms:
                    warn_at_ms = now_ms + _WARNING_INTERVAL_MS
                    logger.warning("Still waiting to join: %s", self._obstacle(cluster))
                await self._answered.wait(_LONGEST_PAUSE_MS)
        finally:
            for probe in self._probes.values():
                probe.cancel()

    def _ask(self, addresses: Iterable[Address]) -> None:
        for address in addresses:
            if address not in self._probes:
                self._probes[address] = self._tasks.spawn(self._keep_asking(address))

    async def _keep_asking(self, address: Address) -> None:
        backoff = ExponentialBackoff(_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS, multiplier=1.1)
        with closing(self._dialer.channel(address)) as channel:
            while True:
                try:
                    self._answers[address] = await Hello(None, self._me).exchange(channel)
                    self._answered.notify()
                    # The leader that was asked may be silent, or be this node before its wipe.
                    if self._enrolling and self._enrolling.address != self._leader():
                        self._enrolling.close()
                except Unreachable:
                    self._answers.pop(address, None)
                await self._clock.sleep(backoff.next_ms())

    def _silent_seeds(self) -> list[Address]:
        return [seed for seed in self._seeds if seed not in self._answers]

    def _all_empty(self) -> bool:
        """A caller is of a cluster that has outlived the disks of all the seeds."""
        in_cluster = any(each.cluster for each in self._answers.values())
        return not (in_cluster or self._silent_seeds() or list(self._callers()))

    def _cluster(self) -> ClusterName | None:
        """The one cluster that the answers, and this node's partitions, speak for."""
        clusters = {each.cluster: at for at, each in self._answers.items() if each.cluster}
        names = [f"{at} is in cluster {name.cluster_id!r}" for name, at in clusters.items()]
        if self._remnant is not None and clusters and self._remnant[1].cluster not in clusters:
            names.append(f"{self._remnant[0]!r} belongs to cluster {self._remnant[1].cluster_id!r}")
        if len(names) > 1:
            now_ms = self._clock.monotonic_ms()
            if self._clash_since_ms is None:
                self._clash_since_ms = now_ms
            if now_ms - self._clash_since_ms < _CLASH_PATIENCE_MS:
                return None
            raise StartupError(f"cannot join two clusters: {', but '.join(names)}")
        self._clash_since_ms = None
        cluster = next(iter(clusters), None)
        if cluster is not None and self._cluster_id and self._cluster_id != cluster.cluster_id:
            raise StartupError(f"cluster.id is {self._cluster_id!r}, but {names[0]}")
        return cluster

    def _leader(self) -> Address | None:
        named = [
            (each.epoch, each.leader.address) for each in self._answers.values() if each.leader
        ]
        return max(named)[1] if named else None

    async def _enrol(self, cluster: ClusterName) -> Identity | None:
        leader = self._leader()
        if leader is None:
            return None
        me = self._me
        founded_ms = max(each.standing.founded_ms for each in self._answers.values())
        request = EnrolRequest(
            founding_id=cluster.founding_id,
            node_id=me.node_id,
            directory_id=me.directory_id,
            host=me.address.host,
            port=me.address.port,
            may_vote=me.may_vote,
            holds_partitions=self._partitions_in is not None,
        )
        self._enrolling = self._dialer.channel(leader)
        try:
            with closing(self._enrolling) as channel:
                response = await channel.call(request, _ENROL_TIMEOUT_MS)
        except Unreachable as error:
            self._refusal = f"its controller advertises {leader}, and {error}"
            return None
        self._refusal = response.error_message
        if response.error_code in _FINAL_ERRORS:
            where = f" (partitions are in {self._partitions_in!r})" if self._partitions_in else ""
            raise StartupError(
                f"cannot join cluster {cluster.cluster_id!r}: {response.error_message}{where}"
            )
        if response.error_code:
            return None
        return Identity(
            *cluster, response.node_id, me.directory_id, response.roster_offset, max(founded_ms, 0)
        )

    def _obstacle(self, cluster: ClusterName | None) -> str:
        if cluster is None:
            silent = ", ".join(map(str, self._silent_seeds()))
            return f"no answer from {silent}" if silent else "no node has a cluster yet"
        if self._refusal and any(answer.leader for answer in self._answers.values()):
            return f"cluster {cluster.cluster_id!r}: {self._refusal}"
        return (
            f"cluster {cluster.cluster_id!r} has no controller;"
            " a majority of its voters must be running, with their data"
        )
