"""The controller's answer to failed nodes, in running clusters."""

import logging

import pytest

from tests.support.client import SupportClient
from tests.support.topics import creatable
from tests.support.waiting import wait_until
from tinybroker import Cluster
from tinybroker.client import topics
from tinybroker.client.session import ClientSession
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest

# With these, a fail-over that waited for silence would never come in a test's time.
PATIENT = {"broker.session.timeout.ms": 600_000, "controller.quorum.fetch.timeout.ms": 600_000}


def partition(cluster, index=0, via=None):
    return SupportClient(cluster, via=via).describe_topic("t").partitions[index]


def values(cluster, index=0):
    return [record.value for record in cluster.log("t", partition=index).read(0, max_records=99)]


def led_by(cluster, node):
    return next(index for index in range(3) if partition(cluster, index).leader == node.id)


def victim_of(cluster, role):
    controller = cluster.controller()
    return controller if role == "controller" else next(n for n in cluster.nodes if n != controller)


@pytest.mark.parametrize("role", ["controller", "broker"])
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_node_that_ends_is_replaced_without_waiting_for_silence(role, end):
    with Cluster(nodes=3, broker_config=PATIENT) as cluster:
        cluster.create_topic("t", partitions=3)
        victim = victim_of(cluster, role)
        index = led_by(cluster, victim)
        cluster.log("t", partition=index).append(b"before")
        getattr(victim, end)()
        cluster.log("t", partition=index).append(b"after")
        assert values(cluster, index) == [b"before", b"after"]


@pytest.mark.parametrize("role", ["controller", "broker"])
def test_a_silent_node_is_fenced_and_rejoins_when_it_wakes(role):
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("t", partitions=3)
        victim = victim_of(cluster, role)
        index = led_by(cluster, victim)
        other = next(node for node in cluster.nodes if node != victim)
        victim.pause()
        wait_until(lambda: victim.id not in partition(cluster, index, via=other).isr, "the fence")
        cluster.log("t", partition=index).append(b"meanwhile")
        victim.resume()
        cluster.wait_until_healthy()
        assert values(cluster, index) == [b"meanwhile"]


def test_a_topic_is_known_on_every_node_when_its_creation_returns():
    with Cluster(nodes=5) as cluster:
        sessions = [ClientSession(node.address) for node in cluster.nodes]
        for number, creator in enumerate(sessions * 2):
            topics.create_topic(
                creator, f"t{number}", partitions=1, replication_factor=1, config={}
            )
            for node, session in zip(cluster.nodes, sessions, strict=True):
                host, port = node.address.split(":")
                assert session.metadata([f"t{number}"], at=(host, int(port))).topics[0].partitions
        for session in sessions:
            session.close()


def test_after_a_power_loss_everywhere_the_others_wait_for_the_most_complete_log():
    with Cluster(nodes=3, broker_config={"broker.session.timeout.ms": 3000}) as cluster:
        cluster.create_topic("t")
        cluster.log("t").append(b"kept")
        *others, flushed = cluster.nodes
        flushed.restart()  # a clean stop syncs its log
        cluster.wait_until_healthy()
        for node in cluster.nodes:
            node.pause()
        for node in cluster.nodes:
            node.power_off()
        for node in others:
            node.restart()
        wait_until(lambda: partition(cluster).leader in (None, -1), "the partition to go offline")
        flushed.restart()
        cluster.wait_until_healthy()
        assert values(cluster) == [b"kept"]


def test_a_stale_replica_leads_only_by_an_unclean_election(caplog):
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("t", replication_factor=2)
        leader, follower = map(cluster.node, partition(cluster).replicas)
        cluster.log("t").append(b"on both")
        follower.stop()
        cluster.log("t").append(b"on the leader alone")
        leader.stall_replication()
        follower.restart()
        leader.kill()
        wait_until(lambda: partition(cluster).leader in (None, -1), "the partition to go offline")
        with caplog.at_level(logging.WARNING):
            SupportClient(cluster).alter_topic_config(
                "t", {"unclean.leader.election.enable": "true"}
            )
            assert values(cluster) == [b"on both"]
        assert "any records from offset 1 on" in caplog.text


def test_a_decision_that_could_not_be_stored_is_forgotten(monkeypatch):
    def no_space(*_):
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, "no space left on device")

    with Cluster() as cluster:
        with monkeypatch.context() as patch:
            patch.setattr(MetadataLog, "append", no_space)
            response = SupportClient(cluster).call(CreateTopicsRequest(topics=[creatable("t")]))
        assert response.topics[0].error_code == ErrorCode.KAFKA_STORAGE_ERROR
        cluster.create_topic("t")
        assert cluster.log("t").append(b"stored") == 0


def test_a_rolling_restart_logs_no_warning(caplog):
    with caplog.at_level(logging.WARNING), Cluster(nodes=3, broker_config=PATIENT) as cluster:
        cluster.create_topic("t", partitions=3)
        for node in cluster.nodes:
            node.restart()
            cluster.log("t").append(b"%d" % node.id)
            cluster.wait_until_healthy()
        assert values(cluster) == [b"1", b"2", b"3"]
    assert caplog.messages == []
