"""Topics over a raw connection, to our broker or to Kafka."""

from typing import NamedTuple

from tests.support.batches import read_batches
from tests.support.waiting import wait_until
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)
from tinybroker_protocol.messages.fetch_request import FetchPartition, FetchRequest, FetchTopic
from tinybroker_protocol.messages.list_offsets_request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)

TIMEOUT_MS = 30_000


class Topic(NamedTuple):
    name: str
    id: bytes
    partitions: range = range(1)


def creatable(name, partitions=1, replicas=1, config=None, assignments=()):
    return CreatableTopic(
        name=name,
        num_partitions=partitions,
        replication_factor=replicas,
        assignments=list(assignments),
        configs=[CreatableTopicConfig(name=k, value=v) for k, v in (config or {}).items()],
    )


def create_topic(connection, name, partitions=1, config=None):
    """Create a topic on a cluster of one node, and wait until it is usable."""
    request = CreateTopicsRequest(topics=[creatable(name, partitions, config=config)])
    (result,) = connection.call(request).topics
    assert result.error_code == ErrorCode.NONE, result
    topic = Topic(name, result.topic_id, range(partitions))
    wait_for_leader(connection, topic)
    return topic


def wait_for_leader(connection, topic):
    """Kafka answers a change a moment before its broker acts on it."""
    request = fetch_request(topic, dict.fromkeys(topic.partitions, 0))

    def is_led():
        (answer,) = connection.call(request).responses
        return all(partition.error_code == ErrorCode.NONE for partition in answer.partitions)

    wait_until(is_led, f"a leader for {topic.name}")


def fetch_request(topic, offsets, *, partition=None, **fields):
    """A Fetch from {partition: offset}. `partition` holds further fields for each partition."""
    partition = {"partition_max_bytes": 1 << 20, **(partition or {})}
    partitions = [
        FetchPartition(partition=index, fetch_offset=offset, **partition)
        for index, offset in offsets.items()
    ]
    topics = [FetchTopic(topic=topic.name, topic_id=topic.id, partitions=partitions)]
    return FetchRequest(topics=topics if offsets else [], **fields)


def produce_request(topic, batches, *, acks=-1, **fields):
    """A Produce of {partition: encoded batch}."""
    partitions = [PartitionProduceData(index=n, records=data) for n, data in batches.items()]
    topics = [TopicProduceData(name=topic.name, topic_id=topic.id, partition_data=partitions)]
    return ProduceRequest(acks=acks, timeout_ms=TIMEOUT_MS, topic_data=topics, **fields)


def list_offsets_request(topic, timestamps, *, partition=None, **fields):
    """A consumer's ListOffsets of {partition: timestamp}. `partition` is as for a Fetch."""
    partitions = [
        ListOffsetsPartition(partition_index=index, timestamp=timestamp, **(partition or {}))
        for index, timestamp in timestamps.items()
    ]
    topics = [ListOffsetsTopic(name=topic.name, partitions=partitions)]
    return ListOffsetsRequest(topics=topics, **{"replica_id": -1, **fields})


def stored_batches(connection, topic, index):
    """Every batch of a partition, from offset 0 to the high watermark."""
    batches, offset = [], 0
    while True:
        (answer,) = connection.call(fetch_request(topic, {index: offset})).responses[0].partitions
        assert answer.error_code == ErrorCode.NONE, answer
        if offset >= answer.high_watermark:
            return batches
        batches += read_batches(answer.records)
        offset = batches[-1].base_offset + batches[-1].last_offset_delta + 1
