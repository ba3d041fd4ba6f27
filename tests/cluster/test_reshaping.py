"""Running clusters that grow, shrink and move replicas, with records that must outlive it all."""

import json
from collections import Counter

import pytest
from click.testing import CliRunner

from tests.support.client import SupportClient
from tests.support.waiting import wait_until
from tinybroker import Cluster, TinybrokerError, connect
from tinybroker.cli.cluster import command
from tinybroker.errors import BrokerError
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import alter_partition_reassignments_request as alter
from tinybroker_protocol.messages.elect_leaders_request import ElectLeadersRequest
from tinybroker_protocol.messages.list_partition_reassignments_request import (
    ListPartitionReassignmentsRequest,
)

VALUES = [b"first", b"second", b"third"]


def partitions(cluster, name="t"):
    return SupportClient(cluster).describe_topic(name).partitions


def fill(cluster, name="t", **options):
    cluster.create_topic(name, **options)
    for index in range(len(partitions(cluster, name))):
        for value in VALUES:
            cluster.log(name, partition=index).append(value)


def assert_intact(cluster, name="t"):
    for index in range(len(partitions(cluster, name))):
        log = cluster.log(name, partition=index)
        assert [record.value for record in log.read(0, max_records=10)][:3] == VALUES
        assert log.append(b"more") >= 3


def in_sync_counts(cluster, name="t"):
    found = partitions(cluster, name)
    settled = all(set(each.isr) == set(each.replicas) for each in found)
    return Counter(node for each in found for node in each.isr) if settled else None


def run(cluster, *arguments):
    bootstrap = ",".join(node.address for node in cluster.nodes if node.running)
    arguments = [*map(str, arguments), "--bootstrap", bootstrap]
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def status(cluster):
    return json.loads(run(cluster, "status", "--json").output)


def voters(cluster):
    return [node["id"] for node in status(cluster)["nodes"] if node["voter"]]


def reassign(cluster, replicas):
    move = alter.ReassignablePartition(partition_index=0, replicas=replicas)
    request = alter.AlterPartitionReassignmentsRequest(
        topics=[alter.ReassignableTopic(name="t", partitions=[move])]
    )
    assert (
        SupportClient(cluster).ask("reassign", request).responses[0].partitions[0].error_code == 0
    )


def moves(cluster):
    return SupportClient(cluster).ask("list moves", ListPartitionReassignmentsRequest()).topics


def test_a_default_topic_grows_with_the_cluster_and_then_outlives_its_first_node():
    with Cluster(broker_config={"leader.imbalance.check.interval.seconds": 1}) as cluster:
        fill(cluster, partitions=6)
        cluster.add_node()
        cluster.add_node()
        wait_until(lambda: in_sync_counts(cluster) == {1: 6, 2: 6, 3: 6}, "three replicas")
        wait_until(
            lambda: Counter(each.leader for each in partitions(cluster)) == {1: 2, 2: 2, 3: 2},
            "even leaders",
        )
        wait_until(lambda: status(cluster)["survives_node_failures"] == 1, "three voters")
        cluster.node(1).kill()
        assert_intact(cluster)
        assert {each["min_isr"] for each in status(cluster)["problems"]} == {2}


def test_a_fourth_node_gets_its_share_and_gives_it_back_when_removed():
    with Cluster(nodes=3) as cluster:
        fill(cluster, partitions=8)
        cluster.add_node()
        wait_until(lambda: in_sync_counts(cluster) == {1: 6, 2: 6, 3: 6, 4: 6}, "an even share")
        assert run(cluster, "remove", 4).output == "Removed node 4.\n"
        wait_until(lambda: in_sync_counts(cluster) == {1: 8, 2: 8, 3: 8}, "the drain")
        wait_until(lambda: len(cluster.nodes) == 3, "node 4 to stop")
        assert_intact(cluster)


def test_the_controller_can_be_removed_and_another_node_takes_its_vote():
    with Cluster(nodes=4) as cluster:
        fill(cluster, partitions=4)
        leaving = cluster.controller().id
        run(cluster, "remove", leaving)
        wait_until(lambda: len(cluster.nodes) == 3, "the node to stop")
        staying = [node for node in (1, 2, 3, 4) if node != leaving]
        wait_until(lambda: voters(cluster) == staying, "three voters")
        assert in_sync_counts(cluster) == dict.fromkeys(staying, 4)
        assert_intact(cluster)


def test_a_dead_voter_is_forgotten_and_a_fresh_node_takes_its_place():
    with Cluster(nodes=3) as cluster:
        fill(cluster, partitions=3)
        cluster.node(1).kill()
        run(cluster, "remove", 1)
        assert_intact(cluster)
        fresh = cluster.add_node().id
        wait_until(lambda: in_sync_counts(cluster) == {2: 3, 3: 3, fresh: 3}, "three replicas")
        wait_until(lambda: voters(cluster) == [2, 3, fresh], "three voters")
        cluster.node(2).kill()
        assert_intact(cluster)


