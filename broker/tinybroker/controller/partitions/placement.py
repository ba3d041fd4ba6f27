"""Which nodes get a new partition, and the records that create it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tinybroker.config.description import Resource
from tinybroker.controller.operation import ControllerContext
from tinybroker.controller.partitions.minimum import configured_minimum, with_minimum
from tinybroker.metadata.image import (
    BrokerRegistration,
    MetadataImage,
    NodeIds,
    PartitionState,
    TopicImage,
)
from tinybroker.metadata.records import PartitionChange, Record
from tinybroker.metadata.replay import config_records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import TopicRecord

DEFAULT_REPLICAS = 3


def hosts(image: MetadataImage) -> list[BrokerRegistration]:
    """The brokers that may be given replicas, dead or alive, by id."""
    return [broker for node, broker in sorted(image.brokers.items()) if node not in image.leaving]


def fitting_factor(image: MetadataImage, wanted: int) -> int:
    return max(1, min(wanted, len(hosts(image))))


def check_assignment(image: MetadataImage, replicas: Sequence[int]) -> None:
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


class ReplicaPlacer:
    """Leaders go to the nodes that lead least, and each leader's followers go round the others.

    So replicas are even, and the partitions of a node that dies can fail over to all the rest.
    A fenced node gets a replica only when the live ones are too few.
    """

    def __init__(self, image: MetadataImage) -> None:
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

    def _replicas(self, leader: BrokerRegistration, turn: int, count: int) -> NodeIds:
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


def new_topic(
    context: ControllerContext,
    name: str,
    assignments: Sequence[Sequence[int]],
    config: Mapping[str, str],
    *,
    grows_to: int = 0,
    pinned: bool = False,
) -> tuple[bytes, list[Record]]:
    """The new topic's id and records. It gains replicas up to `grows_to` as nodes join."""
    topic = TopicImage(name, _new_topic_id(context), grows_to)
    topic.config.update(config)
    return topic.id, [
        TopicRecord(name=name, topic_id=topic.id, grows_to=grows_to),
        *config_records(Resource.TOPIC, name, config),
        *new_partitions(context, topic, assignments, pinned=pinned),
    ]


def new_partitions(
    context: ControllerContext,
    topic: TopicImage,
    assignments: Sequence[Sequence[int]],
    *,
    pinned: bool = False,
) -> list[Record]:
    """`pinned` says that a user chose the replicas, so the controller will not move them."""
    image = context.image
    minimum = configured_minimum(context, topic.config)
    wanted = topic.partitions[0].wanted_replicas if topic.partitions else topic.grows_to
    states: dict[NodeIds, PartitionState] = {}
    placed = list(map(tuple, assignments))
    for index, replicas in enumerate(placed, len(topic.partitions)):
        if replicas in states:
            continue
        isr = tuple(node for node in replicas if image.is_live(node))
        if not isr:
            raise KafkaError(
                ErrorCode.INVALID_REPLICA_ASSIGNMENT,
                f"None of the nodes {list(replicas)} for partition {index} is alive.",
            )
        state = PartitionState(
            replicas=replicas,
            isr=isr,
            leader=isr[0],
            leader_epoch=image.first_leader_epoch(topic.name),
            wanted_replicas=len(replicas) if pinned else max(wanted, len(replicas)),
            pinned=pinned,
        )
        states[replicas] = with_minimum(state, minimum)
    return [
        PartitionChange(topic.id, index, states[replicas])
        for index, replicas in enumerate(placed, len(topic.partitions))
    ]


def _new_topic_id(context: ControllerContext) -> bytes:
    # Kafka's tools take an id whose base64 form starts with "-" for an option.
    while True:
        topic_id = context.random.randbytes(16)
        if topic_id[0] >> 2 != 62 and topic_id not in context.image.topics_by_id:
            return topic_id
