from itertools import permutations

import pytest

from tests.support.rigs.controller import TIMEOUTS, ControllerRig, member
from tinybroker.controller.raft.election import Predecessor
from tinybroker.controller.raft.events import (
    AppendAsLeader,
    Notice,
    PeerEpoch,
    Proposal,
    Ready,
    VoteReply,
)
from tinybroker.controller.raft.log_state import ElectionState
from tinybroker_protocol.errors import KafkaError


def test_a_sole_voter_leads_at_its_first_tick(rig):
    (a,) = rig.voters(1)
    assert a.tick() == []
    assert a.leads
    assert a.election.epoch == 1


def test_an_election_step_by_step(rig):
    a, b, c = rig.voters(3)
    own_vote = ElectionState(epoch=1, voted_for=a.key)

    ready = a.decide(Notice.TICK)  # asking for pre-votes stores nothing
    pre_vote = dict(ready.requests)[b.key]
    assert (ready.election, list(dict(ready.requests))) == (None, [b.key, c.key])

    ready = b.decide(pre_vote)  # nor does granting one
    assert (ready.election, ready.response.granted) == (None, True)

    ready = a.decide(VoteReply(b.key, pre_vote, ready.response))
    vote = dict(ready.requests)[b.key]
    assert (ready.election, vote.epoch, vote.pre_vote) == (own_vote, 1, False)
    a.persist(ready)

    ready = b.decide(vote)
    assert (ready.election, ready.response.granted) == (own_vote, True)
    b.persist(ready)

    ready = a.decide(VoteReply(b.key, vote, ready.response))
    assert ready == Ready(write=AppendAsLeader(1, a.state.member_set))
    assert not a.leads
    a.persist(ready)
    assert a.leads


def test_an_epoch_that_is_not_synced_is_asked_for_again_and_told_to_nobody(rig):
    a, b, _ = rig.led_voters(3)
    held, _ = b.send_fetch(a)
    assert a.decide(PeerEpoch(7)).election == ElectionState(7)
    assert a.raft.answer_fetch(held).epoch == 1
    assert a.step(Notice.TICK).election == ElectionState(7)
    assert a.decide(Notice.TICK).election is None
    assert a.raft.answer_fetch(held).epoch == 7


def test_a_winner_that_cannot_open_its_epoch_does_not_lead(rig):
    a, b, _ = rig.voters(3)
    votes = a.deliver(a.time_out(), b)
    a.disk.full = True
    with pytest.raises(KafkaError):
        a.deliver(votes, b)
    assert not a.leads


def test_a_restarted_leader_leads_only_in_a_new_epoch(rig):
    a, b, _ = rig.led_voters(3)
    a.restart()
    a.step(PeerEpoch(1, a.key))
    assert not a.leads
    assert b.fetch(a).error_code
    assert not b.election.in_contact
    assert a.campaign(b)
    assert a.election.epoch == 2


def test_a_vote_survives_a_power_loss(rig):
    a, b, c = rig.voters(3)
    votes_for_a = a.deliver(a.time_out(), c)
    votes_for_b = b.deliver(b.time_out(), c)
    a.deliver(votes_for_a, c)
    c.restart(power_loss=True)
    b.deliver(votes_for_b, c)
    assert a.election.epoch == b.election.epoch
    assert (a.leads, b.leads) == (True, False)


def test_an_epoch_survives_a_power_loss(rig):
    a, _, _ = rig.voters(3)
    a.step(PeerEpoch(7))
    a.restart(power_loss=True)
    assert a.election.epoch == 7


def test_a_vote_that_cannot_be_stored_is_not_given(rig):
    a, b, _ = rig.voters(3)
    votes = a.deliver(a.time_out(), b)
    b.disk.full = True
    with pytest.raises(KafkaError, match="cannot write"):
        a.deliver(votes, b)
    assert not a.leads
    b.disk.full = False
    a.deliver(votes, b)
    assert a.leads


def test_a_node_that_lacks_a_committed_record_cannot_win(rig):
    a, b, c = rig.led_voters(3)
    a.write(b"x")
    rig.replicate(a, b)
    assert not c.campaign(b)
    assert c.election.epoch == 1


def test_the_longer_log_stands_at_once_when_a_shorter_one_asks(rig):
    a, b, c = rig.led_voters(3)
    a.write(b"x")
    rig.replicate(a, c)
    b.lose_leader()
    c.lose_leader()
    b.deliver(b.tick(), c)
    c.deliver(c.deliver(c.tick(), b), b)
    assert c.leads


def test_a_node_that_was_cut_off_does_not_unseat_the_leader(rig):
    a, b, c = rig.led_voters(3)
    for _ in range(5):
        pre_votes = c.time_out()
        b.fetch(a)
        assert c.deliver(pre_votes, a, b) == []
    assert not c.fetch(a).error_code
    assert a.leads
    assert c.election.epoch == 1


def test_a_leader_that_no_majority_fetches_from_resigns(rig):
    a, b, _ = rig.led_voters(3)
    for _ in range(20):
        a.time_out()
        b.fetch(a)
    last_fetch_ms = rig.now
    while a.leads:
        a.time_out()
    assert TIMEOUTS.fetch_ms < rig.now - last_fetch_ms <= 2 * TIMEOUTS.fetch_ms


def test_an_observers_fetches_do_not_keep_a_leader_in_office(rig):
    a, _, _ = rig.led_voters(3)
    observer = rig.empty(member(4))
    a.step(Proposal(a.state.member_set.with_member(observer.me)))
    for _ in range(10):
        observer.fetch(a)
        a.time_out()
    assert not a.leads


@pytest.mark.parametrize("order", list(permutations(range(2))))
@pytest.mark.parametrize("seed", range(3))
def test_two_that_stand_at_the_same_instant_do_not_split_the_vote(order, seed):
    with ControllerRig(nodes=0, seed=seed) as rig:
        _, *rivals = rig.led_voters(3)
        rig.pass_time(TIMEOUTS.fetch_ms)
        pre_votes = [rival.tick() for rival in rivals]
        votes = {index: rivals[index].deliver(pre_votes[index], *rivals) for index in order}
        for index in order:
            rivals[index].deliver(votes[index], *rivals)
        assert [rival.leads for rival in rivals] == [True, False]
        assert rivals[0].election.epoch == 2


def test_the_first_to_time_out_yields_to_the_voter_that_turned_it_down(rig):
    a, b, c = rig.led_voters(3)
    rig.pass_time(10)
    c.fetch(a)
    assert b.deliver(b.time_out(), c) == []
    c.deliver(c.deliver(c.time_out(), b), b)
    assert c.leads


def test_a_refused_connection_starts_the_election_without_the_time_out(rig):
    _, b, c = rig.led_voters(3)
    b.lose_leader()
    c.lose_leader()
    assert rig.now == b.election.deadline_ms < c.election.deadline_ms < rig.now + 50
    assert b.election.predecessor == Predecessor(1, rig.now, refused=True)


def test_a_vote_that_arrives_after_the_round_has_ended_still_counts(rig):
    a, b, _ = rig.voters(3)
    votes = a.deliver(a.time_out(), b)
    a.time_out()
    a.deliver(votes, b)
    assert a.leads


def test_a_leader_that_resigned_votes_but_lets_the_others_stand_first(rig):
    a, b, _ = rig.led_voters(3)
    a.step(Notice.RESIGN)
    b.fetch(a)
    rig.pass_time(TIMEOUTS.election_ms)
    assert a.tick() == []
    b.deliver(b.deliver(b.tick(), a), a)
    assert b.leads
