"""What a cluster asks of a running node. Each runs beside the node, through its `Host`."""

from tinybroker.controller.operation import Context, Outcome
from tinybroker.testing.host import Host
from tinybroker_protocol.errors import ErrorCode, KafkaError


async def voters(host: Host) -> list[int]:
    return [voter.node_id for voter in host.node.services.quorum.roster.voters]


async def await_voters(host: Host, count: int) -> None:
    quorum = host.node.services.quorum
    await quorum.changed.until(
        lambda: len(quorum.roster.voters) >= count and quorum.roster_committed
    )


async def metadata_offset(host: Host) -> int:
    return host.node.services.metadata.image.offset


async def await_metadata(host: Host, offset: int, live_ids: list[int]) -> None:
    view = host.node.services.metadata
    await view.changed.until(
        lambda: view.image.offset >= offset and all(map(view.image.is_live, live_ids))
    )


async def registered(host: Host) -> list[int]:
    return list(host.node.services.metadata.image.brokers)


async def problems(host: Host) -> list[str]:
    """What keeps the cluster from being healthy, as this node sees it."""
    services = host.node.services
    image = services.metadata.image
    found = [f"node {each.id} is fenced" for each in image.brokers.values() if not each.live]
    roster = services.quorum.roster
    if services.quorum.leader is None:
        found.append(f"node {services.node_id} knows of no controller")
    found += [
        f"node {voter.node_id} lost its disk and does not vote again yet"
        for voter in roster.voters
        if (member := roster.member(voter.node_id)) is not None and not roster.is_voter(member)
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


async def roll_segments(host: Host) -> None:
    host.node.services.store.roll_all()


async def catch_up(host: Host) -> None:
    await host.node.catch_up()


async def compact(host: Host, topic: str) -> None:
    await host.node.services.store.compact(topic)


async def is_compacted(host: Host, topic: str) -> bool:
    view = host.node.services.metadata
    return view.topic_config(view.image.topics[topic]).compact


async def rebalance(host: Host, group: str) -> None:
    await host.node.services.groups.rebalance(group)


async def is_controller(host: Host) -> bool:
    return host.node.services.active_controller.is_active


async def reset_coordinators(host: Host) -> bool:
    """False if it has to be tried again, as while replicas catch up."""
    try:
        await host.node.services.transactions.reset()
        await host.node.services.groups.reset()
    except KafkaError:
        return False
    return True


async def reset_metadata(host: Host) -> bool:
    """Delete all topics, dynamic settings, ACLs and users. False unless this is the controller."""
    try:
        await host.node.services.active_controller.run(_emptying)
    except KafkaError as error:
        if error.code != ErrorCode.NOT_CONTROLLER:
            raise
        return False
    return True


def _emptying(context: Context) -> Outcome[None]:
    from tinybroker.config.topic_names import is_internal
    from tinybroker.metadata import records

    image = context.image
    changes: list[records.Record] = [
        records.RemoveTopicRecord(topic_id=topic.id)
        for topic in image.topics.values()
        if not is_internal(topic.name)
    ]
    for kind, configs in (
        (records.BROKER_RESOURCE, image.broker_configs),
        (records.GROUP_RESOURCE, image.group_configs),
    ):
        changes += [
            records.ConfigRecord(resource_type=kind, resource_name=owner, name=name, value=None)
            for owner, config in configs.items()
            for name in config
        ]
    changes += [records.acl_record(acl, removed=True) for acl in image.acls]
    changes += [
        records.credential_record(name, mechanism, None)
        for name, held in image.credentials.items()
        for mechanism in held
    ]
    return Outcome(changes, None)
