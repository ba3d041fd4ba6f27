"""The group coordinator: runs the groups' state machines on the partitions that this node leads."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import ClassVar, TypeVar

from tinybroker.coordinators.groups import offset_manager
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup
from tinybroker.coordinators.groups.consumer.patterns import TopicPatterns
from tinybroker.coordinators.groups.consumer.target_assignment import TargetAssignment
from tinybroker.coordinators.groups.evictions import eviction_record
from tinybroker.coordinators.groups.group import Caller, Committer, Group, GroupContext
from tinybroker.coordinators.groups.metadata_manager import GroupMetadataManager
from tinybroker.coordinators.groups.offsets import Partition
from tinybroker.coordinators.groups.share.group import ShareGroup
from tinybroker.coordinators.groups.state import TOPIC, GroupsState
from tinybroker.coordinators.runtime.records import CoordinatorRecord, CoordinatorResult, Steps
from tinybroker.coordinators.runtime.runtime import CoordinatorHost, CoordinatorRuntime, Sweep
from tinybroker.coordinators.runtime.shard import Shard
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.ports.slices import TimeAccount, in_slices
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import (
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    OffsetCommitValue,
)
from tinybroker_protocol.messages.write_txn_markers_request import WritableTxnMarker

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_VERIFICATIONS = 3


class GroupCoordinator:
    """The `Coordinator` of groups and their offsets. It adds time and waiting to their events."""

    TOPIC: ClassVar = TOPIC

    def __init__(self, host: CoordinatorHost) -> None:
        self._ports = host.ports
        self._tasks = host.tasks
        self._metadata = host.metadata
        self.runtime: CoordinatorRuntime[GroupsState] = CoordinatorRuntime(self, host)
        self.patterns = TopicPatterns(host.metadata, host.ports.workers)
        # The partition and producer id of each transactional commit that is being verified.
        self._verifying: dict[object, tuple[int, int]] = {}
        self._orphans_due = False
        self._assigning: set[ConsumerGroup] = set()
        self._require_room = partial(self.runtime.require_room, ErrorCode.GROUP_MAX_SIZE_REACHED)
        host.metadata.subscribe(self._on_metadata)

    def new_state(self) -> GroupsState:
        return GroupsState()

    def sweeps(self) -> list[Sweep[GroupsState]]:
        return [Sweep(lambda config: config.offsets_retention_check_interval_ms, self._expire)]

    def on_loaded(self, shard: Shard[GroupsState]) -> None:
        shard.state.loaded = True
        for group in list(shard.state.groups.values()):
            if not group.is_empty:
                self._apply(shard, group.id, GroupMetadataManager.resume)
        if shard.state.groups:
            self._remove_orphans_soon()

    def on_unloaded(self, shard: Shard[GroupsState]) -> None:
        for group in shard.state.groups.values():
            shard.state.replies += group.dismiss_waiters(ErrorCode.NOT_COORDINATOR)
        _deliver_replies(shard.state)

    async def replace(self, shard: Shard[GroupsState], target: GroupsState) -> None:
        """Members are not taken from `target`, and the live ones have to join again."""
        for group in list(shard.state.groups.values()):
            had_members = not group.is_empty
            self._delete(shard, group)
            if had_members:
                shard.write([eviction_record(group.id)])
        for group_id in target.groups:
            if shared := target.get_as(ShareGroup, group_id):
                shard.write_in_batches(shared.without_members())
            offsets = {key: each.value for key, each in target.offsets.committed(group_id).items()}
            shard.write_in_batches(offset_manager.to_records(group_id, offsets))

    def context(self) -> GroupContext:
        clock, random = self._ports.clock, self._ports.random
        config, image = self._metadata.broker_config(), self._metadata.image
        return GroupContext(
            clock.monotonic_ms(), clock.wall_ms(), config, image, random, self._require_room
        )

    async def apply(self, group_id: str, event: Callable[[GroupMetadataManager], Steps[T]]) -> T:
        shard = await self.runtime.shard_for(group_id)
        async with shard.after_commit():
            return self._apply(shard, group_id, event)

    async def apply_and_wait(
        self, group_id: str, event: Callable[[GroupMetadataManager, object], Steps[T | None]]
    ) -> T:
        """For an event that takes a waiter, and may be answered only by a later event."""
        shard = await self.runtime.shard_for(group_id)
        waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        async with shard.after_commit():
            answer = self._apply(shard, group_id, lambda group: event(group, waiter))
            return await waiter if answer is None else answer

    async def consumer_heartbeat(
        self,
        request: ConsumerGroupHeartbeatRequest,
        caller: Caller,
        visible: Callable[[str], bool] | None,
    ) -> ConsumerGroupHeartbeatResponse:
        group_id, matches = request.group_id, {}
        if request.member_epoch >= 0:
            matches = await self._match_patterns(group_id, request.subscribed_topic_regex, visible)
        shard = await self.runtime.shard_for(group_id)
        async with shard.after_commit():
            if request.member_epoch != 0 and not shard.state.get_as(ConsumerGroup, group_id):
                shard.state.refuse_if_evicted(group_id)
            return self._apply(
                shard, group_id, lambda group: group.consumer_heartbeat(request, caller, matches)
            )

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
                shard.abort_earlier_epoch(*producer)
                await self._commit(shard, group_id, committer, offsets, producer)
                return
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE)

    async def complete_transaction(self, index: int, marker: WritableTxnMarker) -> None:
        """Write a transaction's marker, which commits or drops its pending offsets."""
        shard = await self.runtime.shard_at(index)
        shard.write_marker(marker)
        for guard, subject in list(self._verifying.items()):
            if subject == (index, marker.producer_id):
                del self._verifying[guard]
        await shard.committed()

    async def read(self, group_id: str, look: Callable[[GroupsState], T]) -> T:
        return await self.runtime.run(group_id, lambda state: CoordinatorResult(look(state)))

    async def change(
        self, group_id: str, operation: Callable[[GroupsState, GroupContext], CoordinatorResult[T]]
    ) -> T:
        """For an operation with any number of records, of which the first few may be written."""
        shard = await self.runtime.shard_for(group_id)
        async with shard.after_commit():
            answer, records = operation(shard.state, self.context())
            shard.write_in_batches(records)
            return answer

    async def delete_group(self, group_id: str) -> None:
        shard = await self.runtime.shard_for(group_id)
        async with shard.after_commit():
            group = shard.state.find(group_id)
            if not group.is_empty:
                raise KafkaError(ErrorCode.NON_EMPTY_GROUP, f"Group {group_id!r} has members.")
            self._delete(shard, group)

    async def rebalance(self, group_id: str) -> None:
        """Make all members give up their partitions and get them anew."""
        await self.apply(group_id, GroupMetadataManager.rebalance)

    async def _match_patterns(
        self, group_id: str, wanted: str | None, visible: Callable[[str], bool] | None
    ) -> dict[str, list[str]]:
        """The topics that a pattern, and each of the group's own, matches now.

        A member adds only those `visible` to it, and takes away none that another has added.
        """
        shard = await self.runtime.shard_for(group_id)
        group = shard.state.groups.get(group_id)
        known = group.patterns() if group else {}
        found = {p: await self.patterns.matching(p) for p in [*known, wanted] if p}
        if visible is not None:
            for pattern, names in found.items():
                kept = frozenset(known.get(pattern, ()))
                found[pattern] = [name for name in names if name in kept or visible(name)]
        return found

    async def _commit(
        self,
        shard: Shard[GroupsState],
        group_id: str,
        committer: Committer,
        offsets: Mapping[Partition, OffsetCommitValue],
        producer: tuple[int, int] | None,
    ) -> None:
        async with shard.after_commit():
            if committer.epoch >= 0 and group_id not in shard.state.groups:
                shard.state.refuse_if_evicted(group_id)
            records = offset_manager.commit(
                shard.state, self.context(), group_id, committer, offsets
            )
            shard.write(records, producer=producer)

    def _apply(
        self,
        shard: Shard[GroupsState],
        group_id: str,
        event: Callable[[GroupMetadataManager], Steps[T]],
    ) -> T:
        try:
            return shard.apply(event(GroupMetadataManager(shard.state, self.context(), group_id)))
        finally:
            self._follow_up(shard, group_id)

    def _follow_up(self, shard: Shard[GroupsState], group_id: str) -> None:
        """Pass on the answers that an event has produced, and set the group's timer."""
        _deliver_replies(shard.state)
        shard.state.recount(group_id)
        consumers = shard.state.get_as(ConsumerGroup, group_id)
        if consumers and consumers.awaits_assignment and consumers not in self._assigning:
            self._assigning.add(consumers)
            self._tasks.spawn_sliced(self._assign(shard, consumers), TimeAccount())
        group = shard.state.groups.get(group_id)
        if group is None or group.deadlines.next_ms is None:
            shard.cancel_wake(group_id)
        else:
            shard.wake_at(
                group_id,
                group.deadlines.next_ms,
                lambda: self._apply(shard, group_id, GroupMetadataManager.expire),
            )

    async def _assign(self, shard: Shard[GroupsState], group: ConsumerGroup) -> None:
        """One target for all the changes until the group has rested. Heartbeats go on meanwhile."""
        clock = self._ports.clock
        try:
            await clock.sleep(max(0, group.rests_until_ms - clock.monotonic_ms()))
            assignment = TargetAssignment(group, self.context())
            group.assigning_epoch = assignment.epoch
            await in_slices(assignment.compute())
            if shard.state.groups.get(group.id) is group:
                shard.write(assignment.finish(clock.monotonic_ms()))
        except KafkaError as error:
            # Any other failure passes, and the next heartbeat asks again.
            if error.code is ErrorCode.MESSAGE_TOO_LARGE:
                group.assignment_error = error
        finally:
            group.awaits_assignment = False
            self._assigning.remove(group)

    def _delete(self, shard: Shard[GroupsState], group: Group) -> None:
        shard.write_in_batches(shard.state.tombstones(group))
        self._follow_up(shard, group.id)

    def _on_metadata(self, delta: MetadataDelta) -> None:
        if delta.removed_topics:
            self._remove_orphans_soon()
        for shard in self.runtime.loaded_shards():
            for group_id in shard.state.evictions.awaiting(
                shard.state.groups, delta, self._metadata.image
            ):
                self._apply(shard, group_id, GroupMetadataManager.rebalance)

    def _remove_orphans_soon(self) -> None:
        """The offsets of deleted topics. Until they are gone, OffsetFetch hides them."""

        async def sweep() -> None:
            self._orphans_due = False
            await self.runtime.visit_all(self._remove_orphans)

        if not self._orphans_due:
            self._orphans_due = True
            self._tasks.spawn(sweep())

    async def _remove_orphans(self, shard: Shard[GroupsState]) -> None:
        await _remove_offsets(
            shard,
            lambda group_id: offset_manager.orphans(shard.state, group_id, self._metadata.image),
        )

    async def _expire(self, shard: Shard[GroupsState]) -> None:
        await self._remove_orphans(shard)
        retention_ms = self._metadata.broker_config().offsets_retention_minutes * 60_000
        age_ms = self._ports.clock.age_ms
        await _remove_offsets(
            shard, partial(offset_manager.expired, shard.state, retention_ms, age_ms)
        )


async def _remove_offsets(
    shard: Shard[GroupsState], tombstones: Callable[[str], list[CoordinatorRecord]]
) -> None:
    try:
        await shard.write_for_each(shard.state.groups, tombstones)
    except KafkaError as error:
        if shard.active:
            logger.info("Offsets in partition %d stay for now: %s", shard.index, error)


def _deliver_replies(state: GroupsState) -> None:
    for waiter, response in state.replies:
        assert isinstance(waiter, asyncio.Future)
        if not waiter.done():
            waiter.set_result(response)
    state.replies.clear()
