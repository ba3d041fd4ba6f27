"""The share partitions that this node leads, for as long as their groups have sessions here."""

from collections.abc import Callable
from functools import partial

from tinybroker.config.group import GroupConfig
from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.share.partition_leader import (
    ShareContext,
    SharePartitionLeader,
    ShareUsage,
)
from tinybroker.coordinators.share.persister import AskCoordinator, Persister
from tinybroker.coordinators.share.sessions import ShareSession, ShareSessionCache
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.ports.slices import Paced
from tinybroker_protocol.errors import ErrorCode, KafkaError

MAX_SHARE_PARTITIONS = 100_000

# The coordinator's reasons, as a client of a partition's leader understands them.
_FOR_CLIENTS = {
    ErrorCode.FENCED_LEADER_EPOCH: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.FENCED_STATE_EPOCH: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.GROUP_ID_NOT_FOUND: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
}


def for_client(error: KafkaError) -> KafkaError:
    return KafkaError(_FOR_CLIENTS.get(error.code, error.code), error.message)


class GroupPartitions:
    """One group's share partitions on this node, and their persister."""

    def __init__(
        self,
        group_id: str,
        host: CoordinatorHost,
        usage: ShareUsage,
        ask: AskCoordinator,
        on_idle: Callable[[], None],
    ) -> None:
        clock, tasks = host.ports.clock, host.tasks
        self.partitions: dict[TopicIdPartition, SharePartitionLeader] = {}
        self.persister = Persister(group_id, clock, tasks, ask, self.drop, on_idle)
        self.context = ShareContext(clock, tasks, usage, self.config, self.persister.enqueue)
        self._id = group_id
        self._metadata = host.metadata

    def config(self) -> GroupConfig:
        own = self._metadata.image.group_configs.get(self._id, {})
        return GroupConfig.resolve(self._metadata.broker_config(), own)

    def open(self, topic_id: bytes, leader: LeaderPartition) -> SharePartitionLeader:
        """The partition's, which may have yet to load."""
        partition = self.partitions.get((topic_id, leader.partition))
        if partition is not None:
            if partition.leader is leader:
                return partition
            self.drop(partition, KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER))
        if self.context.usage.partitions >= MAX_SHARE_PARTITIONS:
            message = f"Share groups already read {MAX_SHARE_PARTITIONS} partitions on this node."
            raise KafkaError(ErrorCode.POLICY_VIOLATION, message)
        partition = SharePartitionLeader(topic_id, leader, self.context)
        self.partitions[partition.key] = partition
        self.context.usage.partitions += 1
        partition.save()
        return partition

    def drop(self, partition: SharePartitionLeader, error: KafkaError) -> None:
        if partition.error is None:
            del self.partitions[partition.key]
            self.context.usage.partitions -= 1
            partition.close(error)
            self.persister.progressed.notify()


class SharePartitionManager:
    """A group's partitions are dropped once it has no session here, and all is saved."""

    def __init__(self, host: CoordinatorHost, ask: AskCoordinator) -> None:
        self.sessions = ShareSessionCache(host.metadata.broker_config, self._session_ended)
        self._host = host
        self._ask = ask
        self._usage = ShareUsage()
        self._groups: dict[str, GroupPartitions] = {}
        self._review_is_due = False
        host.metadata.subscribe(self._on_metadata)

    def group(self, group_id: str) -> GroupPartitions:
        """For a group that has a session."""
        if group_id not in self._groups:
            on_idle = partial(self._drop_if_unused, group_id)
            group = GroupPartitions(group_id, self._host, self._usage, self._ask, on_idle)
            self._groups[group_id] = group
        return self._groups[group_id]

    async def catch_up(self) -> None:
        """End the locks that are too old by the calendar, which a test may have moved."""
        age_ms = self._host.ports.clock.age_ms
        timeout_ms = self._host.metadata.broker_config().offsets_commit_timeout_ms
        for group in list(self._groups.values()):
            most_ms = group.config().share_record_lock_duration_ms
            for each in group.partitions.values():
                each.release(lambda lock: age_ms(lock.taken_ms) >= most_ms)  # noqa: B023
            await group.persister.settle(
                {p: p.version for p in group.partitions.values()}, timeout_ms
            )

    def _session_ended(self, session: ShareSession) -> None:
        if group := self._groups.get(session.group_id):
            is_last = not self.sessions.has_group(session.group_id)
            for partition in list(group.partitions.values()):
                partition.release(lambda lock: lock.member_id == session.member_id)
                if is_last and not partition.is_loaded:  # or its load might be retried for ever
                    group.drop(partition, KafkaError(ErrorCode.SHARE_SESSION_NOT_FOUND))
            self._drop_if_unused(session.group_id)

    def _drop_if_unused(self, group_id: str) -> None:
        group = self._groups.get(group_id)
        if group and not (group.persister.is_busy or self.sessions.has_group(group_id)):
            for partition in list(self._groups.pop(group_id).partitions.values()):
                group.drop(partition, KafkaError(ErrorCode.SHARE_SESSION_NOT_FOUND))

    def _on_metadata(self, delta: MetadataDelta) -> None:
        if self._groups and (delta.partitions or delta.removed_topics) and not self._review_is_due:
            self._review_is_due = True
            self._host.tasks.spawn_sliced(self._drop_resigned())

    async def _drop_resigned(self) -> None:
        self._review_is_due = False
        async for group in Paced(self._groups.values()):
            for partition in [each for each in group.partitions.values() if not each.leader.active]:
                group.drop(partition, KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER))
