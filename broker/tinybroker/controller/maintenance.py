"""What the active controller does of its own accord."""

import logging

from tinybroker.controller.activation import Activation
from tinybroker.controller.brokers.member_set_manager import MemberSetManager
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.ports.signal import Signal
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import LeavingRecord, RemoveBrokerRecord

logger = logging.getLogger(__name__)

_REMOVAL_RETRY_MS = 200


class ClusterMaintenance:
    """Moves replicas, restores preferred leaders, and removes the nodes that are drained.

    All that it does follows from the image, so the next controller carries on from there.
    """

    def __init__(self, activation: Activation, members: MemberSetManager) -> None:
        self._activation = activation
        self._members = members
        self._changed = Signal(activation.clock)
        self._due = True
        self._disturbed = True  # since the last check of the leaders
        self._fenced_since_ms: dict[int, int] = {}
        self._degraded_since_ms: dict[int, int] = {}
        self._removing: dict[int, None] = {}
        activation.subscribe(self._on_change)
        activation.spawn(self._move_replicas())
        activation.spawn(self._restore_leaders())

    def _on_change(self, delta: MetadataDelta) -> None:
        if delta.brokers:
            self._note_fenced()
        if delta.brokers or delta.broker_configs or self._activation.image.leaving:
            self._wake()
        if not self._disturbed:
            self._disturbed = delta.brokers or delta.broker_configs or self._has_moved(delta)

    def _has_moved(self, delta: MetadataDelta) -> bool:
        """A partition that is created whole is no reason to go over all the others."""
        topics = self._activation.image.topics_by_id
        states = (topics[topic_id].partitions[index] for topic_id, index in delta.partitions)
        return any(
            state.partition_epoch > 0
            or state.isr != state.replicas
            or len(state.replicas) < min(state.wanted_replicas, len(self._activation.image.brokers))
            for state in states
        )

    def _note_fenced(self) -> None:
        now_ms = self._activation.clock.monotonic_ms()
        self._fenced_since_ms = {
            node: self._fenced_since_ms.get(node, now_ms)
            for node, broker in self._activation.image.brokers.items()
            if broker.fenced
        }

    def _note_degraded(self) -> None:
        """Which nodes have offline replicas. The periodic check of leaders finds a new one."""
        now_ms = self._activation.clock.monotonic_ms()
        self._degraded_since_ms = {
            node: self._degraded_since_ms.get(node, now_ms)
            for _, _, state in self._activation.image.partitions()
            for node in state.offline
        }

    def _wake(self) -> None:
        self._due = True
        self._changed.notify()

    async def _move_replicas(self) -> None:
        activation = self._activation
        self._note_fenced()
        while True:
            self._due = False
            self._note_degraded()
            now_ms = activation.clock.monotonic_ms()
            delay_ms = activation.config.auto_replica_repair_delay_ms
            since_ms = self._fenced_since_ms, self._degraded_since_ms
            cutoff_ms = now_ms - delay_ms
            if activation.image.topics:
                from tinybroker.controller.partitions.replica_balancer import plan_moves

                lost, degraded = ([n for n in each if each[n] <= cutoff_ms] for each in since_ms)
                if records := plan_moves(activation.state.context(), lost, degraded):
                    activation.write(records)
            self._remove_drained()
            left_ms = (ms - cutoff_ms for each in since_ms for ms in each.values())
            next_ms = min((ms for ms in left_ms if ms > 0), default=None)
            await self._changed.until(lambda: self._due, next_ms)

    async def _restore_leaders(self) -> None:
        activation = self._activation
        while True:
            interval_s = activation.config.leader_imbalance_check_interval_seconds
            await activation.clock.sleep(1000 * interval_s)
            if not self._disturbed:
                continue
            self._disturbed = False
            self._wake()  # a partition that had no leader may be movable by now
            if activation.config.auto_leader_rebalance_enable:
                from tinybroker.controller.partitions.elect_leaders import preferred_leaders

                if records := preferred_leaders(activation.image):
                    logger.info("Returning %d partitions to their preferred leaders", len(records))
                    activation.write(records)

    def _remove_drained(self) -> None:
        image = self._activation.image
        for node in image.leaving:
            if node not in self._removing and not any(
                node in state.replicas for _, _, state in image.partitions()
            ):
                self._removing[node] = None
                self._activation.spawn(self._remove(node))

    async def _remove(self, node: int) -> None:
        activation = self._activation
        if node in activation.image.brokers:
            activation.write([RemoveBrokerRecord(broker_id=node)])
        while True:
            try:
                await activation.committed()
                await self._members.remove(node)
                break
            except KafkaError:
                await activation.clock.sleep(_REMOVAL_RETRY_MS)
        logger.info("Node %d has been removed from the cluster", node)
        activation.write([LeavingRecord(node_id=node, leaving=False)])
        del self._removing[node]
