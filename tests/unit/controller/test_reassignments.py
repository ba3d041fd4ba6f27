import pytest

from tests.support.controller import Bench
from tinybroker.controller.reassignments import alter_reassignments, list_reassignments
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import alter_partition_reassignments_request as alter
from tinybroker_protocol.messages.list_partition_reassignments_request import (
    ListPartitionReassignmentsRequest,
)


@pytest.fixture
def bench():
    bench = Bench(6)
    bench.create(assignments=[(1, 2, 3)])
    return bench


def move(bench, replicas, name="t", **options):
    partition = alter.ReassignablePartition(partition_index=0, replicas=replicas)
    topics = [alter.ReassignableTopic(name=name, partitions=[partition])]
    request = alter.AlterPartitionReassignmentsRequest(topics=topics, **options)
    return bench.run(alter_reassignments, request).responses[0].partitions[0].error_code


def listed(bench):
    response = bench.run(list_reassignments, ListPartitionReassignmentsRequest())
    return [
        (each.replicas, each.adding_replicas, each.removing_replicas)
        for topic in response.topics
        for each in topic.partitions
    ]


def test_a_move_adds_then_waits_for_every_newcomer_then_removes(bench):
    move(bench, [4, 5, 3])
    assert listed(bench) == [([4, 5, 3, 1, 2], [4, 5], [1, 2])]
    bench.set_isr((1, 2, 3, 4))
    assert bench.partition().removing == (1, 2)
    bench.set_isr((1, 2, 3, 4, 5))
    state = bench.partition()
    assert (state.replicas, set(state.isr), state.leader) == ((4, 5, 3), {3, 4, 5}, 4)
    assert listed(bench) == []


def test_a_move_does_not_complete_below_the_minimum(bench):
    bench.fence(2, 3)
    move(bench, [4, 2, 3])
    bench.set_isr((1, 4))
    assert bench.partition().removing == (1,)
    bench.unfence(2)
    bench.catch_up()
    assert bench.partition().replicas == (4, 2, 3)


def test_dropping_a_follower_raises_the_leader_epoch(bench):
    move(bench, [1, 2])
    state = bench.partition()
    assert (state.replicas, state.leader, state.leader_epoch) == ((1, 2), 1, 1)


def test_replicas_that_are_still_being_added_do_not_raise_the_minimum(bench):
    bench.create("one", [(1,)], config={"min.insync.replicas": "2"})
    move(bench, [2, 3], "one")
    assert bench.partition("one").min_isr == 1
    bench.catch_up()
    assert bench.partition("one").min_isr == 2


def test_a_cancelled_move_goes_back_to_the_original_replicas(bench):
    assert move(bench, None) == ErrorCode.NO_REASSIGNMENT_IN_PROGRESS
    move(bench, [4, 5, 6])
    bench.set_isr((1, 2, 3, 4))
    assert move(bench, None) == ErrorCode.NONE
    state = bench.partition()
    assert (state.replicas, state.isr, state.reassigning) == ((1, 2, 3), (1, 2, 3), False)


def test_a_cancelled_move_keeps_a_new_replica_that_the_records_depend_on(bench):
    move(bench, [4, 5, 6])
    bench.set_isr((1, 2, 3, 4, 5))
    bench.fence(1, 2, 3)
    move(bench, None)
    assert listed(bench) == [([1, 2, 3, 4, 5], [], [4, 5])]
    bench.unfence(1, 2)
    bench.catch_up()
    assert bench.partition().replicas == (1, 2, 3)


def test_a_second_move_replaces_the_first(bench):
    move(bench, [1, 2, 4])
    move(bench, [1, 2, 5])
    assert listed(bench) == [([1, 2, 5, 3], [5], [3])]


def test_a_new_order_needs_no_copying_and_no_election(bench):
    move(bench, [3, 2, 1])
    state = bench.partition()
    assert (state.replicas, state.reassigning, state.leader_epoch) == ((3, 2, 1), False, 0)


@pytest.mark.parametrize("replicas", [[], [1, 1], [1, 9], [-1]])
def test_an_impossible_assignment_is_refused(bench, replicas):
    assert move(bench, replicas) == ErrorCode.INVALID_REPLICA_ASSIGNMENT
    assert bench.partition().partition_epoch == 0


def test_a_request_can_forbid_a_change_of_the_replication_factor(bench):
    code = move(bench, [1, 2], allow_replication_factor_change=False)
    assert code == ErrorCode.INVALID_REPLICATION_FACTOR
