"""The commands that every running node takes from the supervisor. Each runs beside the node."""

from tinybroker.controller.partitions.recovery import trusted, usable
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.groups.share.group import ShareGroup
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker.local.emptying import emptying
from tinybroker.local.snapshots import gate, loading
from tinybroker.metadata.image import PartitionState
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.leave_group_request import MemberIdentity

_CLASSIC_INTERVAL_MS = 5000  # only the client knows its own; 3 s is usual
_RECOVERY_WAIT_MS = 5000


async def voters(node: BrokerServer) -> list[int]:
    return [voter.node_id for voter in node.components.quorum.member_set.voters]


async def await_voters(node: BrokerServer, count: int) -> None:
    quorum = node.components.quorum
    await quorum.changed.until(
        lambda: len(quorum.member_set.voters) >= count and quorum.member_set_committed
    )


async def metadata_offset(node: BrokerServer) -> int:
    return node.components.metadata.image.offset


async def await_metadata(node: BrokerServer, offset: int, live_ids: list[int]) -> None:
    metadata = node.components.metadata
    await metadata.changed.until(
        lambda: metadata.image.offset >= offset and all(map(metadata.image.is_live, live_ids))
    )


async def await_fenced(node: BrokerServer, node_id: int) -> None:
    metadata = node.components.metadata
    await metadata.changed.until(lambda: not metadata.image.is_live(node_id))


async def await_recovery(node: BrokerServer, sound_ids: list[int]) -> int:
    """Wait for the partitions that only these nodes hold to have a leader and a whole ISR.

    After a restart they have neither for a moment. Returns the offset of the metadata.
    """
    metadata = node.components.metadata

    def is_recovering(state: PartitionState) -> bool:
        if state.leader < 0:
            lacking = bool(trusted(metadata.image, state))
        else:
            lacking = len(state.isr) < len(state.replicas)
        return lacking and {*state.replicas} <= {*usable(metadata.image, state)} & {*sound_ids}

    await metadata.changed.until(
        lambda: not any(is_recovering(state) for _, _, state in metadata.image.partitions()),
        _RECOVERY_WAIT_MS,
    )
    return metadata.image.offset


async def is_settled(node: BrokerServer) -> bool:
    """Whether readers see all that it has taken: each record is replicated, each marker written."""
    shards = node.components.coordinators[TransactionCoordinator].runtime.loaded_shards()
    leaders = node.components.replicas.leaders.values()
    return all(each.is_committed(each.log.log_end_offset) for each in leaders) and not any(
        each.is_ending for shard in shards for each in shard.state.open.values()
    )


async def registered(node: BrokerServer) -> list[int]:
    return list(node.components.metadata.image.brokers)


async def problems(node: BrokerServer) -> list[str]:
    """What keeps the cluster from being healthy, as this node sees it."""
    components = node.components
    image = components.metadata.image
    found = [f"node {each.id} is fenced" for each in image.brokers.values() if not each.live]
    members = components.quorum.member_set
    if components.quorum.leader is None:
        found.append(f"node {components.node_id} knows of no controller")
    found += [
        f"node {voter.node_id} lost its disk and does not vote again yet"
        for voter in members.voters
        if (member := members.member(voter.node_id)) is not None and not members.is_voter(member)
    ]
    for topic, index, state in image.partitions():
        name = f"partition {index} of {topic.name!r}"
        if state.leader < 0:
            found.append(f"{name} has no leader")
        elif len(state.isr) < len(state.replicas):
            found.append(f"{name} has {list(state.isr)} in sync, of {list(state.replicas)}")
        elif state.adding or state.removing:
            found.append(f"{name} is being moved")
        elif len(state.replicas) < min(topic.grows_to, len(image.brokers)):
            found.append(f"{name} has yet to gain replicas")
    return found


async def roll_segments(node: BrokerServer) -> None:
    node.components.store.roll_all()


async def catch_up(node: BrokerServer) -> None:
    await node.catch_up()


async def compact(node: BrokerServer, topic: str) -> None:
    await node.components.store.compact(topic)


async def is_compacted(node: BrokerServer, topic: str) -> bool:
    metadata = node.components.metadata
    return metadata.topic_config(metadata.image.topics[topic]).compact


async def rebalance(node: BrokerServer, group: str) -> None:
    await node.components.coordinators[GroupCoordinator].rebalance(group)


async def expel(node: BrokerServer, group: str, member_id: str) -> None:
    """Put a member out of its group, as the end of its session does."""
    coordinator = node.components.coordinators[GroupCoordinator]
    leavers = [MemberIdentity(member_id=member_id)]
    (code,) = await coordinator.apply(group, lambda manager: manager.leave(leavers))
    if code:
        raise KafkaError(code)


async def restart_producer(node: BrokerServer, transactional_id: str) -> None:
    """Do what a new instance of a producer does first, which aborts the old one's transaction."""
    coordinator = node.components.coordinators[TransactionCoordinator]
    timeout_ms = (await coordinator.describe(transactional_id)).timeout_ms
    try:
        await coordinator.initialise(transactional_id, timeout_ms, None)
    except KafkaError as error:
        if error.code != ErrorCode.CONCURRENT_TRANSACTIONS:  # the markers are still on their way
            raise


async def is_controller(node: BrokerServer) -> bool:
    return node.components.active_controller.is_active


async def reset_coordinators(node: BrokerServer) -> bool:
    """False if it has to be tried again, as while replicas catch up."""
    try:
        for each in node.components.coordinators:
            await each.runtime.replace({})
    except KafkaError:
        return False
    return True


async def group_members(node: BrokerServer) -> list[tuple[str, str, str, bool, int]]:
    """Of each: group, id, client id, whether it is classic, and the ms between its heartbeats."""
    coordinator = node.components.coordinators[GroupCoordinator]
    found = []
    for shard in coordinator.runtime.loaded_shards():
        for group in shard.state.groups.values():
            if isinstance(
                group, ShareGroup
            ):  # its members get nothing until they have joined again
                continue
            for member_id, client_id, is_classic in group.clients():
                told_ms = (
                    coordinator.context().group_config(group.id).consumer_heartbeat_interval_ms
                )
                interval_ms = _CLASSIC_INTERVAL_MS if is_classic else told_ms
                found.append((group.id, member_id, client_id, is_classic, interval_ms))
    return found


async def reset_metadata(node: BrokerServer) -> bool:
    """Delete all that users have put in the metadata. False unless this is the controller."""
    try:
        await node.components.active_controller.run(emptying)
    except KafkaError as error:
        if error.code != ErrorCode.NOT_CONTROLLER:
            raise
        return False
    return True


COMMANDS = (
    *(voters, await_voters, metadata_offset, await_metadata, registered, problems, is_controller),
    *(
        roll_segments,
        catch_up,
        compact,
        is_compacted,
        rebalance,
        reset_coordinators,
        group_members,
        reset_metadata,
    ),
    *(await_fenced, await_recovery, is_settled, expel, restart_producer),
    *(gate.hold_clients, *loading.COMMANDS),
)
