"""The records of a new topic and of new partitions."""

from collections.abc import Mapping, Sequence

from tinybroker.controller.minimum import configured_minimum, with_minimum
from tinybroker.controller.operation import Context
from tinybroker.metadata.image import NodeIds, PartitionState, Topic
from tinybroker.metadata.records import TOPIC_RESOURCE, Record, TopicRecord, partition_record
from tinybroker.metadata.snapshot import config_records
from tinybroker_protocol.errors import ErrorCode, KafkaError


def new_topic(
    context: Context,
    name: str,
    assignments: Sequence[Sequence[int]],
    config: Mapping[str, str],
    *,
    grows_to: int = 0,
    pinned: bool = False,
) -> tuple[bytes, list[Record]]:
    """The new topic's id and records. It gains replicas up to `grows_to` as nodes join."""
    topic = Topic(name, _new_topic_id(context), grows_to)
    topic.config.update(config)
    return topic.id, [
        TopicRecord(name=name, topic_id=topic.id, grows_to=grows_to),
        *config_records(TOPIC_RESOURCE, name, config),
        *new_partitions(context, topic, assignments, pinned=pinned),
    ]


def new_partitions(
    context: Context, topic: Topic, assignments: Sequence[Sequence[int]], *, pinned: bool = False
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
        partition_record(topic.id, index, states[replicas])
        for index, replicas in enumerate(placed, len(topic.partitions))
    ]


def _new_topic_id(context: Context) -> bytes:
    # Kafka's tools take an id whose base64 form starts with "-" for an option.
    while True:
        topic_id = context.random.randbytes(16)
        if topic_id[0] >> 2 != 62 and topic_id not in context.image.topics_by_id:
            return topic_id
