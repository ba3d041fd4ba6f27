"""Time-outs, limits and failures. The differential tests cover the answers to single requests."""

from tests.support.groups import (
    REBALANCE_TIMEOUT_MS,
    SESSION_TIMEOUT_MS,
    heartbeat_request,
    join_request,
    leave_request,
    sync_request,
)
from tests.support.rigs.coordinators import GROUP, CoordinatorRig
from tinybroker.coordinators.groups import state
from tinybroker.coordinators.groups.classic import join
from tinybroker_protocol.errors import ErrorCode


def member_ids(rig):
    return [member.member_id for member in rig.classic().members]


def test_a_silent_member_is_removed_when_its_session_ends(rig):
    alive, _ = rig.stable(2)
    rig.advance(SESSION_TIMEOUT_MS - 1)
    assert rig.error(heartbeat_request(GROUP, alive)) == ErrorCode.NONE
    rig.advance(1)
    assert rig.error(heartbeat_request(GROUP, alive)) == ErrorCode.REBALANCE_IN_PROGRESS
    assert member_ids(rig) == [alive.member_id]


def test_a_commit_counts_as_a_heartbeat(rig):
    (member,) = rig.stable()
    rig.advance(SESSION_TIMEOUT_MS - 1)
    rig.commit(rig.add_topic("t"), {0: 1}, member.member_id, member.generation_id)
    rig.advance(SESSION_TIMEOUT_MS - 1)
    assert rig.listed() == {GROUP: "Stable"}
    rig.advance(1)
    assert rig.listed() == {GROUP: "Empty"}


