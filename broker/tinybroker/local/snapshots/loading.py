"""The steps of a restore that run beside a node. Each can be repeated after an election."""

import asyncio
import contextlib
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from tinybroker.controller.admin.topics import create_topics
from tinybroker.controller.operation import ControllerContext, ControllerResult
from tinybroker.controller.partitions.placement import fitting_factor
from tinybroker.coordinators.groups import offset_manager
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.groups.state import GroupsState
from tinybroker.coordinators.runtime.runtime import Coordinator
from tinybroker.coordinators.schemas.coordinator import SchemaCoordinator
from tinybroker.errors import ArgumentError
from tinybroker.local.emptying import emptying
from tinybroker.local.snapshots import file, schemas, settings, share_groups
from tinybroker.local.snapshots.file import Contents, SavedPartition, SnapshotReader
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.metadata.cache import config_in_force
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.replay import replay
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import OffsetCommitValue
from tinybroker_protocol.messages.create_topics_request import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)
from tinybroker_protocol.records import EXTENT, LOG_OVERHEAD, NO_PRODUCER_ID

_LEADER_EPOCH = struct.Struct(">i")  # it follows a batch's length
_MAX_UNCOMMITTED_RUNS = 8
_COMMIT_TIMEOUT_MS = 5000
# The step is tried again after these.
_PASSING = (
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_CONTROLLER,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
)


async def replace_topics(node: BrokerServer, path: str, checksum: int, only_check: bool) -> bool:
    """Empty the metadata and create the topics, in one step. False but on the controller."""
    controller = node.components.active_controller
    if controller.is_active:
        with _unless_passing(), _reading(path, checksum) as reader:
            await controller.run(partial(_replacing, node, reader.contents, only_check))
            return True
    return False


async def load_records(node: BrokerServer, path: str, checksum: int) -> list[tuple[str, int]]:
    """Fill the partitions that this node leads. Returns those that all in-sync replicas have."""
    written, done = [], []
    with _reading(path, checksum) as reader:
        for topic in reader.contents.topics:
            for index, partition in enumerate(topic.partitions):
                with _unless_passing():
                    leader = node.components.replicas.leader(topic.name, index)
                    await _fill(leader, reader, partition)
                    written.append((topic.name, leader, partition))
    for name, leader, partition in written:
        with _unless_passing():
            await leader.committed(partition.end_offset, _COMMIT_TIMEOUT_MS)
            if await leader.start_agreed(_COMMIT_TIMEOUT_MS):
                await leader.flush()
                done.append((name, leader.partition))
    return done


async def create_internal_topics(node: BrokerServer, path: str, checksum: int) -> bool:
    """Those of the coordinators that the snapshot has something for."""
    with _unless_passing(), _reading(path, checksum) as reader:
        for kind, builder in SHARD_BUILDERS.items():
            if builder.part(reader.contents):
                await node.components.topic_creator.ensure(kind.TOPIC.name)
        return True
    return False


async def load_coordinators(node: BrokerServer, path: str, checksum: int) -> tuple[int, int]:
    """Replace the shards that this node leads. Returns their number, and that of the cluster's."""
    components = node.components
    kinds = [kind for kind in SHARD_BUILDERS if kind.TOPIC.name in components.metadata.image.topics]
    total = sum(len(components.metadata.image.topics[kind.TOPIC.name].partitions) for kind in kinds)
    replaced = 0
    with _unless_passing(), _reading(path, checksum) as reader:
        for kind in kinds:
            runtime = components.coordinators[kind].runtime
            shards = await runtime.all_shards()
            targets = SHARD_BUILDERS[kind].build(node, reader.contents)
            await runtime.replace(targets)
            for shard in shards:
                if shard.index in targets:
                    await shard.flush()
            replaced += sum(shard.active for shard in shards)
    return replaced, total


def _group_shards(node: BrokerServer, contents: Contents) -> dict[int, GroupsState]:
    """Each offset counts as committed now. It has no leader epoch, since the logs have new ones."""
    runtime = node.components.coordinators[GroupCoordinator].runtime
    topics, now_ms = node.components.metadata.image.topics, node.ports.clock.wall_ms()
    shards: dict[int, GroupsState] = {}
    for group, topic, partition, offset, metadata in contents.offsets:
        value = OffsetCommitValue(
            offset=offset, metadata=metadata, commit_timestamp=now_ms, topic_id=topics[topic].id
        )
        if (index := runtime.index_for(group)) not in shards:
            shards[index] = GroupsState()
        for record in offset_manager.to_records(group, {(topic, partition): value}):
            shards[index].replay(record, 0, NO_PRODUCER_ID)
    context = node.components.coordinators[GroupCoordinator].context()
    for shared in contents.share_groups:
        state = shards.setdefault(runtime.index_for(shared.id), GroupsState())
        share_groups.restore(shared, state, context)
    return shards


