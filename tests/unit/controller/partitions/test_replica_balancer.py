"""Placement, growth, rebalancing, repair and removal."""

from collections import Counter

import pytest

from tests.support.rigs.controller import ControllerRig
from tinybroker.controller.brokers.removal import begin_removal
from tinybroker.controller.partitions.placement import ReplicaPlacer, fitting_factor
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.remove_node_request import RemoveNodeRequest


def states(rig, name=None):
    return [state for topic, _, state in rig.image.partitions() if name in (None, topic.name)]


def replica_counts(rig, name=None):
    return Counter(node for state in states(rig, name) for node in state.replicas)


def preferred_counts(rig, name=None):
    return Counter(state.replicas[0] for state in states(rig, name))


def spread(counts, nodes):
    each = [counts[node] for node in range(1, nodes + 1)]
    return max(each) - min(each)


def join(rig, node, **fields):
    rig.register(node, **fields)
    copied = rig.plan_moves()
    rig.catch_up()
    return copied


def remove(rig, node):
    rig.run(begin_removal, RemoveNodeRequest(node_id=node))
    rig.plan_moves()
    rig.catch_up()


@pytest.mark.parametrize(("nodes", "factor"), [(3, 1), (3, 2), (3, 3), (5, 2), (5, 3), (12, 11)])
@pytest.mark.parametrize("topics", [1, 60])
def test_placement_is_even_within_a_topic_and_across_small_ones(nodes, factor, topics):
    rig = ControllerRig(nodes)
    for number in range(topics):
        rig.create(f"t{number}", partitions=60 // topics, factor=factor)
    assert spread(replica_counts(rig), nodes) == spread(preferred_counts(rig), nodes) == 0
    assert all(len(set(state.replicas)) == factor for state in states(rig))


def test_with_two_replicas_a_dead_nodes_partitions_go_to_all_the_others():
    rig = ControllerRig(5)
    rig.create(partitions=40, factor=2)
    rig.fence(3)
    assert Counter(state.leader for state in states(rig)) == {1: 10, 2: 10, 4: 10, 5: 10}


def test_replicas_go_to_different_racks_also_when_they_move():
    racks = "aabbcc" + "a"
    rig = ControllerRig(6, racks=racks)
    rig.create(partitions=30)
    join(rig, 7, rack="a")
    rig.fence(3)
    rig.plan_moves(lost=[3])
    rig.catch_up()
    assert replica_counts(rig)[7] > 0 == replica_counts(rig)[3]
    assert all({racks[n - 1] for n in state.replicas} == set("abc") for state in states(rig))


def test_a_dead_node_counts_towards_the_default_but_is_used_last():
    rig = ControllerRig(3)
    rig.fence(1)
    assert fitting_factor(rig.image, 3) == 3
    rig.create("three", partitions=2)
    rig.create("two", partitions=4, factor=2)
    assert [(s.replicas[2], len(s.isr)) for s in states(rig, "three")] == [(1, 2), (1, 2)]
    assert replica_counts(rig, "two") == {2: 4, 3: 4}


@pytest.mark.parametrize("factor", [0, 4])
def test_an_impossible_replication_factor_is_refused(factor):
    with pytest.raises(KafkaError) as raised:
        ReplicaPlacer(ControllerRig(3).image).place(1, factor)
    assert raised.value.code == ErrorCode.INVALID_REPLICATION_FACTOR


@pytest.mark.parametrize(
    ("factor", "config", "minimum"),
    [
        (1, None, 1),
        (2, None, 1),
        (3, None, 2),
        (11, None, 2),
        (11, "3", 3),
        (2, "3", 2),
        (3, "1", 1),
    ],
)
def test_the_minimum_is_two_from_three_replicas_on_and_never_above_their_number(
    factor, config, minimum
):
    rig = ControllerRig(11)
    rig.create(factor=factor, config={"min.insync.replicas": config} if config else {})
    assert rig.partition().min_isr == minimum


def test_the_highest_static_minimum_holds_whichever_node_is_the_controller():
    rig = ControllerRig(3, {"min.insync.replicas": 1})
    rig.create()
    assert rig.partition().min_isr == 1
    rig.register(2, min_isr=3)
    assert rig.partition().min_isr == 3


def test_a_default_topic_grows_and_its_minimum_rises_only_after_catch_up():
    rig = ControllerRig(1)
    rig.create(partitions=6, factor=1, grows_to=3)
    rig.create("fixed", factor=1)
    join(rig, 2)
    rig.register(3)
    rig.plan_moves()
    assert {(len(s.replicas), s.min_isr) for s in states(rig, "t")} == {(3, 1)}
    rig.catch_up()
    assert {(len(s.isr), s.min_isr) for s in states(rig, "t")} == {(3, 2)}
    assert spread(preferred_counts(rig, "t"), 3) == 0
    join(rig, 4)
    assert {len(s.replicas) for s in states(rig, "t")} == {3}
    assert len(rig.partition("fixed").replicas) == 1


def test_a_minimum_does_not_fall_with_the_cluster_and_the_replicas_grow_back():
    rig = ControllerRig(3)
    rig.create()
    remove(rig, 3)
    assert (rig.partition().replicas, rig.partition().min_isr) == ((1, 2), 2)
    join(rig, 4)
    assert set(rig.partition().isr) == {1, 2, 4}


@pytest.mark.parametrize(("nodes", "factor"), [(3, 1), (3, 2), (3, 3), (5, 3), (1, 1)])
@pytest.mark.parametrize("sizes", [[60], [30, 10], [1] * 31, [50, 7, 3, 1]], ids=len)
def test_a_new_node_gets_its_share_with_the_fewest_moves(nodes, factor, sizes):
    rig = ControllerRig(nodes)
    for number, size in enumerate(sizes):
        rig.create(f"t{number}", partitions=size, factor=factor)
    copied = join(rig, nodes + 1)
    assert copied == replica_counts(rig)[nodes + 1] == sum(sizes) * factor // (nodes + 1)
    assert spread(replica_counts(rig), nodes + 1) <= 1
    assert spread(preferred_counts(rig), nodes + 1) <= 1
    assert spread(replica_counts(rig, "t0"), nodes + 1) <= 3
    offset = rig.image.offset
    rig.plan_moves()
    assert rig.image.offset == offset


def test_rebalancing_can_be_switched_off_and_on():
    rig = ControllerRig(3, {"auto.replica.rebalance.enable": False})
    rig.create(partitions=4)
    assert join(rig, 4) == 0
    rig.configure("auto.replica.rebalance.enable", "true", topic=None)
    assert rig.plan_moves() == 3


def test_a_node_that_stays_dead_is_replaced_and_gets_a_share_when_it_returns():
    rig = ControllerRig(4)
    rig.create(partitions=8)
    rig.fence(4)
    assert rig.plan_moves() == 0
    assert rig.plan_moves(lost=[4]) == 6
    rig.catch_up()
    assert replica_counts(rig) == {1: 8, 2: 8, 3: 8}
    assert join(rig, 4) == 6


def test_repair_can_be_switched_off():
    rig = ControllerRig(4, {"auto.replica.repair.enable": False})
    rig.create(partitions=4)
    rig.fence(4)
    assert rig.plan_moves(lost=[4]) == 0


def test_a_dead_node_keeps_its_replicas_where_no_other_can_take_them():
    rig = ControllerRig(3)
    rig.create()
    rig.create("sole", [(3,)])
    rig.fence(3)
    rig.plan_moves(lost=[3])
    assert [state.replicas for state in states(rig)] == [(1, 2, 3), (3,)]


def test_a_move_to_a_node_that_dies_is_planned_again():
    rig = ControllerRig(3)
    rig.create(partitions=4)
    rig.register(4)
    rig.plan_moves()
    rig.fence(4)
    rig.plan_moves(lost=[4])
    assert replica_counts(rig) == {1: 4, 2: 4, 3: 4}
    assert not any(state.reassigning for state in states(rig))


def test_replicas_placed_by_hand_move_only_when_their_node_is_removed():
    rig = ControllerRig(3)
    rig.create(assignments=[(1, 2)] * 6, pinned=True)
    join(rig, 4)
    rig.fence(2)
    rig.plan_moves(lost=[2])
    assert {state.replicas for state in states(rig)} == {(1, 2)}
    remove(rig, 2)
    assert replica_counts(rig) == {1: 6, 3: 3, 4: 3}


def test_a_live_node_keeps_its_replicas_until_their_copies_are_in_sync():
    rig = ControllerRig(4)
    rig.create(partitions=8)
    rig.run(begin_removal, RemoveNodeRequest(node_id=1))
    rig.plan_moves()
    rig.create("later", partitions=3)
    assert sum(1 in state.isr for state in states(rig)) == 6
    rig.catch_up()
    assert replica_counts(rig) == {2: 11, 3: 11, 4: 11}


@pytest.mark.parametrize(
    ("fenced", "node", "reason"),
    [
        ((), 100, "has no node 100"),
        ((2,), 1, "partition 0 of 't' needs 2 in-sync replicas, and only 1"),
        ((1, 2), 3, "no other broker is alive"),
        ((3,), 3, "it alone has all the records of partition 0 of 'sole'"),
    ],
)
def test_a_removal_that_would_break_something_is_refused_with_the_reason(fenced, node, reason):
    rig = ControllerRig(3)
    rig.create()
    rig.create("sole", [(3,)])
    rig.fence(*fenced)
    with pytest.raises(KafkaError, match=reason):
        remove(rig, node)
    assert not rig.image.leaving
