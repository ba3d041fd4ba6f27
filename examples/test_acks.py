"""With acks=1 the leader alone vouches for a record, and the record can die with it."""

import pytest
from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError

pytestmark = pytest.mark.kafka(nodes=3, topics=["orders"], broker_config={"min.insync.replicas": 2})


def test_bug_acks_1_loses_an_acknowledged_record_in_a_fail_over(kafka_cluster):
    servers = kafka_cluster.bootstrap_servers
    with KafkaProducer(bootstrap_servers=servers, acks=1, enable_idempotence=False) as producer:
        leader = kafka_cluster.leader("orders")
        leader.stall_replication()
        producer.send("orders", b"paid").get(timeout=30)
        leader.kill()

    assert kafka_cluster.records("orders") == []


def test_cure_acks_all_waits_for_the_followers_and_retries(kafka_cluster):
    with KafkaProducer(bootstrap_servers=kafka_cluster.bootstrap_servers, acks="all") as producer:
        leader = kafka_cluster.leader("orders")
        leader.stall_replication()
        receipt = producer.send("orders", b"paid")
        with pytest.raises(KafkaTimeoutError):
            receipt.get(timeout=0.3)
        leader.kill()
        receipt.get(timeout=30)

    assert [record.value for record in kafka_cluster.records("orders")] == [b"paid"]
