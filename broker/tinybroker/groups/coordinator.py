"""The group coordinator: runs the groups' state machines on the partitions that this node leads."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic_names import OFFSETS_TOPIC
from tinybroker.coordination.records import Outcome, Steps
from tinybroker.coordination.runtime import Runtime
from tinybroker.coordination.shard import Shard
from tinybroker.groups import offset_requests
from tinybroker.groups.classic.group import ClassicGroup
from tinybroker.groups.consumer.group import ConsumerGroup
from tinybroker.groups.consumer.patterns import TopicPatterns
from tinybroker.groups.context import Committer, Context
from tinybroker.groups.formats import FORMATS
from tinybroker.groups.housekeeping import Housekeeping
from tinybroker.groups.membership import Membership
from tinybroker.groups.offsets import Partition
from tinybroker.groups.state import MAX_GROUPS, GroupsState
from tinybroker.metadata.view import MetadataView
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.offset_commit_value import OffsetCommitValue

__all__ = ["OFFSETS_TOPIC", "GroupCoordinator"]

T = TypeVar("T")

_MAX_VERIFICATIONS = 3


class GroupCoordinator:
    """Every answer, and every refusal, waits until the state that it came from is committed."""

    def __init__(
        self, ports: Ports, tasks: Tasks, metadata: MetadataView, config: Callable[[], BrokerConfig]
    ) -> None:
        self._ports = ports
        self._metadata = metadata
        self._config = config
        self.runtime = Runtime(
            ports,
            tasks,
            metadata,
            topic=OFFSETS_TOPIC,
            formats=FORMATS,
            new_state=GroupsState,
            commit_timeout_ms=lambda: config().offsets_commit_timeout_ms,
            on_loaded=self._on_loaded,
            on_unloaded=self._on_unloaded,
        )
        self._housekeeping = Housekeeping(self.runtime, ports.clock, tasks, metadata, config)
        self.patterns = TopicPatterns(metadata, ports.workers)
        # The partition and producer id of each transactional commit that is being verified.
        self._verifying: dict[object, tuple[int, int]] = {}

    def start(self) -> None:
        self._housekeeping.start()

    async def catch_up(self) -> None:
        await self._housekeeping.catch_up()

    def context(self) -> Context:
        clock, random = self._ports.clock, self._ports.random
        image = self._metadata.image
        return Context(clock.monotonic_ms(), clock.wall_ms(), self._config(), image, random)

    async def apply(self, group_id: str, event: Callable[[Membership], Steps[T]]) -> T:
        shard = await self.runtime.shard_for(group_id)
        async with shard.settling():
            return self._apply(shard, group_id, event)

    async def apply_and_wait(
        self, group_id: str, event: Callable[[Membership, object], Steps[T | None]]
    ) -> T:
        """For an event that takes a waiter, and may be answered only by a later event."""
        shard = await self.runtime.shard_for(group_id)
        waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        async with shard.settling():
            answer = self._apply(shard, group_id, lambda group: event(group, waiter))
            return await waiter if answer is None else answer

    async def match_patterns(
        self, group_id: str, wanted: str | None, visible: Callable[[str], bool] | None = None
    ) -> dict[str, list[str]]:
        """The topics that a pattern, and each of the group's own, matches now.

        A member adds only those `visible` to it, and takes away none that another has added.
        """
        shard = await self.runtime.shard_for(group_id)
        group = shard.state.groups.get(group_id)
        known = group.matches if isinstance(group, ConsumerGroup) else {}
        found = {p: await self.patterns.matching(p) for p in [*known, wanted] if p}
        if visible is not None:
            for pattern, names in found.items():
                kept = frozenset(known.get(pattern, ()))
                found[pattern] = [name for name in names if name in kept or visible(name)]
        return found

    async def commit_offsets(
        self, group_id: str, committer: Committer, offsets: Mapping[Partition, OffsetCommitValue]
    ) -> None:
        shard = await self.runtime.shard_for(group_id)
        await self._commit(shard, group_id, committer, offsets, None)

    async def commit_in_transaction(
        self,
        group_id: str,
        committer: Committer,
        offsets: Mapping[Partition, OffsetCommitValue],
        producer: tuple[int, int],
        verify: Callable[[int], Awaitable[object]],
    ) -> None:
        """`verify` raises unless the producer's open transaction includes the given partition."""
        shard = await self.runtime.shard_for(group_id)
        # After a marker, the verdict may be about a transaction that is over. Offsets written on
        # its strength would hang, or slip into the next one.
        for _ in range(_MAX_VERIFICATIONS):
            guard = object()
            self._verifying[guard] = shard.index, producer[0]
            try:
                await verify(shard.index)
            finally:
                no_marker_came = self._verifying.pop(guard, None) is not None
            if no_marker_came:
                await self._commit(shard, group_id, committer, offsets, producer)
                return
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE)

    async def complete_transaction(
        self,
        index: int,
        producer_id: int,
        producer_epoch: int,
        coordinator_epoch: int,
        committed: bool,
        transaction_version: int = 0,
    ) -> None:
        """Write a transaction's marker, which commits or drops its pending offsets."""
        shard = await self.runtime.shard_at(index)
        shard.write_marker(
            producer_id, producer_epoch, coordinator_epoch, committed, transaction_version
        )
        for guard, subject in list(self._verifying.items()):
            if subject == (index, producer_id):
                del self._verifying[guard]
        await shard.committed()

    async def fetch_offsets(
        self,
        group_id: str,
        partitions: Iterable[Partition] | None,
        *,
        require_stable: bool = False,
        member_id: str | None = None,
        member_epoch: int = -1,
    ) -> offset_requests.Fetched:
        return await self.runtime.run(
            group_id,
            lambda state: offset_requests.fetch(
                state,
                self._metadata.image,
                group_id,
                partitions,
                require_stable=require_stable,
                member_id=member_id,
                member_epoch=member_epoch,
            ),
        )

    async def read(self, group_id: str, look: Callable[[GroupsState], T]) -> T:
        return await self.runtime.run(group_id, lambda state: Outcome(look(state)))

    async def delete_group(self, group_id: str) -> None:
        shard = await self.runtime.shard_for(group_id)
        async with shard.settling():
            group = shard.state.find(group_id)
            if not group.is_empty:
                raise KafkaError(ErrorCode.NON_EMPTY_GROUP, f"Group {group_id!r} has members.")
            shard.write_in_batches(shard.state.tombstones(group))
            self._follow_up(shard, group_id)

    async def rebalance(self, group_id: str) -> None:
        """Make all members give up their partitions and get them anew."""
        await self.apply(group_id, Membership.rebalance)

    async def reset(self) -> None:
        """Drop every group and offset that this node coordinates. Live members join again."""
        shards = await self.runtime.all_shards()
        for shard in shards:
            state = shard.state
            if len(state.dropped) > MAX_GROUPS:
                state.dropped.clear()
            for group in list(state.groups.values()):
                if not group.is_empty:
                    state.dropped.add(group.id)
                shard.write_in_batches(state.tombstones(group))
                self._follow_up(shard, group.id)
        for shard in shards:
            await shard.committed()

    async def _commit(
        self,
        shard: Shard[GroupsState],
        group_id: str,
        committer: Committer,
        offsets: Mapping[Partition, OffsetCommitValue],
        producer: tuple[int, int] | None,
    ) -> None:
        async with shard.settling():
            records = offset_requests.commit(
                shard.state, self.context(), group_id, committer, offsets
            )
            shard.write(records, producer=producer)

    def _apply(
        self, shard: Shard[GroupsState], group_id: str, event: Callable[[Membership], Steps[T]]
    ) -> T:
        try:
            return shard.apply(event(Membership(shard.state, self.context(), group_id)))
        finally:
            self._follow_up(shard, group_id)

    def _follow_up(self, shard: Shard[GroupsState], group_id: str) -> None:
        """Pass on the answers that an event has produced, and set the group's timer."""
        _deliver_replies(shard.state)
        group = shard.state.groups.get(group_id)
        if group is None or group.deadlines.next_ms is None:
            shard.cancel_wake(group_id)
        else:
            shard.wake_at(
                group_id,
                group.deadlines.next_ms,
                lambda: self._apply(shard, group_id, Membership.expire),
            )

    def _on_loaded(self, shard: Shard[GroupsState]) -> None:
        shard.state.loaded = True
        for group in list(shard.state.groups.values()):
            if not group.is_empty:
                self._apply(shard, group.id, Membership.resume)
        if shard.state.groups:
            self._housekeeping.sweep_orphans_soon()

    def _on_unloaded(self, shard: Shard[GroupsState]) -> None:
        for group in shard.state.groups.values():
            if isinstance(group, ClassicGroup):
                shard.state.replies += group.dismiss_waiters(ErrorCode.NOT_COORDINATOR)
        _deliver_replies(shard.state)


def _deliver_replies(state: GroupsState) -> None:
    for waiter, response in state.replies:
        assert isinstance(waiter, asyncio.Future)
        if not waiter.done():
            waiter.set_result(response)
    state.replies.clear()
