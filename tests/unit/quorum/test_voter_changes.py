import pytest

from tests.support.raft import member


def change(leader, roster):
    leader.election.leadership.change_roster(roster)
    leader.flush()


def test_a_wiped_voter_counts_for_neither_commits_nor_votes(group):
    a, b, _ = group.led_voters(3)
    wiped = group.empty(member(3, disk=1))
    change(a, a.journal.roster.with_member(wiped.me))
    a.write(b"x")
    group.replicate(a, wiped)
    assert wiped.values() == [b"x"]
    assert a.committed() == []
    assert wiped.suspect() == []
    assert wiped.key not in dict(b.suspect())


def test_a_new_voter_counts_as_soon_as_the_change_is_in_the_log(group):
    (a,) = group.led_voters(1)
    b = group.empty(member(2))
    change(a, a.journal.roster.with_member(b.me).with_voter(b.me))
    assert not a.journal.roster_committed
    group.replicate(a, b)
    assert a.journal.roster_committed


def test_voters_change_one_at_a_time(group):
    a, b, c = group.led_voters(3)
    with pytest.raises(AssertionError, match="one at a time"):
        change(a, a.journal.roster.without_voter(b.me).without_voter(c.me))
    change(a, a.journal.roster.without_voter(c.me))
    with pytest.raises(AssertionError, match="not committed"):
        change(a, a.journal.roster.without_voter(b.me))


def test_a_leader_changes_no_voter_before_it_has_committed_in_its_epoch(group):
    a, b, c = group.led_voters(3)
    assert b.campaign(c)
    with pytest.raises(AssertionError, match="not committed"):
        change(b, b.journal.roster.without_voter(a.me))


def test_a_change_that_is_truncated_is_undone(group):
    a, b, c = group.led_voters(3)
    change(a, a.journal.roster.without_voter(c.me))
    assert b.campaign(c)
    group.replicate(b, a)
    assert a.journal.roster.is_voter(c.me)


def test_a_leader_that_removes_itself_does_not_count_its_own_copy(group):
    a, b, c = group.led_voters(3)
    change(a, a.journal.roster.without_voter(a.me))
    group.replicate(a, b)
    assert not a.journal.roster_committed
    group.replicate(a, c)
    assert a.journal.roster_committed


def test_a_voter_that_alone_knows_of_its_removal_can_still_win(group):
    a, b = group.led_voters(2)
    change(a, a.journal.roster.without_voter(a.me))
    a.restart()
    assert not b.campaign(a)
    assert a.campaign(b)


def test_the_roster_survives_a_snapshot_and_a_restart(group):
    a, b, c = group.led_voters(3)
    roster = a.journal.roster.without_voter(c.me).without_member(3)
    change(a, roster)
    group.replicate(a, b)
    a.take_snapshot()
    a.restart(power_loss=True)
    assert a.journal.roster == roster
    assert roster.next_node_id == 4