def test_a_waiting_member_outlasts_its_session_and_a_dawdler_is_left_out(rig):
    leader, dawdler = rig.stable(2)
    waiting = rig.send(join_request(GROUP, leader.member_id))
    for _ in range(3):
        assert not waiting.done()
        assert rig.error(heartbeat_request(GROUP, dawdler)) == ErrorCode.REBALANCE_IN_PROGRESS
        rig.advance(REBALANCE_TIMEOUT_MS // 3)
    assert [member.member_id for member in waiting.result().members] == [leader.member_id]


def test_a_leader_that_never_assigns_is_replaced(rig):
    (leader,) = rig.stable()
    follower = rig.join()
    leader = rig.call(join_request(GROUP, leader.member_id))
    syncing = rig.send(sync_request(GROUP, follower.result()))
    for _ in range(3):
        assert rig.error(heartbeat_request(GROUP, leader)) == ErrorCode.NONE
        rig.advance(REBALANCE_TIMEOUT_MS // 3)
    assert syncing.result().error_code == ErrorCode.REBALANCE_IN_PROGRESS
    joined = rig.call(join_request(GROUP, follower.result().member_id))
    assert joined.leader == joined.member_id


def test_a_rebalance_waits_for_a_member_that_was_given_an_id_until_its_session_ends(rig):
    (leader,) = rig.stable()
    invited = rig.call(join_request(GROUP, session_timeout_ms=6000))
    waiting = rig.send(join_request(GROUP, leader.member_id))
    assert not waiting.done()
    rig.advance(6000)
    assert waiting.result().generation_id == 2
    assert rig.error(join_request(GROUP, invited.member_id)) == ErrorCode.UNKNOWN_MEMBER_ID


def test_the_first_rebalance_is_prolonged_while_members_keep_coming():
    with CoordinatorRig({"group.initial.rebalance.delay.ms": 3000}) as rig:
        first = rig.join()
        rig.advance(2000)
        rig.join()
        rig.advance(3999)
        assert not first.done()
        rig.advance(1)
        assert len(first.result().members) == 2


def test_an_absent_static_member_stays_through_a_rebalance_and_loses_the_lead(rig):
    rig.stable(group_instance_id="one", rebalance_timeout_ms=1000)
    newcomer = rig.join(rebalance_timeout_ms=1000)
    rig.advance(1000)
    joined = newcomer.result()
    assert joined.leader == joined.member_id
    assert [member.group_instance_id for member in joined.members] == ["one", None]


def test_a_repeated_join_releases_the_connection_of_the_first(rig):
    leader, follower = rig.stable(2)
    first, second = (rig.send(join_request(GROUP, leader.member_id)) for _ in range(2))
    assert first.result().error_code == ErrorCode.REBALANCE_IN_PROGRESS
    rig.call(join_request(GROUP, follower.member_id))
    assert second.result().generation_id == 3


def test_most_members_choose_the_protocol():
    with CoordinatorRig({"group.initial.rebalance.delay.ms": 1}) as rig:
        joins = [rig.join(dict.fromkeys(order, b"")) for order in ("ab", "cba", "ba")]
        rig.advance(2)
        assert {task.result().protocol_name for task in joins} == {"b"}


def test_a_stable_group_carries_on_after_a_fail_over(rig):
    leader, follower = rig.stable(2)
    before = rig.classic()
    rig.advance(SESSION_TIMEOUT_MS - 1)
    rig.fail_over(compact=True)
    assert rig.classic() == before
    rig.advance(SESSION_TIMEOUT_MS - 1)
    assert rig.error(heartbeat_request(GROUP, follower)) == ErrorCode.NONE
    rig.advance(1)
    assert rig.error(heartbeat_request(GROUP, leader)) == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_static_members_new_id_survives_a_fail_over(rig):
    (former,) = rig.stable(group_instance_id="one")
    returned = rig.join(group_instance_id="one").result()
    rig.fail_over()
    request = sync_request(GROUP, returned, group_instance_id="one")
    assert rig.call(request).assignment == former.member_id.encode()


def test_waiting_members_are_sent_to_the_next_coordinator(rig):
    rig.stable()
    waiting = rig.join()
    rig.fail_over()
    assert waiting.result().error_code == ErrorCode.NOT_COORDINATOR


def test_no_member_learns_an_assignment_before_it_is_committed(rig):
    leader = rig.join().result()
    rig.log.stalled = True
    syncs = [rig.send(sync_request(GROUP, leader, {leader.member_id: b"x"})) for _ in range(2)]
    assert not any(task.done() for task in syncs)
    rig.log.commit()
    rig.run_ready()
    assert [task.result().assignment for task in syncs] == [b"x", b"x"]


def test_an_assignment_that_cannot_be_stored_starts_another_rebalance(rig):
    leader = rig.join().result()
    rig.log.refusal = ErrorCode.NOT_ENOUGH_REPLICAS
    request = sync_request(GROUP, leader, {leader.member_id: b"x"})
    assert rig.error(request) == ErrorCode.COORDINATOR_NOT_AVAILABLE
    described = rig.classic()
    assert described.group_state == "PreparingRebalance"
    assert described.members[0].member_assignment == b""


def test_the_last_member_can_leave_while_nothing_can_be_stored(rig):
    (member,) = rig.stable()
    rig.log.refusal = ErrorCode.NOT_ENOUGH_REPLICAS
    assert rig.error(leave_request(GROUP, member.member_id)) == ErrorCode.NONE
    assert rig.listed() == {GROUP: "Empty"}


def test_a_full_group_refuses_newcomers_but_not_a_returning_static_member():
    with CoordinatorRig({"group.max.size": 1}) as rig:
        rig.stable(group_instance_id="one")
        assert rig.error(join_request(GROUP)) == ErrorCode.GROUP_MAX_SIZE_REACHED
        assert rig.error(join_request(GROUP, group_instance_id="one")) == ErrorCode.NONE


def test_a_group_shrinks_to_a_lowered_limit(rig):
    members = rig.stable(3)
    rig.configure({"group.max.size": "2"})
    rig.fail_over()
    joins = [rig.send(join_request(GROUP, member.member_id)) for member in members]
    assert [task.result().error_code for task in joins] == [0, 0, ErrorCode.GROUP_MAX_SIZE_REACHED]


def test_groups_and_ids_that_were_handed_out_are_bounded(rig, monkeypatch):
    monkeypatch.setattr(state, "MAX_GROUPS", 1)
    monkeypatch.setattr(join, "MAX_PENDING_MEMBERS", 1)
    assert rig.error(join_request(GROUP)) == ErrorCode.MEMBER_ID_REQUIRED
    assert rig.error(join_request(GROUP)) == ErrorCode.GROUP_MAX_SIZE_REACHED
    assert rig.error(join_request("other")) == ErrorCode.GROUP_MAX_SIZE_REACHED


def test_a_forced_rebalance_has_the_members_join_again(rig):
    (member,) = rig.stable()
    rig.finish(rig.coordinator.rebalance(GROUP))
    assert rig.error(heartbeat_request(GROUP, member)) == ErrorCode.REBALANCE_IN_PROGRESS


def test_a_reset_turns_out_members_and_answers_those_that_wait(rig):
    (member,) = rig.stable()
    rig.commit(rig.add_topic("t"), {0: 1}, member.member_id, member.generation_id)
    waiting = rig.join()
    rig.replace().result()
    assert waiting.result().error_code == ErrorCode.REBALANCE_IN_PROGRESS
    assert rig.error(heartbeat_request(GROUP, member)) == ErrorCode.UNKNOWN_MEMBER_ID
    rig.fail_over()
    assert (rig.listed(), rig.offsets()) == ({}, {})