class ShardBuilder(NamedTuple):
    """A coordinator's part of a snapshot, and what makes the state of each shard from that."""

    part: Callable[[Contents], object]
    build: Callable[[BrokerServer, Contents], Mapping[int, Any]]


SHARD_BUILDERS: Mapping[type[Coordinator[Any]], ShardBuilder] = {
    GroupCoordinator: ShardBuilder(
        lambda contents: contents.offsets or contents.share_groups, _group_shards
    ),
    SchemaCoordinator: ShardBuilder(
        lambda contents: contents.schemas,
        lambda _, contents: {0: schemas.restored(contents.schemas)},
    ),
}


def _replacing(
    node: BrokerServer, contents: Contents, only_check: bool, context: ControllerContext
) -> ControllerResult[None]:
    """It is tried out on a copy of the image, so that a refusal changes nothing."""
    if only_check:
        schemas.restored(contents.schemas)
    changes = list(emptying(context).records)
    image = context.image.copy()
    replay(image, changes, MetadataDelta())
    config = config_in_force(node.components.metadata.static_config, image, node.components.node_id)
    changes += share_groups.config_records(contents, config)
    topics = []
    for topic in contents.topics:
        own = settings.restored(topic, config, contents.saved_ms, node.ports.clock.wall_ms())
        factor = topic.replication_factor
        topics.append(
            CreatableTopic(
                name=topic.name,
                num_partitions=len(topic.partitions),
                replication_factor=-1 if factor is None else fitting_factor(image, factor),
                configs=[CreatableTopicConfig(name=key, value=own[key]) for key in own],
            )
        )
    emptied = context._replace(image=image, config=config)
    steps = create_topics(emptied, CreateTopicsRequest(topics=topics))
    try:
        while True:
            replay(image, batch := next(steps), MetadataDelta())
            changes += batch
    except StopIteration as stop:
        response = stop.value
    for result in response.topics:
        if result.error_code != ErrorCode.NONE:
            raise KafkaError(result.error_code, f"topic {result.name!r}: {result.error_message}")
    return ControllerResult([] if only_check else changes, None)


async def _fill(leader: LeaderPartition, reader: SnapshotReader, partition: SavedPartition) -> None:
    """Go on from where the log ends, which an earlier leader may have got to."""
    if leader.log_end_offset < partition.start_offset:
        await leader.start_at(partition.start_offset)
    if leader.log_end_offset >= partition.end_offset:
        return
    for number, (run, positions) in enumerate(reader.batches(partition), 1):
        end_offset = leader.log_end_offset
        if new := [each for each in positions if EXTENT.unpack_from(run, each)[0] >= end_offset]:
            for position in new:
                _LEADER_EPOCH.pack_into(run, position + LOG_OVERHEAD, leader.leader_epoch)
            leader.append_placed(memoryview(run)[new[0] :])
        if number % _MAX_UNCOMMITTED_RUNS == 0:  # or the followers would drop out of the ISR
            await leader.committed(end_offset, _COMMIT_TIMEOUT_MS)
        await asyncio.sleep(0)
    if leader.log_end_offset != partition.end_offset:
        raise KafkaError(
            ErrorCode.CORRUPT_MESSAGE,
            f"the batches of {leader.log.topic}-{leader.partition} end at offset "
            f"{leader.log_end_offset}, and not at {partition.end_offset}",
        )


@contextlib.contextmanager
def _reading(path: str, checksum: int) -> Iterator[SnapshotReader]:
    """Only a `KafkaError` keeps its type on the way to the supervisor."""
    try:
        with file.reading(path, checksum) as reader:
            yield reader
    except ArgumentError as error:
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, str(error)) from None


@contextlib.contextmanager
def _unless_passing() -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        if error.code not in _PASSING:
            raise


COMMANDS = (replace_topics, load_records, create_internal_topics, load_coordinators)
