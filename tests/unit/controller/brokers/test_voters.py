from itertools import product

import pytest

from tests.support.rigs.controller import member
from tinybroker.controller.brokers.voters import VoterPolicy
from tinybroker.controller.raft.leader_state import ReplicaStatus
from tinybroker.controller.raft.member_set import MemberSet

NOW_MS = 100_000
# The last contact, and the last time caught up.
CONDITIONS = {
    "up": (NOW_MS, NOW_MS),
    "behind": (NOW_MS, None),
    "down": (NOW_MS - 2000, NOW_MS - 2000),
    "gone": (0, 0),
}


def member_set_of(voters, observers=()):
    voters = tuple(map(member, voters))
    return MemberSet(voters + tuple(map(member, observers)), voters, 10)


def policy(member_set, conditions=None, target=3):
    def status(node):
        listed = member_set.member(node.node_id) in (None, node)
        condition = (conditions or {}).get(node.node_id, "up") if listed else "down"
        live = condition in ("up", "behind")
        return ReplicaStatus(node, member_set.is_voter(node), 0, *CONDITIONS[condition], live)

    return VoterPolicy(
        member_set,
        map(status, member_set.everyone),
        leader=member(1).key,
        target=target,
        now_ms=NOW_MS,
        since_ms=0,
        caught_up_within_ms=1000,
        replace_after_ms=10_000,
    )


def steps(member_set, conditions=None, target=3):
    """The voters' ids after each step, until the policy rests."""
    taken = []
    while (member_set := policy(member_set, conditions, target).next_member_set()) is not None:
        taken.append([voter.node_id for voter in member_set.voters])
        assert len(taken) < 10, "the policy never rests"
    return taken


def test_a_second_node_stays_an_observer():
    assert steps(member_set_of([1], [2])) == []


def test_voters_are_promoted_once_three_have_caught_up():
    assert steps(member_set_of([1], [2, 3]), {3: "behind"}) == []
    assert steps(member_set_of([1], [2, 3])) == [[1, 2], [1, 2, 3]]


def test_five_vote_only_on_request_and_four_never():
    assert steps(member_set_of([1, 2, 3], [4, 5])) == []
    assert steps(member_set_of([1, 2, 3], [4]), target=5) == []
    assert steps(member_set_of([1, 2, 3], [4, 5]), target=5)[-1] == [1, 2, 3, 4, 5]


def test_a_node_without_the_controller_role_never_votes():
    assert steps(member_set_of([1], [2]).with_member(member(3)._replace(may_vote=False))) == []


def test_a_promotion_that_loses_its_third_node_is_undone():
    assert steps(member_set_of([1, 2], [3]), {3: "down"}) == [[1]]


def test_a_dead_voter_is_replaced_only_when_it_stays_dead_and_another_is_ready():
    assert steps(member_set_of([1, 2, 3], [4]), {3: "down"}) == []
    assert steps(member_set_of([1, 2, 3]), {3: "gone"}) == []
    assert steps(member_set_of([1, 2, 3], [4]), {3: "gone"})[-1] == [1, 2, 4]


def test_a_silent_voter_stays_until_its_successor_votes_so_that_one_lost_disk_is_survived():
    assert steps(member_set_of([1, 2, 3], [4]), {3: "gone"}) == [[1, 2, 3, 4], [1, 2, 4]]
    assert steps(member_set_of([1, 2, 3, 4, 5], [6]), {2: "gone", 5: "down"}, target=5) == [
        [1, 2, 3, 4, 5, 6],
        [1, 3, 4, 5, 6],
    ]


def test_a_wiped_voter_is_replaced_by_its_new_directory_once_that_has_caught_up():
    member_set = member_set_of([1, 2, 3]).with_member(member(3, disk=1))
    assert steps(member_set, {3: "behind"}) == []
    assert steps(member_set) == [[1, 2], [1, 2, 3]]


def test_a_removed_voter_goes_after_its_heir_has_come():
    assert steps(member_set_of([1, 2, 3], [4]).without_member(3)) == [[1, 2, 3, 4], [1, 2, 4]]
    assert steps(member_set_of([1], [2]).without_member(1)) == [[1, 2], [2]]


def test_three_voters_that_lose_one_for_good_shrink_to_one():
    assert steps(member_set_of([1, 2, 3]).without_member(3)) == [[1, 2], [1]]


@pytest.mark.parametrize(
    ("member_set", "conditions", "node_id", "obstacle"),
    [
        (member_set_of([1]), {}, 1, "the only voter"),
        (member_set_of([1], [2]), {2: "behind"}, 1, "the only voter"),
        (member_set_of([1, 2, 3]), {2: "down"}, 3, "no majority, as node 2 is down"),
    ],
)
def test_a_removal_that_would_break_the_quorum_is_refused(
    member_set, conditions, node_id, obstacle
):
    assert obstacle in policy(member_set, conditions).obstacle_to_removing(node_id)


def test_from_any_state_an_allowed_removal_ends_with_an_odd_number_of_voters_and_a_majority():
    for count, *states in product(range(1, 6), *[CONDITIONS] * 4):
        conditions = dict(enumerate(states, 2))
        live = {1, *(node for node, state in conditions.items() if state in ("up", "behind"))}
        voters = range(1, count + 1)
        member_set = member_set_of(voters, range(count + 1, 6))
        for removed in range(1, 7):
            has_leader = 2 * len(live.intersection(voters)) > count
            if has_leader and not policy(member_set, conditions).obstacle_to_removing(removed):
                history = [list(voters), *steps(member_set.without_member(removed), conditions)]
                assert all(2 * len(live.intersection(ids)) > len(ids) for ids in history)
                assert len(history[-1]) in (1, 3), (count, conditions, removed)
                assert removed not in history[-1]
