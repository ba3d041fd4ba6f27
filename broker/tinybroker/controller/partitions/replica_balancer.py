"""Moves of replicas: to drain a node, to repair or grow a partition, and to fill a new node."""

import logging
from collections import Counter
from collections.abc import Collection

from tinybroker.controller.operation import ControllerContext
from tinybroker.controller.partitions.placement import hosts
from tinybroker.controller.partitions.transitions import change_record, retargeted, without
from tinybroker.metadata.image import (
    NO_LEADER,
    BrokerRegistration,
    MetadataImage,
    NodeIds,
    PartitionState,
    TopicImage,
)
from tinybroker.metadata.records import Record, broker_record

logger = logging.getLogger(__name__)


def plan_moves(
    context: ControllerContext, lost: Collection[int], degraded: Collection[int]
) -> list[Record]:
    """Plan every move that is due.

    `lost` nodes have been dead for too long; `degraded` ones have had offline replicas as long.
    """
    image, config = context.image, context.config
    plan = _BalancePlan(image)
    emptied = (
        plan.repair(lost, degraded) if config.auto_replica_repair_enable else plan.repair((), ())
    )
    newcomers = [broker for broker in plan.live if broker.owed_share]
    records: list[Record] = [
        broker_record(image.brokers[node]._replace(owed_share=True))
        for node in emptied
        if not image.brokers[node].owed_share
    ]
    if config.auto_replica_rebalance_enable:
        for broker in newcomers:
            plan.give_share(broker.id)
            records.append(broker_record(broker._replace(owed_share=False)))
        if newcomers or plan.moves():
            plan.even_out_leaders()
    if moves := plan.moves():
        logger.info("Reassigning %d partitions", len(moves))
    return records + moves


class _PlannedPartition:
    """One partition, and the replicas that are planned for it."""

    __slots__ = ("index", "movable", "state", "target")

    def __init__(self, index: int, state: PartitionState) -> None:
        self.index = index
        self.state = state
        self.target = state.target
        self.movable = not state.pinned and state.leader != NO_LEADER


class _BalancePlan:
    """The replicas that each partition is to have. Loads count the moves under way as done."""

    def __init__(self, image: MetadataImage) -> None:
        self.live = [broker for broker in hosts(image) if broker.live]
        self._image = image
        self._live_ids = {broker.id for broker in self.live}
        self._fenced = [broker for broker in hosts(image) if broker.fenced]
        self._topics: dict[TopicImage, list[_PlannedPartition]] = {
            topic: [_PlannedPartition(index, state) for index, state in enumerate(topic.partitions)]
            for topic in image.topics.values()
        }
        self._load = Counter(
            n for partitions in self._topics.values() for s in partitions for n in s.target
        )

    def moves(self) -> list[Record]:
        return [
            change_record(
                topic.id, planned.index, planned.state, retargeted(planned.state, planned.target)
            )
            for topic, partitions in self._topics.items()
            for planned in partitions
            if planned.target != planned.state.target
        ]

    def repair(self, lost: Collection[int], degraded: Collection[int]) -> list[int]:
        """Replace the replicas that are leaving, lost or offline, and add those that are wanted.

        Returns the lost nodes that gave up a replica.
        """
        leaving = self._image.leaving
        emptied: dict[int, None] = {}
        for partitions in self._topics.values():
            for planned in partitions:
                if planned.state.leader == NO_LEADER:
                    continue  # nothing to copy from
                for node in planned.target:
                    if node in leaving:
                        self._drain(planned, node)
                    elif node in lost and planned.movable and self._fill(planned, node, self.live):
                        emptied[node] = None
                    elif node in degraded and node in planned.state.offline and planned.movable:
                        self._fill(planned, node, self.live)
                while len(planned.target) < planned.state.wanted_replicas:
                    if not self._fill(planned, None, self.live):
                        break
        return list(emptied)

    def give_share(self, newcomer: int) -> None:
        """Every move goes to the newcomer, from a node with more than its share: none is spare."""
        total = sum(self._load[node] for node in self._live_ids)
        share, most = total // len(self.live), -(-total // len(self.live))
        for by_topic, donors_keep in ((True, most), (False, most), (False, share)):
            for partitions in self._topics.values():
                local = Counter(node for planned in partitions for node in planned.target)
                local_share = local.total() // len(self.live)
                for planned in partitions:
                    if self._load[newcomer] >= share:
                        return
                    if by_topic and local[newcomer] >= local_share:
                        break
                    donors = [
                        node
                        for node in self._donors(planned, newcomer)
                        if self._load[node] > donors_keep
                        and (not by_topic or local[node] > local_share)
                    ]
                    if donors:
                        donor = max(donors, key=lambda node: (local[node], self._load[node]))
                        self._replace(planned, donor, newcomer)
                        local.update({donor: -1, newcomer: 1})

    def even_out_leaders(self) -> None:
        """Reorder replicas, which copies no data: first within each topic, then over them all."""
        for partitions in self._topics.values():
            self._even_out(partitions)
        self._even_out([planned for partitions in self._topics.values() for planned in partitions])

    def _even_out(self, partitions: list[_PlannedPartition]) -> None:
        leading = Counter(planned.target[0] for planned in partitions)
        improved = True
        while improved:
            improved = False
            for planned in partitions:
                first = planned.target[0]
                if not planned.movable or first not in self._live_ids:
                    continue
                least = min(
                    (n for n in planned.target if n in self._live_ids), key=leading.__getitem__
                )
                if leading[first] > leading[least] + 1:
                    planned.target = (least, *without(planned.target, (least,)))
                    leading.update({first: -1, least: 1})
                    improved = True

    def _donors(self, planned: _PlannedPartition, newcomer: int) -> list[int]:
        if not planned.movable or newcomer in planned.target:
            return []
        racks = len(self._racks(planned.target))
        return [
            node
            for node in planned.target
            if node in self._live_ids
            and len(self._racks((*without(planned.target, (node,)), newcomer))) >= racks
        ]

    def _drain(self, planned: _PlannedPartition, node: int) -> None:
        # A node that is down for now is still better than one replica fewer.
        if self._fill(planned, node, self.live) or self._fill(planned, node, self._fenced):
            return
        if len(planned.target) > 1:
            planned.target = without(planned.target, (node,))

    def _fill(
        self, planned: _PlannedPartition, old: int | None, pool: list[BrokerRegistration]
    ) -> bool:
        """Put the best node of `pool` in the place of `old`, or at the end. False if none fits."""
        spare = [broker for broker in pool if broker.id not in planned.target]
        if not spare:
            return False
        racks = self._racks(tuple(node for node in planned.target if node != old))
        best = min(spare, key=lambda b: (b.rack is not None and b.rack in racks, self._load[b.id]))
        self._replace(planned, old, best.id)
        return True

    def _replace(self, planned: _PlannedPartition, old: int | None, new: int) -> None:
        if old is None:
            planned.target = (*planned.target, new)
        else:
            planned.target = tuple(new if node == old else node for node in planned.target)
            self._load[old] -= 1
        self._load[new] += 1

    def _racks(self, nodes: NodeIds) -> set[str | None]:
        return {self._image.brokers[node].rack for node in nodes}
