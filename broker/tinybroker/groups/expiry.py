"""Which offsets and groups are no longer needed."""

from collections.abc import Callable

from tinybroker.coordination.records import Record
from tinybroker.groups.classic.group import ClassicGroup, Phase
from tinybroker.groups.offset_requests import NO_EXPIRY, is_orphan
from tinybroker.groups.offsets import offset_key
from tinybroker.groups.state import Group, GroupsState
from tinybroker.metadata.image import Image
from tinybroker_protocol.messages.offset_commit_value import OffsetCommitValue

_REBALANCING = (Phase.PREPARING, Phase.COMPLETING)


def orphans(state: GroupsState, group_id: str, image: Image) -> list[Record]:
    """Tombstones for a group's offsets in deleted topics."""
    return [
        Record(offset_key(group_id, partition), None)
        for partition, value in state.offsets.everything(group_id).items()
        if is_orphan(partition, value, image)
    ]


def expired(
    state: GroupsState, group: Group, retention_ms: int, age_ms: Callable[[int], int]
) -> list[Record]:
    """Tombstones for a group's expired offsets, and for the group if that leaves nothing of it."""

    def is_old(value: OffsetCommitValue) -> bool:
        if value.expire_timestamp != NO_EXPIRY:
            return age_ms(value.commit_timestamp) >= value.expire_timestamp - value.commit_timestamp
        return age_ms(max(value.commit_timestamp, _empty_since_ms(group))) >= retention_ms

    if isinstance(group, ClassicGroup) and (group.invited or group.phase in _REBALANCING):
        return []
    offsets = state.offsets.everything(group.id)
    tombstones = [
        Record(offset_key(group.id, partition), None)
        for partition, value in offsets.items()
        if not state.offsets.is_pending(group.id, partition)
        and not group.subscribes_to(partition[0])
        and is_old(value)
    ]
    if group.is_empty and len(tombstones) == len(offsets):
        tombstones += group.tombstones()
    return tombstones


def _empty_since_ms(group: Group) -> int:
    """A classic group's offsets last for the whole retention after its last member has left."""
    if isinstance(group, ClassicGroup) and group.is_empty and group.protocol_type:
        return group.phase_since_ms
    return -1
