import pytest

from tests.support.rigs.controller import ControllerRig
from tinybroker.controller.partitions.reassignments import alter_reassignments, list_reassignments
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import alter_partition_reassignments_request as alter
from tinybroker_protocol.messages.list_partition_reassignments_request import (
    ListPartitionReassignmentsRequest,
)


@pytest.fixture
def rig():
    rig = ControllerRig(6)
    rig.create(assignments=[(1, 2, 3)])
    return rig


def move(rig, replicas, name="t", **options):
    partition = alter.ReassignablePartition(partition_index=0, replicas=replicas)
    topics = [alter.ReassignableTopic(name=name, partitions=[partition])]
    request = alter.AlterPartitionReassignmentsRequest(topics=topics, **options)
    return rig.run(alter_reassignments, request).responses[0].partitions[0].error_code


def listed(rig):
    response = rig.run(list_reassignments, ListPartitionReassignmentsRequest())
    return [
        (each.replicas, each.adding_replicas, each.removing_replicas)
        for topic in response.topics
        for each in topic.partitions
    ]


def test_a_move_adds_then_waits_for_every_newcomer_then_removes(rig):
    move(rig, [4, 5, 3])
    assert listed(rig) == [([4, 5, 3, 1, 2], [4, 5], [1, 2])]
    rig.set_isr((1, 2, 3, 4))
    assert rig.partition().removing == (1, 2)
    rig.set_isr((1, 2, 3, 4, 5))
    state = rig.partition()
    assert (state.replicas, set(state.isr), state.leader) == ((4, 5, 3), {3, 4, 5}, 4)
    assert listed(rig) == []


def test_a_move_does_not_complete_below_the_minimum(rig):
    rig.fence(2, 3)
    move(rig, [4, 2, 3])
    rig.set_isr((1, 4))
    assert rig.partition().removing == (1,)
    rig.unfence(2)
    rig.catch_up()
    assert rig.partition().replicas == (4, 2, 3)


def test_dropping_a_follower_raises_the_leader_epoch(rig):
    move(rig, [1, 2])
    state = rig.partition()
    assert (state.replicas, state.leader, state.leader_epoch) == ((1, 2), 1, 1)


def test_replicas_that_are_still_being_added_do_not_raise_the_minimum(rig):
    rig.create("one", [(1,)], config={"min.insync.replicas": "2"})
    move(rig, [2, 3], "one")
    assert rig.partition("one").min_isr == 1
    rig.catch_up()
    assert rig.partition("one").min_isr == 2


def test_a_cancelled_move_goes_back_to_the_original_replicas(rig):
    assert move(rig, None) == ErrorCode.NO_REASSIGNMENT_IN_PROGRESS
    move(rig, [4, 5, 6])
    rig.set_isr((1, 2, 3, 4))
    assert move(rig, None) == ErrorCode.NONE
    state = rig.partition()
    assert (state.replicas, state.isr, state.reassigning) == ((1, 2, 3), (1, 2, 3), False)


def test_a_cancelled_move_keeps_a_new_replica_that_the_records_depend_on(rig):
    move(rig, [4, 5, 6])
    rig.set_isr((1, 2, 3, 4, 5))
    rig.fence(1, 2, 3)
    move(rig, None)
    assert listed(rig) == [([1, 2, 3, 4, 5], [], [4, 5])]
    rig.unfence(1, 2)
    rig.catch_up()
    assert rig.partition().replicas == (1, 2, 3)


def test_a_second_move_replaces_the_first(rig):
    move(rig, [1, 2, 4])
    move(rig, [1, 2, 5])
    assert listed(rig) == [([1, 2, 5, 3], [5], [3])]


def test_a_new_order_needs_no_copying_and_no_election(rig):
    move(rig, [3, 2, 1])
    state = rig.partition()
    assert (state.replicas, state.reassigning, state.leader_epoch) == ((3, 2, 1), False, 0)


@pytest.mark.parametrize("replicas", [[], [1, 1], [1, 9], [-1]])
def test_an_impossible_assignment_is_refused(rig, replicas):
    assert move(rig, replicas) == ErrorCode.INVALID_REPLICA_ASSIGNMENT
    assert rig.partition().partition_epoch == 0


def test_a_request_can_forbid_a_change_of_the_replication_factor(rig):
    code = move(rig, [1, 2], allow_replication_factor_change=False)
    assert code == ErrorCode.INVALID_REPLICATION_FACTOR
