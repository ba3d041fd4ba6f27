import pytest

from tests.support.rigs.controller import member
from tinybroker.controller.raft.events import (
    Proposal,
)


def change(leader, member_set):
    leader.step(Proposal(member_set))
    leader.flush()


def test_a_wiped_voter_counts_for_neither_commits_nor_votes(rig):
    a, b, _ = rig.led_voters(3)
    wiped = rig.empty(member(3, disk=1))
    change(a, a.state.member_set.with_member(wiped.me))
    a.write(b"x")
    rig.replicate(a, wiped)
    assert wiped.values() == [b"x"]
    assert a.committed() == []
    assert wiped.time_out() == []
    assert wiped.key not in dict(b.time_out())


def test_a_new_voter_counts_as_soon_as_the_change_is_in_the_log(rig):
    (a,) = rig.led_voters(1)
    b = rig.empty(member(2))
    change(a, a.state.member_set.with_member(b.me).with_voter(b.me))
    assert not a.state.member_set_committed
    rig.replicate(a, b)
    assert a.state.member_set_committed


def test_voters_change_one_at_a_time(rig):
    a, b, c = rig.led_voters(3)
    with pytest.raises(AssertionError, match="one at a time"):
        change(a, a.state.member_set.without_voter(b.me).without_voter(c.me))
    change(a, a.state.member_set.without_voter(c.me))
    with pytest.raises(AssertionError, match="not committed"):
        change(a, a.state.member_set.without_voter(b.me))


def test_a_leader_changes_no_voter_before_it_has_committed_in_its_epoch(rig):
    a, b, c = rig.led_voters(3)
    assert b.campaign(c)
    with pytest.raises(AssertionError, match="not committed"):
        change(b, b.state.member_set.without_voter(a.me))


def test_a_change_that_is_truncated_is_undone(rig):
    a, b, c = rig.led_voters(3)
    change(a, a.state.member_set.without_voter(c.me))
    assert b.campaign(c)
    rig.replicate(b, a)
    assert a.state.member_set.is_voter(c.me)


def test_a_leader_that_removes_itself_does_not_count_its_own_copy(rig):
    a, b, c = rig.led_voters(3)
    change(a, a.state.member_set.without_voter(a.me))
    rig.replicate(a, b)
    assert not a.state.member_set_committed
    rig.replicate(a, c)
    assert a.state.member_set_committed


def test_a_voter_that_alone_knows_of_its_removal_can_still_win(rig):
    a, b = rig.led_voters(2)
    change(a, a.state.member_set.without_voter(a.me))
    a.restart()
    assert not b.campaign(a)
    assert a.campaign(b)


def test_the_member_set_survives_a_snapshot_and_a_restart(rig):
    a, b, c = rig.led_voters(3)
    member_set = a.state.member_set.without_voter(c.me).without_member(3)
    change(a, member_set)
    rig.replicate(a, b)
    a.take_snapshot()
    a.restart(power_loss=True)
    assert a.state.member_set == member_set
    assert member_set.next_node_id == 4
