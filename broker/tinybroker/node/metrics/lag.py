"""How far behind the groups are that this node coordinates."""

from collections import defaultdict
from contextlib import closing, suppress
from typing import NamedTuple

from tinybroker.client.channel import Unreachable
from tinybroker.config.address import Address
from tinybroker.groups.offsets import Partition
from tinybroker.handlers.services import Services
from tinybroker.transactions.peers import find_partition
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.list_offsets_request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)

MAX_SERIES = 5000
_MAX_OFFSETS = 50_000
_MAX_GROUP_CHARACTERS = 1000
_TIMEOUT_MS = 2000
_LATEST = _CONSUMER = -1

_Commits = dict[tuple[str, str], dict[int, int]]  # by group and topic, then by partition


class Lags(NamedTuple):
    records: dict[tuple[str, str], int]  # by group and topic
    groups_left_out: int


async def measure_lags(services: Services) -> Lags:
    """A sum with a partition missing would mislead, so it is left out."""
    commits, left_out = _commits(services)
    wanted = {(topic, index): None for (_, topic), own in commits.items() for index in own}
    ends = await _high_watermarks(services, list(wanted))
    records = {}
    incomplete: dict[str, None] = {}
    for (group, topic), own in commits.items():
        if all((topic, index) in ends for index in own):
            records[group, topic] = sum(max(0, ends[topic, i] - at) for i, at in own.items())
        else:
            incomplete[group] = None
    return Lags(records, left_out + len(incomplete))


def _commits(services: Services) -> tuple[_Commits, int]:
    commits: _Commits = defaultdict(dict)
    image, offsets, left_out = services.metadata.image, 0, 0
    for shard in services.groups.runtime.loaded_shards():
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
                if stored.value.offset >= 0 and find_partition(image, (topic, index)):
                    commits[group, topic][index] = stored.value.offset
    return commits, left_out


async def _high_watermarks(services: Services, wanted: list[Partition]) -> dict[Partition, int]:
    image = services.metadata.image
    ends: dict[Partition, int] = {}
    elsewhere: dict[Address, list[Partition]] = defaultdict(list)
    for partition in wanted:
        state = find_partition(image, partition)
        assert state is not None
        if state.leader == services.node_id:
            with suppress(KafkaError):
                ends[partition] = services.replicas.leader(*partition).log.high_watermark
        elif image.is_live(state.leader):
            elsewhere[image.brokers[state.leader].address].append(partition)
    for task in [services.tasks.spawn(_ask(services, *each)) for each in elsewhere.items()]:
        ends |= await task
    return ends


async def _ask(
    services: Services, leader: Address, partitions: list[Partition]
) -> dict[Partition, int]:
    topics: dict[str, list[ListOffsetsPartition]] = defaultdict(list)
    for name, index in partitions:
        topics[name].append(ListOffsetsPartition(partition_index=index, timestamp=_LATEST))
    request = ListOffsetsRequest(
        replica_id=_CONSUMER,
        topics=[ListOffsetsTopic(name=name, partitions=own) for name, own in topics.items()],
    )
    try:
        with closing(services.dialer.channel(leader)) as channel:
            response = await channel.call(request, _TIMEOUT_MS)
    except Unreachable:
        return {}
    return {
        (topic.name, partition.partition_index): partition.offset
        for topic in response.topics
        for partition in topic.partitions
        if not partition.error_code
    }
