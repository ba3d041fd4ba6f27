"""A cluster with all that is hard to save, and what a consumer sees of it."""

from confluent_kafka import Producer
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition

from tests.support.client import SupportClient
from tinybroker.client import configs, groups, topics
from tinybroker_protocol.messages.delete_records_request import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)


def transactional_producer(cluster, name):
    settings = {"transactional.id": name, "retry.backoff.ms": 10, "linger.ms": 0}
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, **settings})
    producer.list_topics(timeout=30)  # or it looks for its coordinator only after a second
    producer.init_transactions(30)
    return producer


def write(producer, topic, *values, end=None):
    """One transaction, which `end` commits or aborts, or which stays open."""
    producer.list_topics(topic, timeout=30)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(30) == 0
    if end:
        getattr(producer, f"{end}_transaction")(30)


def delete_records(cluster, topic, offset, partition=0):
    asked = DeleteRecordsTopic(
        name=topic, partitions=[DeleteRecordsPartition(partition_index=partition, offset=offset)]
    )
    with SupportClient(cluster).session() as session:
        request = DeleteRecordsRequest(topics=[asked], timeout_ms=30_000)
        response = session.call(request, session.leader(topic, partition), timeout=30)
    assert response.topics[0].partitions[0].low_watermark == offset


def commit(cluster, group, topic, partition, offset, metadata):
    with KafkaConsumer(bootstrap_servers=cluster.bootstrap_servers, group_id=group) as consumer:
        consumer.commit({TopicPartition(topic, partition): OffsetAndMetadata(offset, metadata, -1)})


def observe(cluster, names=None, group_ids=None):
    """All that a snapshot is to keep."""
    client = SupportClient(cluster)
    with client.session() as session:
        names = names or [each.name for each in topics.list_topics(session) if not each.internal]
        group_ids = group_ids or [each.id for each in groups.list_groups(session)]
        return {
            name: {
                "config": configs.overrides(session, name),
                "starts": topics.offsets(session, name, topics.EARLIEST),
                "ends": topics.offsets(session, name),
                "committed": client.read_topic(name),
                "uncommitted": client.read_topic(name, committed=False),
            }
            for name in names
        }, {group: groups.commits(session, group) for group in group_ids}
