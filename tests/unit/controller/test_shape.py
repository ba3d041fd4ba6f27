"""Placement, growth, rebalancing, repair and removal."""

from collections import Counter

import pytest

from tests.support.controller import Bench
from tinybroker.controller.placement import Placer, fitting_factor
from tinybroker.controller.removal import begin_removal
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.remove_node_request import RemoveNodeRequest


def states(bench, name=None):
    return [state for topic, _, state in bench.image.partitions() if name in (None, topic.name)]


def replica_counts(bench, name=None):
    return Counter(node for state in states(bench, name) for node in state.replicas)


def preferred_counts(bench, name=None):
    return Counter(state.replicas[0] for state in states(bench, name))


def spread(counts, nodes):
    each = [counts[node] for node in range(1, nodes + 1)]
    return max(each) - min(each)


def join(bench, node, **fields):
    bench.register(node, **fields)
    copied = bench.reshape()
    bench.catch_up()
    return copied


def remove(bench, node):
    bench.run(begin_removal, RemoveNodeRequest(node_id=node))
    bench.reshape()
    bench.catch_up()


@pytest.mark.parametrize(("nodes", "factor"), [(3, 1), (3, 2), (3, 3), (5, 2), (5, 3), (12, 11)])
@pytest.mark.parametrize("topics", [1, 60])
def test_placement_is_even_within_a_topic_and_across_small_ones(nodes, factor, topics):
    bench = Bench(nodes)
    for number in range(topics):
        bench.create(f"t{number}", partitions=60 // topics, factor=factor)
    assert spread(replica_counts(bench), nodes) == spread(preferred_counts(bench), nodes) == 0
    assert all(len(set(state.replicas)) == factor for state in states(bench))


def test_with_two_replicas_a_dead_nodes_partitions_go_to_all_the_others():
    bench = Bench(5)
    bench.create(partitions=40, factor=2)
    bench.fence(3)
    assert Counter(state.leader for state in states(bench)) == {1: 10, 2: 10, 4: 10, 5: 10}


def test_replicas_go_to_different_racks_also_when_they_move():
    racks = "aabbcc" + "a"
    bench = Bench(6, racks=racks)
    bench.create(partitions=30)
    join(bench, 7, rack="a")
    bench.fence(3)
    bench.reshape(lost=[3])
    bench.catch_up()
    assert replica_counts(bench)[7] > 0 == replica_counts(bench)[3]
    assert all({racks[n - 1] for n in state.replicas} == set("abc") for state in states(bench))


def test_a_dead_node_counts_towards_the_default_but_is_used_last():
    bench = Bench(3)
    bench.fence(1)
    assert fitting_factor(bench.image, 3) == 3
    bench.create("three", partitions=2)
    bench.create("two", partitions=4, factor=2)
    assert [(s.replicas[2], len(s.isr)) for s in states(bench, "three")] == [(1, 2), (1, 2)]
    assert replica_counts(bench, "two") == {2: 4, 3: 4}


@pytest.mark.parametrize("factor", [0, 4])
def test_an_impossible_replication_factor_is_refused(factor):
    with pytest.raises(KafkaError) as raised:
        Placer(Bench(3).image).place(1, factor)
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
    bench = Bench(11)
    bench.create(factor=factor, config={"min.insync.replicas": config} if config else {})
    assert bench.partition().min_isr == minimum


def test_the_highest_static_minimum_holds_whichever_node_is_the_controller():
    bench = Bench(3, {"min.insync.replicas": 1})
    bench.create()
    assert bench.partition().min_isr == 1
    bench.register(2, min_isr=3)
    assert bench.partition().min_isr == 3


def test_a_default_topic_grows_and_its_minimum_rises_only_after_catch_up():
    bench = Bench(1)
    bench.create(partitions=6, factor=1, grows_to=3)
    bench.create("fixed", factor=1)
    join(bench, 2)
    bench.register(3)
    bench.reshape()
    assert {(len(s.replicas), s.min_isr) for s in states(bench, "t")} == {(3, 1)}
    bench.catch_up()
    assert {(len(s.isr), s.min_isr) for s in states(bench, "t")} == {(3, 2)}
    assert spread(preferred_counts(bench, "t"), 3) == 0
    join(bench, 4)
    assert {len(s.replicas) for s in states(bench, "t")} == {3}
    assert len(bench.partition("fixed").replicas) == 1


def test_a_minimum_does_not_fall_with_the_cluster_and_the_replicas_grow_back():
    bench = Bench(3)
    bench.create()
    remove(bench, 3)
    assert (bench.partition().replicas, bench.partition().min_isr) == ((1, 2), 2)
    join(bench, 4)
    assert set(bench.partition().isr) == {1, 2, 4}


@pytest.mark.parametrize(("nodes", "factor"), [(3, 1), (3, 2), (3, 3), (5, 3), (1, 1)])
@pytest.mark.parametrize("sizes", [[60], [30, 10], [1] * 31, [50, 7, 3, 1]], ids=len)
def test_a_new_node_gets_its_share_with_the_fewest_moves(nodes, factor, sizes):
    bench = Bench(nodes)
    for number, size in enumerate(sizes):
        bench.create(f"t{number}", partitions=size, factor=factor)
    copied = join(bench, nodes + 1)
    assert copied == replica_counts(bench)[nodes + 1] == sum(sizes) * factor // (nodes + 1)
    assert spread(replica_counts(bench), nodes + 1) <= 1
    assert spread(preferred_counts(bench), nodes + 1) <= 1
    assert spread(replica_counts(bench, "t0"), nodes + 1) <= 3
    offset = bench.image.offset
    bench.reshape()
    assert bench.image.offset == offset


def test_rebalancing_can_be_switched_off_and_on():
    bench = Bench(3, {"auto.replica.rebalance.enable": False})
    bench.create(partitions=4)
    assert join(bench, 4) == 0
    bench.configure("auto.replica.rebalance.enable", "true", topic=None)
    assert bench.reshape() == 3


def test_a_node_that_stays_dead_is_replaced_and_gets_a_share_when_it_returns():
    bench = Bench(4)
    bench.create(partitions=8)
    bench.fence(4)
    assert bench.reshape() == 0
    assert bench.reshape(lost=[4]) == 6
    bench.catch_up()
    assert replica_counts(bench) == {1: 8, 2: 8, 3: 8}
    assert join(bench, 4) == 6


def test_repair_can_be_switched_off():
    bench = Bench(4, {"auto.replica.repair.enable": False})
    bench.create(partitions=4)
    bench.fence(4)
    assert bench.reshape(lost=[4]) == 0


def test_a_dead_node_keeps_its_replicas_where_no_other_can_take_them():
    bench = Bench(3)
    bench.create()
    bench.create("sole", [(3,)])
    bench.fence(3)
    bench.reshape(lost=[3])
    assert [state.replicas for state in states(bench)] == [(1, 2, 3), (3,)]


def test_a_move_to_a_node_that_dies_is_planned_again():
    bench = Bench(3)
    bench.create(partitions=4)
    bench.register(4)
    bench.reshape()
    bench.fence(4)
    bench.reshape(lost=[4])
    assert replica_counts(bench) == {1: 4, 2: 4, 3: 4}
    assert not any(state.reassigning for state in states(bench))


def test_replicas_placed_by_hand_move_only_when_their_node_is_removed():
    bench = Bench(3)
    bench.create(assignments=[(1, 2)] * 6, pinned=True)
    join(bench, 4)
    bench.fence(2)
    bench.reshape(lost=[2])
    assert {state.replicas for state in states(bench)} == {(1, 2)}
    remove(bench, 2)
    assert replica_counts(bench) == {1: 6, 3: 3, 4: 3}


def test_a_live_node_keeps_its_replicas_until_their_copies_are_in_sync():
    bench = Bench(4)
    bench.create(partitions=8)
    bench.run(begin_removal, RemoveNodeRequest(node_id=1))
    bench.reshape()
    bench.create("later", partitions=3)
    assert sum(1 in state.isr for state in states(bench)) == 6
    bench.catch_up()
    assert replica_counts(bench) == {2: 11, 3: 11, 4: 11}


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
    bench = Bench(3)
    bench.create()
    bench.create("sole", [(3,)])
    bench.fence(*fenced)
    with pytest.raises(KafkaError, match=reason):
        remove(bench, node)
    assert not bench.image.leaving
