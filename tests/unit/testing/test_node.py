import select

import pytest

from tests.support.plain import metadata, produce, values
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import ArgumentError, Cluster, StartupError, TimedOutError
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest


def other_than(cluster, node):
    return next(each for each in cluster.nodes if each is not node)


def stored(node, topic):
    return b"".join(path.read_bytes() for path in sorted(node.data_dir.glob(f"{topic}-0/*.log")))


@pytest.mark.parametrize("fault", ["kill", "stop", "power_off", "wipe", "pause"])
def test_an_acknowledged_record_outlives_its_leader(trio, fault):
    trio.log("orders").append(b"a")
    leader = trio.leader("orders", 0)
    getattr(leader, fault)()
    assert trio.leader("orders", 0) is not leader
    assert trio.log("orders").append(b"b") == 1
    trio.heal()
    trio.wait_until_healthy()
    assert values(trio, "orders") == [b"a", b"b"]
    assert stored(leader, "orders") == stored(other_than(trio, leader), "orders") != b""


def test_a_killed_node_refuses_connections_and_comes_back_on_its_port(single):
    (node,) = single.nodes
    single.log("orders").append(b"a")
    address = node.address
    node.kill()
    assert not node.running
    with pytest.raises(ConnectionRefusedError):
        Connection(address)
    with pytest.raises(TimedOutError, match="no node can answer"):
        single.log("orders").latest()
    node.restart()
    assert (node.running, node.address, values(single, "orders")) == (True, address, [b"a"])


def test_stop_hands_over_before_it_returns(trio):
    leader = trio.leader("orders")
    leader.stop()
    (partition,) = metadata(trio.controller(), "orders").topics[0].partitions
    assert partition.leader_id not in (leader.id, -1)


def test_a_power_cut_loses_only_what_was_not_synced(single):
    single.create_topic("flushed", config={"flush.messages": 1})
    single.log("flushed").append(b"a")
    single.log("cached").append(b"a")
    single.nodes[0].restart()
    single.log("flushed").append(b"b")
    single.log("cached").append(b"b")
    single.nodes[0].power_off()
    single.nodes[0].restart()
    assert (values(single, "flushed"), values(single, "cached")) == ([b"a", b"b"], [b"a"])


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ("kill power_off", []),
        ("kill restart power_off", []),
        ("kill restart kill power_off power_off", []),
        ("stop power_off", [b"a"]),
        ("kill restart stop power_off", [b"a"]),
    ],
)
def test_data_stays_unsynced_from_run_to_run_until_it_is_flushed(single, steps, kept):
    single.log("orders").append(b"a")
    for step in [*steps.split(), "restart"]:
        getattr(single.nodes[0], step)()
    assert values(single, "orders") == kept


def test_a_wiped_founder_rejoins_and_founds_no_second_cluster(trio):
    founder = trio.node(1)
    cluster_id = metadata(founder).cluster_id
    founder.wipe()
    assert not founder.data_dir.exists()
    founder.restart()
    assert metadata(founder).cluster_id == cluster_id


def test_a_cluster_whose_quorum_was_wiped_says_so_and_can_start_anew(trio):
    trio.node(1).wipe()
    trio.node(2).wipe()
    with pytest.raises(StartupError, match="most voters were wiped"):
        trio.heal()
    for node in trio.nodes:
        node.wipe()
    trio.heal()
    assert trio.log("orders").append(b"a") == 0


def test_a_wiped_sole_node_starts_empty(single):
    single.create_topic("orders")
    single.nodes[0].wipe()
    single.nodes[0].restart()
    assert metadata(single.nodes[0]).topics == []


def test_all_nodes_can_be_restarted_one_by_one_after_all_died(trio):
    trio.log("orders").append(b"a")
    for node in trio.nodes:
        node.kill()
    for node in trio.nodes:
        node.restart()
    assert values(trio, "orders") == [b"a"]


def test_a_paused_node_answers_old_and_new_connections_only_after_it_resumes(single):
    (node,) = single.nodes
    with Connection(node.address) as old:
        old.call(ApiVersionsRequest(), 0)
        node.pause()
        with Connection(node.address) as new:
            for connection in (old, new):
                connection.send(ApiVersionsRequest(), 0)
            assert select.select([old.socket, new.socket], [], [], 0.2)[0] == []
            node.resume()
            assert [old.receive().error_code, new.receive().error_code] == [0, 0]


