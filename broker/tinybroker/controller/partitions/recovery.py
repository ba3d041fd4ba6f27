"""Who leads a partition that has no live replica left in its ISR or among its eligible ones."""

import logging
from collections.abc import Mapping

from tinybroker.controller.operation import ControllerContext, ReplicaLogEnd
from tinybroker.controller.partitions.transitions import accepting_loss, among, with_leader, without
from tinybroker.metadata.image import (
    MetadataImage,
    NodeIds,
    PartitionKey,
    PartitionState,
    TopicImage,
)

logger = logging.getLogger(__name__)


def usable(image: MetadataImage, state: PartitionState) -> NodeIds:
    """The replicas that could lead now, whatever their logs hold."""
    return tuple(n for n in state.replicas if image.is_live(n) and n not in state.offline)


def trusted(image: MetadataImage, state: PartitionState) -> NodeIds:
    """The replicas that once held every committed record, less those given up by an operator."""
    return _not_given_up(image, state.elr + state.last_known_elr)


def awaited(image: MetadataImage, state: PartitionState) -> NodeIds:
    """The replicas that an election waits for.

    If all the trusted ones may have lost records, any other may hold what they lost.
    """
    nodes = trusted(image, state)
    if not nodes or among(nodes, state.elr + state.intact):
        return nodes
    return _not_given_up(image, state.replicas)


def _not_given_up(image: MetadataImage, nodes: NodeIds) -> NodeIds:
    return tuple(n for n in nodes if image.is_live(n) or n not in image.leaving)


def known_positions(
    context: ControllerContext, key: PartitionKey, state: PartitionState
) -> dict[int, ReplicaLogEnd]:
    """Where the usable replicas' logs end, as far as they have said since the leader was lost."""
    image, reported = context.image, context.positions.get(key, {})
    return {
        node: position
        for node in usable(image, state)
        if (position := reported.get(node)) is not None
        and position.broker_epoch == image.brokers[node].epoch
        and position.leader_epoch == state.leader_epoch
    }


def recovered(
    context: ControllerContext, topic: TopicImage, index: int, state: PartitionState
) -> PartitionState | None:
    """Elect the most complete log, once it is sure to hold whatever survived. Else None."""
    candidates = usable(context.image, state)
    present = among(trusted(context.image, state), candidates)
    missing = without(awaited(context.image, state), candidates)
    if not present or (missing and not among(present, state.intact)):
        return None
    if not among(present, state.intact):
        state = accepting_loss(state)
    if len(candidates) == 1:
        return with_leader(state, candidates[0])
    # Any other replica takes part too: power losses may have left it with more than they hold.
    positions = known_positions(context, (topic.id, index), state)
    if len(positions) < len(candidates):
        return None
    if among(present, state.intact):  # so more records are uncommitted, unless known not to be
        end_offset = max(positions[node].end_offset for node in present)
        positions = {
            n: p for n, p in positions.items() if n in present or p.high_watermark > end_offset
        }
    return with_leader(state, _most_complete(positions, present))


def elected_uncleanly(
    context: ControllerContext, topic: TopicImage, index: int, state: PartitionState
) -> PartitionState:
    """Elect the best of the usable replicas, at the cost of the records that it lacks."""
    positions = known_positions(context, (topic.id, index), state)
    if positions:
        node = _most_complete(positions, ())
        lost = f"offset {positions[node].end_offset}"
    else:
        node = usable(context.image, state)[0]
        lost = "its log's end"
    logger.warning(
        "Unclean election of node %d for partition %d of %r: any records from %s on, "
        "which nodes %s may hold, are lost",
        node,
        index,
        topic.name,
        lost,
        [each for each in state.elr + state.last_known_elr if each != node],
    )
    return with_leader(accepting_loss(state)._replace(elr=(), last_known_elr=(), intact=()), node)


def _most_complete(positions: Mapping[int, ReplicaLogEnd], in_sync: NodeIds) -> int:
    """`in_sync` are those whose logs can only be prefixes of the last leader's."""
    # A log that retention emptied has no last epoch, yet everything before its end was committed.
    committed = max((p.end_offset for p in positions.values() if p.last_epoch < 0), default=0)

    def rank(node: int) -> tuple[int, int, bool]:
        position = positions[node]
        return position.last_epoch, position.end_offset, node in in_sync

    nodes = [node for node, position in positions.items() if position.end_offset >= committed]
    if (best := max(among(nodes, in_sync), key=rank, default=None)) is not None:
        # A later last epoch proves nothing of the others. A deposed leader's last writes have one,
        # in the place of older records that its successor went on to commit.
        nodes = [n for n in nodes if n in in_sync or _continues(positions[n], positions[best])]
        # Unless its log is longer, it adds only records that were deleted while it was away.
        end_offset = positions[best].end_offset
        nodes = [n for n in nodes if n in in_sync or positions[n].end_offset > end_offset]
        # Two may go on from there in different ways. What one knows to be committed then decides.
        known = _committed_part(max((positions[n] for n in nodes), key=lambda p: p.high_watermark))
        if known.end_offset > end_offset:  # up to there, they are known to agree
            nodes = [n for n in nodes if _continues(positions[n], known)] or nodes
    return max(nodes, key=rank)


def _committed_part(log: ReplicaLogEnd) -> ReplicaLogEnd:
    return log._replace(
        last_epoch=_epoch_before(log, log.high_watermark), end_offset=log.high_watermark
    )


def _epoch_before(log: ReplicaLogEnd, offset: int) -> int:
    """The epoch of the record before `offset`; -1 if the log's history begins later."""
    return max((epoch for epoch, start_offset in log.history if start_offset < offset), default=-1)


def _continues(longer: ReplicaLogEnd, shorter: ReplicaLogEnd) -> bool:
    """Whether `shorter` is a prefix of `longer`. What is before a log's history was committed."""
    epoch = _epoch_before(longer, shorter.end_offset)
    agrees = shorter.last_epoch < 0 or epoch in (-1, shorter.last_epoch)
    # A history that was copied or rebuilt from a compacted log lacks the epochs of which no record
    # was left. Logs that share a later epoch agree all the same: both matched its leader's.
    offset = shorter.end_offset
    agrees = agrees or not _epochs_from(longer, offset).isdisjoint(_epochs_from(shorter, offset))
    return agrees and longer.end_offset >= offset


def _epochs_from(log: ReplicaLogEnd, offset: int) -> set[int]:
    return {epoch for epoch, start_offset in log.history if start_offset >= offset}
