"""The steps by which a partition's state changes. Each keeps the state's invariants."""

from collections.abc import Container, Iterable
from functools import lru_cache

from tinybroker.metadata.image import NO_LEADER, NodeIds, PartitionState
from tinybroker.metadata.records import PartitionChange, Record

# Thousands of partitions share a few states, and so the steps of a fail-over repeat.
_REMEMBERED_STEPS = 256


def without(nodes: Iterable[int], unwanted: Container[int]) -> NodeIds:
    return tuple(node for node in nodes if node not in unwanted)


def among(nodes: Iterable[int], wanted: Container[int]) -> NodeIds:
    return tuple(node for node in nodes if node in wanted)


def change_record(topic_id: bytes, index: int, old: PartitionState, new: PartitionState) -> Record:
    """The record that takes a partition from `old` to `new`, with its epochs raised."""
    return PartitionChange(topic_id, index, _with_next_epochs(old, new))


@lru_cache(_REMEMBERED_STEPS)
def _with_next_epochs(old: PartitionState, new: PartitionState) -> PartitionState:
    # A replica that is dropped deletes its log, so the leader must forget how far it had come.
    new_epoch = new.leader != old.leader or bool(without(old.replicas, new.replicas))
    if new_epoch and new.clean_since_epoch < 0:
        new = new._replace(clean_since_epoch=old.leader_epoch)
    return new._replace(
        leader_epoch=old.leader_epoch + new_epoch, partition_epoch=old.partition_epoch + 1
    )


@lru_cache(_REMEMBERED_STEPS)
def with_isr(state: PartitionState, isr: NodeIds) -> PartitionState:
    """Set the ISR. A leader that is not in it no longer leads.

    The high watermark stands still while the ISR is below its minimum, so the replicas that drop
    out then still hold every committed record, until the minimum is met again (KIP-966).
    """
    leader = state.leader if state.leader in isr else NO_LEADER
    if len(isr) >= state.min_isr:
        return state._replace(isr=isr, leader=leader, elr=(), last_known_elr=(), intact=())
    return state._replace(
        isr=isr,
        leader=leader,
        elr=without(state.elr + state.isr, isr),
        last_known_elr=without(state.last_known_elr, isr),
        intact=without(state.intact, isr),
    )


@lru_cache(_REMEMBERED_STEPS)
def with_leader(state: PartitionState, node: int) -> PartitionState:
    return with_isr(state._replace(leader=node), state.isr or (node,))


def accepting_loss(state: PartitionState) -> PartitionState:
    """The next leader may lack committed records, so followers may cut theirs to match its log."""
    return state._replace(clean_since_epoch=state.leader_epoch + 1)


def distrusting(state: PartitionState, node: int, *, intact: bool) -> PartitionState:
    """Take a replica that may have lost records out of the ISR and the eligible replicas."""
    if node in state.isr:
        state = with_isr(state, without(state.isr, (node,)))
    if node in state.elr:
        state = state._replace(
            elr=without(state.elr, (node,)),
            last_known_elr=(*state.last_known_elr, node),
            intact=(*state.intact, node),
        )
    if node in state.intact and not intact:
        state = state._replace(intact=without(state.intact, (node,)))
    return state


def retargeted(state: PartitionState, target: NodeIds) -> PartitionState:
    """Begin a reassignment, in place of any that is under way."""
    original = state.original
    # A replica that was being added goes at once, unless committed records may depend on it.
    needed = original + state.isr + state.elr + state.last_known_elr
    removing = without(among(state.replicas, needed), target)
    replicas = target + removing
    return state._replace(
        replicas=replicas,
        adding=without(replicas, original),
        removing=removing,
        offline=among(state.offline, replicas),
    )


def reassigned(state: PartitionState, min_isr: int) -> PartitionState:
    """Complete the reassignment, if the new replicas have caught up and `min_isr` would be met."""
    target = state.target
    isr = among(state.isr, target)
    if without(among(state.adding, target), isr):
        return state
    if not state.removing:
        return state._replace(adding=())
    if len(isr) < min(min_isr, len(target)):
        return state
    moved = state._replace(
        replicas=target,
        adding=(),
        removing=(),
        offline=among(state.offline, target),
        min_isr=min(min_isr, len(target)),
    )
    return with_isr(moved, isr)
