from contextlib import closing
from itertools import permutations

import pytest

from tests.support.raft import TIMEOUTS, Group, member
from tinybroker.quorum.contract import Predecessor
from tinybroker_protocol.errors import KafkaError


def test_a_sole_voter_leads_at_its_first_tick(group):
    (a,) = group.voters(1)
    assert a.election.tick(0) == []
    assert a.leads
    assert a.election.epoch == 1


def test_a_restarted_leader_leads_only_in_a_new_epoch(group):
    a, b, _ = group.led_voters(3)
    a.restart()
    a.election.observe(group.now, 1, a.key)
    assert not a.leads
    assert b.fetch(a).error_code
    assert not b.election.in_contact
    assert a.campaign(b)
    assert a.election.epoch == 2


def test_a_vote_survives_a_power_loss(group):
    a, b, c = group.voters(3)
    votes_for_a = a.deliver(a.suspect(), c)
    votes_for_b = b.deliver(b.suspect(), c)
    a.deliver(votes_for_a, c)
    c.restart(power_loss=True)
    b.deliver(votes_for_b, c)
    assert a.election.epoch == b.election.epoch
    assert (a.leads, b.leads) == (True, False)


def test_an_epoch_survives_a_power_loss(group):
    a, _, _ = group.voters(3)
    a.election.observe(group.now, 7)
    a.restart(power_loss=True)
    assert a.election.epoch == 7


def test_a_vote_that_cannot_be_stored_is_not_given(group):
    a, b, _ = group.voters(3)
    votes = a.deliver(a.suspect(), b)
    b.disk.full = True
    with pytest.raises(KafkaError, match="cannot write"):
        a.deliver(votes, b)
    assert not a.leads
    b.disk.full = False
    a.deliver(votes, b)
    assert a.leads


def test_a_node_that_lacks_a_committed_record_cannot_win(group):
    a, b, c = group.led_voters(3)
    a.write(b"x")
    group.replicate(a, b)
    assert not c.campaign(b)
    assert c.election.epoch == 1


def test_the_longer_log_stands_at_once_when_a_shorter_one_asks(group):
    a, b, c = group.led_voters(3)
    a.write(b"x")
    group.replicate(a, c)
    b.lose_leader()
    c.lose_leader()
    b.deliver(b.election.tick(group.now), c)
    c.deliver(c.deliver(c.election.tick(group.now), b), b)
    assert c.leads


def test_a_node_that_was_cut_off_does_not_unseat_the_leader(group):
    a, b, c = group.led_voters(3)
    for _ in range(5):
        canvass = c.suspect()
        b.fetch(a)
        assert c.deliver(canvass, a, b) == []
    assert not c.fetch(a).error_code
    assert a.leads
    assert c.election.epoch == 1


def test_a_leader_that_no_majority_fetches_from_resigns(group):
    a, b, _ = group.led_voters(3)
    for _ in range(20):
        a.suspect()
        b.fetch(a)
    last_fetch_ms = group.now
    while a.leads:
        a.suspect()
    assert TIMEOUTS.fetch_ms < group.now - last_fetch_ms <= 2 * TIMEOUTS.fetch_ms


def test_an_observers_fetches_do_not_keep_a_leader_in_office(group):
    a, _, _ = group.led_voters(3)
    observer = group.empty(member(4))
    a.election.leadership.change_roster(a.journal.roster.with_member(observer.me))
    for _ in range(10):
        observer.fetch(a)
        a.suspect()
    assert not a.leads


@pytest.mark.parametrize("order", list(permutations(range(2))))
@pytest.mark.parametrize("seed", range(3))
def test_two_that_stand_at_the_same_instant_do_not_split_the_vote(order, seed):
    with closing(Group(seed)) as group:
        _, *rivals = group.led_voters(3)
        group.now += TIMEOUTS.fetch_ms
        canvasses = [rival.election.tick(group.now) for rival in rivals]
        votes = {index: rivals[index].deliver(canvasses[index], *rivals) for index in order}
        for index in order:
            rivals[index].deliver(votes[index], *rivals)
        assert [rival.leads for rival in rivals] == [True, False]
        assert rivals[0].election.epoch == 2


def test_the_first_to_time_out_yields_to_the_voter_that_turned_it_down(group):
    a, b, c = group.led_voters(3)
    group.now += 10
    c.fetch(a)
    assert b.deliver(b.suspect(), c) == []
    c.deliver(c.deliver(c.suspect(), b), b)
    assert c.leads


def test_a_refused_connection_starts_the_election_without_the_time_out(group):
    _, b, c = group.led_voters(3)
    b.lose_leader()
    c.lose_leader()
    assert group.now == b.election.deadline_ms < c.election.deadline_ms < group.now + 50
    assert b.election.predecessor == Predecessor(1, group.now, refused=True)


def test_a_vote_that_arrives_after_the_round_has_ended_still_counts(group):
    a, b, _ = group.voters(3)
    votes = a.deliver(a.suspect(), b)
    a.suspect()
    a.deliver(votes, b)
    assert a.leads


def test_a_leader_that_resigned_votes_but_lets_the_others_stand_first(group):
    a, b, _ = group.led_voters(3)
    a.election.step_down(group.now)
    b.fetch(a)
    assert a.election.tick(group.now + TIMEOUTS.election_ms) == []
    b.deliver(b.deliver(b.election.tick(group.now), a), a)
    assert b.leads
