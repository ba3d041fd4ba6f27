"""Each fault does what its name says, on real nodes, and the cluster heals."""

import contextlib

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from tinybroker import Cluster, connect
from tinybroker.testing.explore import faults
from tinybroker.testing.explore.trial import Trial

slow = pytest.mark.slow


@contextlib.contextmanager
def under(name, processes=False):
    with Cluster(nodes=3, processes=processes) as cluster:
        cluster.create_topic("orders")
        trial = Trial(faults.parse(name))
        trial.attach(cluster._running)
        yield cluster, trial
        assert trial.all_fired and trial.trouble is None
        cluster.wait_until_healthy()


@pytest.mark.parametrize(
    ("kind", "acks", "stored", "moves"),
    [
        ("lost-response", "all", b"abb", False),
        ("dropped-connection", "all", b"ab", False),
        ("retriable-error", "all", b"ab", False),
        pytest.param("slow-answer", "all", b"ab", False, marks=slow),
        pytest.param("leader-dies-after", "all", b"abb", True, marks=slow),
        pytest.param("leader-dies-before", "all", b"ab", True, marks=slow),
        pytest.param("leader-dies-before", "1", b"a", True, marks=slow),
    ],
)
def test_a_fault_hits_the_second_produce(processes, kind, acks, stored, moves):
    with under(f"{kind}:shop:Produce:orders:2", processes) as (cluster, trial):
        settings = {**cluster.client_config("confluent-kafka"), "client.id": "shop-7"}
        producer = Producer({**settings, "acks": acks})
        producer.produce("orders", b"a")
        assert producer.flush(30) == 0
        assert len(cluster.records("orders")) == 1 and not trial.fired
        runner = (leader := cluster.leader("orders")._local).runner
        producer.produce("orders", b"b")
        assert producer.flush(30) == 0
        assert b"".join(each.value for each in cluster.records("orders")) == stored
        assert (leader.runner is not runner) == moves


@slow
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_rebalance_refuses_the_commit(processes, protocol):
    with under("rebalance:rdkafka:OffsetCommit:billing:1", processes) as (cluster, _):
        cluster.send("orders", [b"a"])
        settings = {"group.id": "billing", "group.protocol": protocol, "enable.auto.commit": False}
        settings |= {"auto.offset.reset": "earliest", **cluster.client_config("confluent-kafka")}
        with contextlib.closing(Consumer(settings)) as consumer:
            consumer.subscribe(["orders"])
            with pytest.raises(KafkaException) as caught:
                consumer.commit(consumer.poll(30), asynchronous=False)
            assert caught.value.args[0].code() == KafkaError.UNKNOWN_MEMBER_ID
            assert cluster.committed("billing") == {}


def test_only_a_fetch_with_records_is_a_moment_and_a_reset_keeps_the_fault():
    with under("lost-response:tinybroker:Fetch:orders:1") as (cluster, trial):
        cluster.reset()
        cluster.create_topic("orders")
        with connect(cluster.bootstrap_servers) as client:
            assert client.log("orders").read(0) == [] and not trial.fired
            cluster.send("orders", [b"a"])
            assert [each.value for each in client.log("orders").read(0)] == [b"a"]
        fetches = [each for each in trial.journal if each.request.api == "Fetch"]
        assert [each.errors for each in fetches] == [None, []]
