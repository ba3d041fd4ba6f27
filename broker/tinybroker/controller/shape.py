"""The moves that keep a cluster in shape: drain, repair, grow, and give newcomers their share."""

import logging
from collections import Counter
from collections.abc import Collection

from tinybroker.controller.operation import Context
from tinybroker.controller.placement import hosts
from tinybroker.controller.transitions import change_record, retargeted, without
from tinybroker.metadata.image import NO_LEADER, Broker, Image, NodeIds, PartitionState, Topic
from tinybroker.metadata.records import Record, broker_record

logger = logging.getLogger(__name__)


def reshape(context: Context, lost: Collection[int], maimed: Collection[int]) -> list[Record]:
    """Plan every move that is due.

    `lost` nodes have been dead for too long, and `maimed` ones have had offline replicas as long.
    """
    image, config = context.image, context.config
    plan = _Plan(image)
    emptied = plan.staff(lost, maimed) if config.auto_replica_repair_enable else plan.staff((), ())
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


class _Seat:
    """One partition, and the replicas that are planned for it."""

    __slots__ = ("index", "movable", "state", "target")

    def __init__(self, index: int, state: PartitionState) -> None:
        self.index = index
        self.state = state
        self.target = state.target
        self.movable = not state.pinned and state.leader != NO_LEADER


class _Plan:
    """Loads count replicas where they will be once the moves under way are complete."""

    def __init__(self, image: Image) -> None:
        self.live = [broker for broker in hosts(image) if broker.live]
        self._image = image
        self._live_ids = {broker.id for broker in self.live}
        self._fenced = [broker for broker in hosts(image) if broker.fenced]
        self._topics: dict[Topic, list[_Seat]] = {
            topic: [_Seat(index, state) for index, state in enumerate(topic.partitions)]
            for topic in image.topics.values()
        }
        self._load = Counter(n for seats in self._topics.values() for s in seats for n in s.target)

    def moves(self) -> list[Record]:
        return [
            change_record(topic.id, seat.index, seat.state, retargeted(seat.state, seat.target))
            for topic, seats in self._topics.items()
            for seat in seats
            if seat.target != seat.state.target
        ]

    def staff(self, lost: Collection[int], maimed: Collection[int]) -> list[int]:
        """Replace the replicas that are leaving, lost or offline, and add those that are wanted.

        Returns the lost nodes that gave up a replica.
        """
        leaving = self._image.leaving
        emptied: dict[int, None] = {}
        for seats in self._topics.values():
            for seat in seats:
                if seat.state.leader == NO_LEADER:
                    continue  # nothing to copy from
                for node in seat.target:
                    if node in leaving:
                        self._drain(seat, node)
                    elif node in lost and seat.movable and self._fill(seat, node, self.live):
                        emptied[node] = None
                    elif node in maimed and node in seat.state.offline and seat.movable:
                        self._fill(seat, node, self.live)
                while len(seat.target) < seat.state.wanted_replicas:
                    if not self._fill(seat, None, self.live):
                        break
        return list(emptied)

    def give_share(self, newcomer: int) -> None:
        """Every move goes to the newcomer, from a node with more than its share: none is spare."""
        total = sum(self._load[node] for node in self._live_ids)
        share, most = total // len(self.live), -(-total // len(self.live))
        for by_topic, donors_keep in ((True, most), (False, most), (False, share)):
            for seats in self._topics.values():
                local = Counter(node for seat in seats for node in seat.target)
                local_share = local.total() // len(self.live)
                for seat in seats:
                    if self._load[newcomer] >= share:
                        return
                    if by_topic and local[newcomer] >= local_share:
                        break
                    donors = [
                        node
                        for node in self._donors(seat, newcomer)
                        if self._load[node] > donors_keep
                        and (not by_topic or local[node] > local_share)
                    ]
                    if donors:
                        donor = max(donors, key=lambda node: (local[node], self._load[node]))
                        self._replace(seat, donor, newcomer)
                        local.update({donor: -1, newcomer: 1})

    def even_out_leaders(self) -> None:
        """Reorder replicas, which copies no data: first within each topic, then over them all."""
        for seats in self._topics.values():
            self._even_out(seats)
        self._even_out([seat for seats in self._topics.values() for seat in seats])

    def _even_out(self, seats: list[_Seat]) -> None:
        leading = Counter(seat.target[0] for seat in seats)
        improved = True
        while improved:
            improved = False
            for seat in seats:
                first = seat.target[0]
                if not seat.movable or first not in self._live_ids:
                    continue
                least = min(
                    (n for n in seat.target if n in self._live_ids), key=leading.__getitem__
                )
                if leading[first] > leading[least] + 1:
                    seat.target = (least, *without(seat.target, (least,)))
                    leading.update({first: -1, least: 1})
                    improved = True

    def _donors(self, seat: _Seat, newcomer: int) -> list[int]:
        if not seat.movable or newcomer in seat.target:
            return []
        racks = len(self._racks(seat.target))
        return [
            node
            for node in seat.target
            if node in self._live_ids
            and len(self._racks((*without(seat.target, (node,)), newcomer))) >= racks
        ]

    def _drain(self, seat: _Seat, node: int) -> None:
        # A node that is down for now is still better than one replica fewer.
        if self._fill(seat, node, self.live) or self._fill(seat, node, self._fenced):
            return
        if len(seat.target) > 1:
            seat.target = without(seat.target, (node,))

    def _fill(self, seat: _Seat, old: int | None, pool: list[Broker]) -> bool:
        """Put the best node of `pool` in the place of `old`, or at the end. False if none fits."""
        spare = [broker for broker in pool if broker.id not in seat.target]
        if not spare:
            return False
        racks = self._racks(tuple(node for node in seat.target if node != old))
        best = min(spare, key=lambda b: (b.rack is not None and b.rack in racks, self._load[b.id]))
        self._replace(seat, old, best.id)
        return True

    def _replace(self, seat: _Seat, old: int | None, new: int) -> None:
        if old is None:
            seat.target = (*seat.target, new)
        else:
            seat.target = tuple(new if node == old else node for node in seat.target)
            self._load[old] -= 1
        self._load[new] += 1

    def _racks(self, nodes: NodeIds) -> set[str | None]:
        return {self._image.brokers[node].rack for node in nodes}
