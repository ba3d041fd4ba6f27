"""Who leads a partition that has no live replica left in its ISR or among its eligible ones."""

import logging
from collections.abc import Mapping

from tinybroker.controller.operation import Context, Position
from tinybroker.controller.transitions import among, with_leader
from tinybroker.metadata.image import Image, NodeIds, PartitionKey, PartitionState, Topic

logger = logging.getLogger(__name__)


def usable(image: Image, state: PartitionState) -> NodeIds:
    """The replicas that could lead now, whatever their logs hold."""
    return tuple(n for n in state.replicas if image.is_live(n) and n not in state.offline)


def awaited(image: Image, state: PartitionState) -> NodeIds:
    """The replicas that once held every committed record, less those given up by an operator."""
    trusted = state.elr + state.last_known_elr
    return tuple(n for n in trusted if image.is_live(n) or n not in image.leaving)


def known_positions(
    context: Context, key: PartitionKey, state: PartitionState
) -> dict[int, Position]:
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
    context: Context, topic: Topic, index: int, state: PartitionState
) -> PartitionState | None:
    """Elect the most complete log, once it is sure to hold whatever survived. Else None."""
    candidates = usable(context.image, state)
    expected = awaited(context.image, state)
    present = among(expected, candidates)
    if not present or (present != expected and not among(present, state.intact)):
        return None
    if len(candidates) == 1:
        return with_leader(state, candidates[0])
    # Any other replica takes part too: power losses may have left it with more than they hold.
    positions = known_positions(context, (topic.id, index), state)
    if len(positions) < len(candidates):
        return None
    return with_leader(state, _most_complete(positions, present))


def elected_uncleanly(
    context: Context, topic: Topic, index: int, state: PartitionState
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
    return with_leader(state._replace(elr=(), last_known_elr=(), intact=()), node)


def _most_complete(positions: Mapping[int, Position], trusted: NodeIds) -> int:
    # A log that retention emptied has no last epoch, yet everything before its end was committed.
    committed = max((p.end_offset for p in positions.values() if p.last_epoch < 0), default=0)

    def rank(node: int) -> tuple[int, int, bool]:
        position = positions[node]
        return position.last_epoch, position.end_offset, node in trusted

    nodes = [node for node, position in positions.items() if position.end_offset >= committed]
    if (best := max(among(nodes, trusted), key=rank, default=None)) is not None:
        # A later last epoch proves nothing of the others. A deposed leader's last writes have one,
        # in the place of older records that its successor went on to commit.
        nodes = [n for n in nodes if n in trusted or _continues(positions[n], positions[best])]
    return max(nodes, key=rank)


def _continues(longer: Position, shorter: Position) -> bool:
    """Whether `shorter` is a prefix of `longer`. What is before a log's history was committed."""
    epochs = [epoch for epoch, start_offset in longer.history if start_offset < shorter.end_offset]
    agrees = shorter.last_epoch < 0 or not epochs or epochs[-1] == shorter.last_epoch
    return agrees and longer.end_offset >= shorter.end_offset
