"""Groups that are too large to assign anew at every change."""

import pytest

from tests.support import groups
from tests.support.rigs.coordinators import GROUP, Consumer, converge
from tinybroker.coordinators.groups.consumer.assignors import ASSIGNORS
from tinybroker.coordinators.groups.consumer.target_assignment import MOST_AT_ONCE, TargetAssignment
from tinybroker.ports.slices import at_once
from tinybroker_protocol.errors import ErrorCode


@pytest.fixture
def assignments(monkeypatch):
    """How many members each assignment was for."""
    sizes, assign = [], ASSIGNORS["uniform"]

    def counted(members, counts):
        sizes.append(len(members))
        return assign(members, counts)

    monkeypatch.setitem(ASSIGNORS, "uniform", counted)
    return sizes


def group_of(rig):
    return rig.runtime.loaded_shards()[0].state.groups[GROUP]


def test_members_that_join_at_once_share_one_assignment(rig, assignments):
    rig.add_topic("orders", 2000)
    first, *others = members = [Consumer(rig, f"m{n}", ["orders"]) for n in range(50)]
    assert {member.beat() for member in members} == {ErrorCode.NONE}
    assert len(first.partitions) == 2000 and not any(each.partitions for each in others)
    assert rig.modern().group_state == "Assigning"
    rig.advance(1000)
    converge(*members)
    assert assignments == [1, 50]
    assert {len(member.partitions) for member in members} == {40}
    assert len(set().union(*(member.partitions for member in members))) == 2000


def test_a_very_large_group_is_assigned_outside_the_heartbeat_and_asks_again_soon(rig):
    rig.add_topic("orders", MOST_AT_ONCE + 1)
    first = rig.call(groups.consumer_join_request(GROUP, "m", ["orders"]))
    assert groups.assigned_in(first) == {} and first.heartbeat_interval_ms == 250
    second = rig.call(groups.consumer_heartbeat_request(GROUP, "m", first.member_epoch))
    (partitions,) = groups.assigned_in(second).values()
    assert len(partitions) == MOST_AT_ONCE + 1 and second.heartbeat_interval_ms == 5000


def test_the_next_coordinator_makes_the_assignment_that_was_due(rig):
    rig.add_topic("orders", 1000)
    members = [Consumer(rig, name, ["orders"]) for name in "ab"]
    converge(*members)
    rig.fail_over()
    rig.advance(1000)
    converge(*members)
    assert [len(member.partitions) for member in members] == [500, 500]


def test_changes_during_an_assignment_are_not_lost(rig):
    rig.add_topic("orders", 1200)
    static = Consumer(rig, "old", ["orders"], instance_id="i")
    leaver, stayer = (Consumer(rig, name, ["orders"]) for name in ("leaver", "stayer"))
    converge(static, leaver, stayer)
    group, (shard,) = group_of(rig), rig.runtime.loaded_shards()
    assignment = TargetAssignment(group, rig.coordinator.context())
    group.assigning_epoch = assignment.epoch
    at_once(assignment.compute())

    rig.add_topic("orders", 1400)
    stayer.beat()
    assert group.epoch > assignment.epoch
    leaver.leave()
    static.leave(-2)
    successor = Consumer(rig, "new", ["orders"], instance_id="i")
    successor.beat()
    shard.write(assignment.finish(0))
    assert {name: len(target) for name, target in group.targets.items()} == {
        "new": 400,
        "stayer": 400,
    }
    rig.advance(1000)
    converge(successor, stayer)
    assert len(successor.partitions) == len(stayer.partitions) == 700


def test_an_assignment_that_cannot_be_stored_fails_a_heartbeat(rig):
    rig.add_topic("orders", 1000)
    members = [Consumer(rig, name, ["orders"]) for name in "ab"]
    converge(*members)
    rig.log.refusal = ErrorCode.RECORD_LIST_TOO_LARGE
    rig.advance(1000)
    assert members[1].beat() == ErrorCode.MESSAGE_TOO_LARGE
