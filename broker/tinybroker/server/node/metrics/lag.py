"""How far behind the groups are that this node coordinates."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.groups.offsets import Partition
from tinybroker.coordinators.runtime import high_watermarks
from tinybroker.rpc.channel import Unreachable
from tinybroker.server.node.components import Components
from tinybroker_protocol.errors import KafkaError

MAX_SERIES = 5000
_MAX_OFFSETS = 50_000
_MAX_GROUP_CHARACTERS = 1000
_TIMEOUT_MS = 2000

_Commits = dict[tuple[str, str], dict[int, int]]  # by group and topic, then by partition


class GroupLags(NamedTuple):
    records: dict[tuple[str, str], int]  # by group and topic
    groups_left_out: int


async def measure_lags(node: Components) -> GroupLags:
    """Each group's lag on each topic. A sum that lacks a partition is left out."""
    commits, left_out = _commits(node)
    wanted = {(topic, index): None for (_, topic), own in commits.items() for index in own}
    ends = await _high_watermarks(node, list(wanted))
    records = {}
    incomplete: dict[str, None] = {}
    for (group, topic), own in commits.items():
        if all((topic, index) in ends for index in own):
            records[group, topic] = sum(max(0, ends[topic, i] - at) for i, at in own.items())
        else:
            incomplete[group] = None
    return GroupLags(records, left_out + len(incomplete))


def _commits(node: Components) -> tuple[_Commits, int]:
    commits: _Commits = defaultdict(dict)
    image, offsets, left_out = node.metadata.image, 0, 0
    for shard in node.coordinators[GroupCoordinator].runtime.loaded_shards():
        groups = shard.state.groups
        for seen, group in enumerate(groups):
            if len(commits) >= MAX_SERIES or offsets >= _MAX_OFFSETS:
                left_out += len(groups) - seen
                break
            if len(group) > _MAX_GROUP_CHARACTERS:
                left_out += 1
                continue
            for (topic, index), stored in shard.state.offsets.committed(group).items():
                offsets += 1
                if stored.value.offset >= 0 and image.find_partition(topic, index):
                    commits[group, topic][index] = stored.value.offset
    return commits, left_out


async def _high_watermarks(node: Components, wanted: list[Partition]) -> dict[Partition, int]:
    image = node.metadata.image
    ends: dict[Partition, int] = {}
    elsewhere: dict[Address, list[Partition]] = defaultdict(list)
    for partition in wanted:
        state = image.find_partition(*partition)
        assert state is not None
        if state.leader == node.node_id:
            with suppress(KafkaError):
                ends[partition] = node.replicas.leader(*partition).log.high_watermark
        elif image.is_live(state.leader):
            elsewhere[image.brokers[state.leader].address].append(partition)
    for task in [node.tasks.spawn(_ask(node, *each)) for each in elsewhere.items()]:
        ends |= await task
    return ends


async def _ask(
    node: Components, leader: Address, partitions: list[Partition]
) -> dict[Partition, int]:
    request = high_watermarks.request_for(partitions)
    try:
        response = await node.dialer.call_once(leader, request, _TIMEOUT_MS)
    except Unreachable:
        return {}
    return high_watermarks.found_in(response)
