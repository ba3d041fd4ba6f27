"""What follows for partitions from the state of brokers and settings.

This runs after every operation, and its records join that operation's batch. So no committed
image has a fenced node in an ISR, and all of a failed node's elections take effect together.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from tinybroker.config.topic import TopicConfig
from tinybroker.controller.operation import ControllerContext
from tinybroker.controller.partitions import recovery, transitions
from tinybroker.controller.partitions.minimum import configured_minimum, with_minimum
from tinybroker.metadata.image import NO_LEADER, NodeIds, PartitionKey, PartitionState, TopicImage
from tinybroker.metadata.records import Record


def reconcile(context: ControllerContext, keys: Iterable[PartitionKey]) -> list[Record]:
    reconciler = _PartitionReconciler(context)
    records = []
    for topic_id, index in keys:
        topic = context.image.topics_by_id[topic_id]
        old = topic.partitions[index]
        new = reconciler.reconciled(topic, index, old)
        if new is not old:
            records.append(transitions.change_record(topic_id, index, old, new))
    return records


class _PartitionReconciler:
    """One pass over partitions, which spreads the leaders that it elects."""

    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._live = {broker.id for broker in context.image.live_brokers()}
        self._minimums: dict[bytes, int] = {}

    def reconciled(self, topic: TopicImage, index: int, state: PartitionState) -> PartitionState:
        """`state` itself if nothing has to change."""
        minimum = self._minimums.get(topic.id)
        if minimum is None:
            minimum = self._minimums[topic.id] = configured_minimum(self._context, topic.config)
        if not self._live.issuperset(state.isr):
            state = transitions.with_isr(state, transitions.among(state.isr, self._live))
        if state.reassigning and state.isr:
            state = transitions.reassigned(state, minimum or state.default_min_isr)
        if state.leader == NO_LEADER:
            state = self._elected(topic, index, state)
        return with_minimum(state, minimum)

    def _elected(self, topic: TopicImage, index: int, state: PartitionState) -> PartitionState:
        context = self._context
        usable = recovery.usable(context.image, state)
        if not usable:
            return state
        safe = transitions.among(usable, state.isr or state.elr)
        if safe:
            return transitions.with_leader(state, self._choose(state, safe))
        recovered = recovery.recovered(context, topic, index, state)
        if recovered is not None:
            return recovered
        all_known = len(recovery.known_positions(context, (topic.id, index), state)) == len(usable)
        if all_known and (
            TopicConfig.resolve(context.config, topic.config).unclean_leader_election_enable
        ):
            return recovery.elected_uncleanly(context, topic, index, state)
        return state

    def _choose(self, state: PartitionState, safe: NodeIds) -> int:
        """The preferred leader, or else whichever leads least, so that the load spreads."""
        if len(safe) == 1 or safe[0] == state.replicas[0]:
            node = safe[0]
        else:
            node = min(safe, key=lambda each: (each in state.removing, self._leading[each]))
            self._leading[node] += 1
        return node

    @cached_property
    def _leading(self) -> Counter[int]:
        return Counter(state.leader for _, _, state in self._context.image.partitions())
