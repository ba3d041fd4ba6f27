"""Which nodes get a new partition."""

from collections import Counter
from collections.abc import Sequence

from tinybroker.metadata.image import Broker, Image, NodeIds
from tinybroker_protocol.errors import ErrorCode, KafkaError

DEFAULT_REPLICAS = 3


def hosts(image: Image) -> list[Broker]:
    """The brokers that may be given replicas, dead or alive, by id."""
    return [broker for node, broker in sorted(image.brokers.items()) if node not in image.leaving]


def fitting_factor(image: Image, wanted: int) -> int:
    return max(1, min(wanted, len(hosts(image))))


def check_assignment(image: Image, replicas: Sequence[int]) -> None:
    """Raise `KafkaError` unless a user may place a partition on these nodes."""

    def invalid(reason: str) -> KafkaError:
        return KafkaError(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT, f"The manual partition assignment {reason}."
        )

    if not replicas:
        raise invalid("has no replicas")
    for node, count in Counter(replicas).items():
        if node not in image.brokers:
            raise invalid(f"names node {node}, but the brokers are {sorted(image.brokers)}")
        if node in image.leaving:
            raise invalid(f"names node {node}, which is being removed")
        if count > 1:
            raise invalid(f"names node {node} more than once")


class Placer:
    """Leaders go to the nodes that lead least, and each leader's followers go round the others.

    So replicas are even, and the partitions of a node that dies can fail over to all the rest.
    A fenced node gets a replica only when the live ones are too few.
    """

    def __init__(self, image: Image) -> None:
        self._live = [broker for broker in hosts(image) if broker.live]
        self._fenced = [broker for broker in hosts(image) if broker.fenced]
        self._leading = Counter(image.preferred_counts)

    def place(self, partitions: int, replication_factor: int) -> list[NodeIds]:
        self._check(replication_factor)
        in_topic: Counter[int] = Counter()
        placed = []
        known: dict[tuple[int, int], NodeIds] = {}
        for _ in range(partitions):
            leader = min(self._live, key=lambda each: (in_topic[each.id], self._leading[each.id]))
            turn = self._leading[leader.id] % max(1, len(self._live) - 1)
            if (leader.id, turn) not in known:
                known[leader.id, turn] = self._replicas(leader, turn, replication_factor)
            placed.append(known[leader.id, turn])
            in_topic[leader.id] += 1
            self._leading[leader.id] += 1
        return placed

    def _replicas(self, leader: Broker, turn: int, count: int) -> NodeIds:
        at = self._live.index(leader)
        others = self._live[at + 1 :] + self._live[:at]
        chosen = [leader]
        racks = Counter([leader.rack])
        for pool in (others[turn:] + others[:turn], list(self._fenced)):
            while pool and len(chosen) < count:
                follower = min(pool, key=lambda each: racks[each.rack] if each.rack else 0)
                pool.remove(follower)
                chosen.append(follower)
                racks[follower.rack] += 1
        return tuple(broker.id for broker in chosen)

    def _check(self, replication_factor: int) -> None:
        available = len(self._live) + len(self._fenced)
        if replication_factor < 1:
            reason = "it must be at least 1"
        elif replication_factor > available:
            reason = f"the cluster has only {available} broker{'s' * (available != 1)}"
        elif not self._live:
            reason = "no broker is alive"
        else:
            return
        raise KafkaError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"A replication factor of {replication_factor} is not possible: {reason}.",
        )