def test_a_paused_node_can_be_killed_with_connections_that_it_never_saw(single):
    (node,) = single.nodes
    node.pause()
    with Connection(node.address) as connection:
        connection.send(ApiVersionsRequest(), 0)
        node.kill()
        with pytest.raises(ConnectionError):
            connection.receive()


def test_an_isolated_leader_keeps_its_clients_but_acknowledges_nothing(trio):
    leader = trio.leader("orders")
    assert produce(leader, "orders", b"a") == ErrorCode.NONE
    trio.isolate(leader)
    assert produce(leader, "orders", b"lost", timeout_ms=100) != ErrorCode.NONE
    assert trio.leader("orders") is not leader
    trio.log("orders").append(b"b")
    trio.reconnect(leader)
    trio.wait_until_healthy()
    assert values(trio, "orders") == [b"a", b"b"]
    assert b"lost" not in stored(leader, "orders")


def test_a_stalled_leader_loses_what_it_acknowledged_alone(trio):
    trio.log("orders").append(b"a")
    leader = trio.leader("orders")
    leader.stall_replication()
    assert produce(leader, "orders", b"lost", acks=1) == ErrorCode.NONE
    leader.kill()
    trio.log("orders").append(b"b")
    assert values(trio, "orders") == [b"a", b"b"]


def test_a_stalled_follower_holds_up_acknowledgements_until_it_resumes(trio):
    trio.log("orders").append(b"a")
    leader = trio.leader("orders")
    follower = other_than(trio, leader)
    follower.stall_replication()
    assert produce(leader, "orders", b"b", timeout_ms=200) == ErrorCode.REQUEST_TIMED_OUT
    assert len(metadata(leader).brokers) == 3
    follower.resume_replication()
    wait_until(lambda: values(trio, "orders") == [b"a", b"b"], "the record to be committed")


def test_a_full_disk_fails_writes_and_leaves_the_log_whole(single):
    (node,) = single.nodes
    single.log("orders").append(b"a")
    node.fill_disk()
    assert produce(node, "orders", b"refused") == ErrorCode.KAFKA_STORAGE_ERROR
    assert values(single, "orders") == [b"a"]
    node.free_disk()
    single.log("orders").append(b"b")
    assert values(single, "orders") == [b"a", b"b"]


def test_a_topic_gains_replicas_on_added_nodes(processes):
    with Cluster(processes=processes) as cluster:
        cluster.log("orders").append(b"a")
        assert [cluster.add_node().id, cluster.add_node().id] == [2, 3]
        cluster.wait_until_healthy()
        cluster.node(1).kill()
        assert values(cluster, "orders") == [b"a"]


def test_a_new_controller_is_found_when_the_old_one_dies(trio):
    old = trio.controller()
    old.kill()
    assert trio.controller() is not old


def test_an_unhealthy_cluster_says_what_is_wrong_and_heal_undoes_it_all(trio):
    first, second, third = trio.nodes
    first.kill()
    second.fill_disk()
    second.stall_replication()
    third.pause()
    trio.isolate(third)
    fault = trio.fail("Metadata", error="UNKNOWN_SERVER_ERROR", times=None)
    with pytest.raises(TimedOutError, match=r"node 1 is down; node 2 is stalled.*node 3 is paused"):
        trio.wait_until_healthy(timeout=0.01)
    trio.heal()
    trio.wait_until_healthy()
    assert not fault.active
    assert trio.log("orders").append(b"a") == 0


def test_an_unknown_node_is_refused_with_the_valid_ones(trio, single):
    with pytest.raises(ArgumentError, match="there is no node 4; the nodes are 1, 2, 3"):
        trio.isolate(4)
    with pytest.raises(ArgumentError, match="is not of this cluster"):
        trio.isolate(single.nodes[0])


@pytest.mark.parametrize("fault", ["pause", "stall_replication"])
def test_a_fault_that_needs_a_running_node_refuses_a_dead_one(single, fault):
    single.nodes[0].kill()
    with pytest.raises(ArgumentError, match="node 1 is down"):
        getattr(single.nodes[0], fault)()