def test_the_replicas_of_a_node_that_stays_dead_are_copied_elsewhere():
    with Cluster(nodes=4, broker_config={"auto.replica.repair.delay.ms": 100}) as cluster:
        fill(cluster, partitions=4)
        cluster.node(2).kill()
        wait_until(lambda: in_sync_counts(cluster) == {1: 4, 3: 4, 4: 4}, "the repair")
        assert_intact(cluster)


def test_a_removal_that_would_break_the_quorum_or_a_minimum_is_refused():
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("t", config={"min.insync.replicas": 3})
        with pytest.raises(TinybrokerError, match="needs 3 in-sync replicas"):
            run(cluster, "remove", 2)
        with pytest.raises(TinybrokerError, match="has no node 7"):
            run(cluster, "remove", 7)
        cluster.node(3).kill()
        wait_until(lambda: len(partitions(cluster)[0].isr) == 2, "the fence")
        with pytest.raises(TinybrokerError, match="no majority, as node 3 is down"):
            run(cluster, "remove", 2)


def test_a_reassignment_outlives_the_controller_that_began_it():
    with Cluster(nodes=4) as cluster:
        fill(cluster, replication_factor=2)
        controller = cluster.controller()
        before = partitions(cluster)[0].replicas
        target = [node.id for node in cluster.nodes if node.id not in before]
        assert controller.id not in target
        cluster.node(target[0]).stall_replication()
        reassign(cluster, target)
        controller.kill()
        (move,) = moves(cluster)[0].partitions
        assert (move.adding_replicas, move.removing_replicas) == (target, list(before))
        cluster.node(target[0]).resume_replication()
        wait_until(lambda: not moves(cluster), "the move")
        assert list(partitions(cluster)[0].replicas) == target
        assert_intact(cluster)


def test_leaders_return_to_a_restarted_node_on_request():
    with Cluster(nodes=3, broker_config={"auto.leader.rebalance.enable": False}) as cluster:
        fill(cluster, partitions=3)
        cluster.node(2).restart()
        cluster.wait_until_healthy()
        assert 2 not in [each.leader for each in partitions(cluster)]
        SupportClient(cluster).ask("elect", ElectLeadersRequest(topic_partitions=None))
        assert [each.leader for each in partitions(cluster)] == [1, 2, 3]


def test_two_replicas_go_on_when_either_fails():
    with Cluster(nodes=3) as cluster:
        fill(cluster, partitions=3, replication_factor=2)
        for node in cluster.nodes:
            node.kill()
            assert_intact(cluster)
            node.restart()
            cluster.wait_until_healthy()


def test_eleven_replicas_take_writes_down_to_their_minimum_of_three():
    with Cluster(nodes=11) as cluster:
        fill(cluster, replication_factor=11, config={"min.insync.replicas": 3})
        voting = voters(cluster)
        for node in cluster.nodes:
            if node.id not in voting:
                node.kill()
        assert_intact(cluster)
        assert sorted(partitions(cluster)[0].isr) == voting
        cluster.node(voting[0]).kill()
        wait_until(lambda: len(partitions(cluster)[0].isr) == 2, "the fence")
        impatient = connect(cluster.bootstrap_servers, timeout=0.5)
        with impatient, pytest.raises(TinybrokerError) as raised:
            impatient.log("t").append(b"refused")
        cause = raised.value.__cause__
        assert isinstance(cause, BrokerError) and cause.code == ErrorCode.NOT_ENOUGH_REPLICAS


def test_status_says_what_is_wrong_and_what_the_next_failure_would_do():
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("t", partitions=3)
        healthy = run(cluster, "status", "--check")
        assert healthy.exit_code == 0
        assert "It would survive the loss of any 1 node" in healthy.output
        cluster.create_topic("sole", partitions=3, replication_factor=1)
        cluster.node(3).kill()
        wait_until(lambda: status(cluster)["controller"], "a controller")
        found = status(cluster)
        assert [node["state"] for node in found["nodes"]] == ["up", "up", "down"]
        assert Counter(each["problem"] for each in found["problems"])["offline"] >= 1
        assert found["nodes"][0]["if_it_fails"] == {
            "quorum_halts": True,
            "partitions_offline": 1,
            "partitions_under_min_isr": 3,
        }
        cluster.node(2).kill()
        halted = run(cluster, "status", "--check")
        assert halted.exit_code == 1
        assert "Quorum: 1 of 3 voters up" in halted.output
