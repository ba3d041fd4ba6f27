"""A leader's view of its in-sync replicas. No I/O and no clock: every event brings its time."""

from collections.abc import Callable, Iterable

from tinybroker.metadata.image import PartitionState

UNKNOWN = -1
_NO_LIMIT = 2**63 - 1


class FollowerProgress:
    """What one follower has shown in this leader epoch."""

    __slots__ = (
        "broker_epoch",
        "caught_up_ms",
        "end_offset",
        "has_room",
        "last_fetch",
        "start_offset",
    )

    def __init__(self, now_ms: int) -> None:
        self.broker_epoch = UNKNOWN
        self.start_offset = UNKNOWN
        self.end_offset = UNKNOWN
        self.caught_up_ms = now_ms
        self.has_room = True
        # The leader's log end at the last fetch, and when that was. Under steady load a follower
        # never meets the log end, but on reaching this one it was caught up as of that time.
        self.last_fetch: tuple[int, int] | None = None


class Isr:
    """The in-sync replicas. They change only with the metadata; before, a change is a proposal."""

    def __init__(
        self, leader_id: int, state: PartitionState, epoch_start_offset: int, now_ms: int
    ) -> None:
        self.leader_id = leader_id
        self.epoch_start_offset = epoch_start_offset
        self.state = state
        self.proposal: tuple[int, ...] | None = None
        # The proposal's newcomers, with the broker epochs under which they caught up.
        self.joining: dict[int, int] = {}
        self.followers: dict[int, FollowerProgress] = {}
        self._awaited: list[FollowerProgress] = []
        self._follow_state(now_ms)

    @property
    def below_minimum(self) -> bool:
        return len(self.state.isr) < self.state.min_isr

    def update(self, state: PartitionState, now_ms: int) -> None:
        """Take the controller's word. A new partition epoch ends the proposal, either way."""
        if state.partition_epoch > self.state.partition_epoch:
            self.proposal, self.joining = None, {}
        self.state = state
        self._follow_state(now_ms)

    def maximal(self) -> tuple[int, ...]:
        """Everyone whom the controller may hold to be in sync, and so may elect."""
        return (*self.state.isr, *self.joining)

    def replicated_offset(self, leader_end_offset: int) -> int:
        """How far the high watermark may go."""
        if self.below_minimum:
            return UNKNOWN
        lowest = leader_end_offset
        for follower in self._awaited:
            if follower.end_offset < lowest:
                lowest = follower.end_offset
        return lowest

    def copied_offset(self) -> int:
        """How far every follower has copied the log, in sync or not, present or not."""
        ends = [follower.end_offset for follower in self.followers.values()]
        return max(0, min(ends, default=_NO_LIMIT))

    def agreed_start_offset(self, wanted_offset: int) -> int:
        """How far the leader's start may go: no replica that may be elected starts before it."""
        electable = (*self.maximal(), *self.state.elr, *self.state.last_known_elr)
        return self.lowest_start_offset(electable, wanted_offset)

    def lowest_start_offset(self, nodes: Iterable[int], at_most: int) -> int:
        """Of those nodes that are followers. One that has not fetched yet may start at 0."""
        starts = [self.followers[node].start_offset for node in nodes if node in self.followers]
        return max(0, min([at_most, *starts]))

    def appended(self, previous_end_offset: int, now_ms: int) -> None:
        """Whoever had everything was caught up until now, however long the log was idle."""
        for follower in self.followers.values():
            if follower.end_offset == previous_end_offset:
                follower.caught_up_ms = now_ms

    def fetched(
        self, follower: FollowerProgress, offset: int, leader_end_offset: int, now_ms: int
    ) -> None:
        follower.end_offset = offset
        if offset >= leader_end_offset:
            follower.caught_up_ms = now_ms
        elif follower.last_fetch is not None and offset >= follower.last_fetch[0]:
            follower.caught_up_ms = max(follower.caught_up_ms, follower.last_fetch[1])
        follower.last_fetch = (leader_end_offset, now_ms)

    def propose(
        self,
        *,
        start_offset: int,
        high_watermark: int,
        end_offset: int,
        lag_cutoff_ms: int,
        live_epoch: Callable[[int], int | None],
        may_shrink: bool,
        leader_has_room: bool = True,
        may_hand_over: bool = False,
    ) -> bool:
        """Make a proposal if one is due and none is in flight, and say whether it did.

        `live_epoch` gives a node's broker epoch, or None if it is fenced or shutting down.
        """
        if self.proposal is not None:
            return False
        needed_offset = max(high_watermark, self.epoch_start_offset)
        wanted = [self.leader_id]
        for node, follower in self.followers.items():
            lagging = follower.end_offset < end_offset and follower.caught_up_ms < lag_cutoff_ms
            if node in self.state.isr:
                in_sync = not (lagging and may_shrink)
            else:
                in_sync = (
                    not lagging
                    and follower.end_offset >= needed_offset
                    and max(0, follower.start_offset) >= start_offset
                    and follower.broker_epoch == live_epoch(node)
                    and node not in self.state.offline
                )
            if in_sync:
                wanted.append(node)
        if leader_has_room or may_hand_over:
            wanted = self.without_the_full(wanted, leader_has_room)
        if set(wanted) == set(self.state.isr):
            return False
        self.proposal = tuple(node for node in self.state.replicas if node in wanted)
        self.joining = {
            node: self.followers[node].broker_epoch for node in wanted if node not in self.state.isr
        }
        self._recount()
        return True

    def without_the_full(self, nodes: list[int], leader_has_room: bool) -> list[int]:
        """Those whose disks have room, if they are enough to take writes; or else all of them."""
        with_room = [
            node
            for node in nodes
            if (leader_has_room if node == self.leader_id else self.followers[node].has_room)
        ]
        return with_room if len(with_room) >= self.state.min_isr else nodes

    def _follow_state(self, now_ms: int) -> None:
        self.followers = {
            node: self.followers.get(node) or FollowerProgress(now_ms)
            for node in self.state.replicas
            if node != self.leader_id
        }
        self._recount()

    def _recount(self) -> None:
        self._awaited = [self.followers[node] for node in self.maximal() if node != self.leader_id]
