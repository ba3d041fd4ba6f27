"""When the controller reshapes the cluster of its own accord."""

import logging
from typing import TYPE_CHECKING

from tinybroker.controller.term import Term
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.records import LeavingRecord, RemoveBrokerRecord
from tinybroker.ports.signal import Signal
from tinybroker_protocol.errors import KafkaError

if TYPE_CHECKING:
    from tinybroker.controller.enrolment import Enrolment

logger = logging.getLogger(__name__)

_REMOVAL_RETRY_MS = 200


class Upkeep:
    """All that it does follows from the image, so the next controller carries on from there."""

    def __init__(self, term: Term, enrolment: "Enrolment") -> None:
        self._term = term
        self._enrolment = enrolment
        self._changed = Signal(term.clock)
        self._due = True
        self._disturbed = True  # since the last check of the leaders
        self._fenced_since_ms: dict[int, int] = {}
        self._maimed_since_ms: dict[int, int] = {}
        self._dismissing: dict[int, None] = {}
        term.subscribe(self._on_change)
        term.spawn(self._keep_shape())
        term.spawn(self._restore_leaders())

    def _on_change(self, delta: Delta) -> None:
        if delta.brokers:
            self._note_fenced()
        if delta.brokers or delta.broker_configs or self._term.image.leaving:
            self._wake()
        if not self._disturbed:
            self._disturbed = delta.brokers or delta.broker_configs or self._has_moved(delta)

    def _has_moved(self, delta: Delta) -> bool:
        """A partition that is created whole is no reason to go over all the others."""
        topics = self._term.image.topics_by_id
        states = (topics[topic_id].partitions[index] for topic_id, index in delta.partitions)
        return any(
            state.partition_epoch > 0
            or state.isr != state.replicas
            or len(state.replicas) < min(state.wanted_replicas, len(self._term.image.brokers))
            for state in states
        )

    def _note_fenced(self) -> None:
        now_ms = self._term.clock.monotonic_ms()
        self._fenced_since_ms = {
            node: self._fenced_since_ms.get(node, now_ms)
            for node, broker in self._term.image.brokers.items()
            if broker.fenced
        }

    def _note_maimed(self) -> None:
        """Which nodes have offline replicas. The periodic check of leaders finds a new one."""
        now_ms = self._term.clock.monotonic_ms()
        self._maimed_since_ms = {
            node: self._maimed_since_ms.get(node, now_ms)
            for _, _, state in self._term.image.partitions()
            for node in state.offline
        }

    def _wake(self) -> None:
        self._due = True
        self._changed.notify()

    async def _keep_shape(self) -> None:
        term = self._term
        self._note_fenced()
        while True:
            self._due = False
            self._note_maimed()
            now_ms = term.clock.monotonic_ms()
            delay_ms = term.config.auto_replica_repair_delay_ms
            since_ms = self._fenced_since_ms, self._maimed_since_ms
            cutoff_ms = now_ms - delay_ms
            if term.image.topics:
                from tinybroker.controller.shape import reshape

                lost, maimed = ([n for n in each if each[n] <= cutoff_ms] for each in since_ms)
                if records := reshape(term.state.context(), lost, maimed):
                    term.write(records)
            self._dismiss_drained()
            left_ms = (ms - cutoff_ms for each in since_ms for ms in each.values())
            next_ms = min((ms for ms in left_ms if ms > 0), default=None)
            await self._changed.until(lambda: self._due, next_ms)

    async def _restore_leaders(self) -> None:
        term = self._term
        while True:
            await term.clock.sleep(1000 * term.config.leader_imbalance_check_interval_seconds)
            if not self._disturbed:
                continue
            self._disturbed = False
            self._wake()  # a partition that had no leader may be movable by now
            if term.config.auto_leader_rebalance_enable:
                from tinybroker.controller.elect_leaders import preferred_leaders

                if records := preferred_leaders(term.image):
                    logger.info("Returning %d partitions to their preferred leaders", len(records))
                    term.write(records)

    def _dismiss_drained(self) -> None:
        image = self._term.image
        for node in image.leaving:
            if node not in self._dismissing and not any(
                node in state.replicas for _, _, state in image.partitions()
            ):
                self._dismissing[node] = None
                self._term.spawn(self._dismiss(node))

    async def _dismiss(self, node: int) -> None:
        term = self._term
        if node in term.image.brokers:
            term.write([RemoveBrokerRecord(broker_id=node)])
        while True:
            try:
                await term.committed()
                await self._enrolment.remove(node)
                break
            except KafkaError:
                await term.clock.sleep(_REMOVAL_RETRY_MS)
        logger.info("Node %d has been removed from the cluster", node)
        term.write([LeavingRecord(node_id=node, leaving=False)])
        del self._dismissing[node]
