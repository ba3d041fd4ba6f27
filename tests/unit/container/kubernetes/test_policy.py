import pytest

from tinybroker.config.address import Address
from tinybroker.container.kubernetes import policy
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember
from tinybroker.metadata.image import (
    NO_LEADER,
    BrokerRegistration,
    MetadataImage,
    PartitionState,
    TopicImage,
)


def address_of(node):
    return Address(f"t-{node}", 9092)


NODES = tuple(QuorumMember(n, bytes([n]), address_of(n), may_vote=n < 3) for n in range(5))
MEMBERS = MemberSet(NODES, NODES[:3])


def image_of(*states, down=()):
    image = MetadataImage()
    for node in range(5):
        image.brokers[node] = BrokerRegistration(node, 1, address_of(node), {}, fenced=node in down)
    image.topics["t"] = image.topics_by_id[b"t"] = TopicImage("t", b"t")
    image.topics["t"].partitions += states
    return image


def state(replicas, isr, **more):
    return PartitionState(replicas, isr, isr[0] if isr else NO_LEADER, min_isr=2, **more)


@pytest.mark.parametrize(
    ("replicas", "surplus"), [(0, []), (1, []), (2, []), (3, [3, 4]), (4, [4]), (5, [])]
)
def test_a_size_below_three_makes_nobody_surplus(replicas, surplus):
    assert [node for node in range(5) if policy.is_surplus(node, replicas)] == surplus


def test_a_node_is_behind_until_its_replicas_are_in_sync():
    lagging, whole = state((0, 1, 3), (0, 1)), state((0, 1, 3), (0, 1, 3))
    assert "1 of its replicas" in policy.why_behind(image_of(lagging, whole), MEMBERS, NODES[3])
    assert policy.why_behind(image_of(lagging, whole), MEMBERS, NODES[0]) is None


def test_a_replica_that_is_being_added_or_has_no_leader_holds_nobody_up():
    image = image_of(state((0, 1, 2, 3), (0, 1, 2), adding=(3,)), state((3, 4), ()))
    assert policy.why_behind(image, MEMBERS, NODES[3]) is None


def test_one_of_the_first_three_is_behind_until_all_three_vote():
    founded = MEMBERS._replace(voters=NODES[:1])
    wiped = NODES[1]._replace(directory_id=b"new")
    assert "voters" in policy.why_behind(image_of(), founded, NODES[0])
    assert "voters" in policy.why_behind(image_of(), MEMBERS.with_member(wiped), wiped)


@pytest.mark.parametrize(
    ("down", "await_absent", "waits"), [((), False, True), ((4,), False, False), ((4,), True, True)]
)
def test_a_node_at_the_minimum_waits_for_a_replica_that_is_expected(down, await_absent, waits):
    image = image_of(state((0, 3, 4), (0, 3)), down=down)
    reason = policy.why_needed(image, MEMBERS, NODES[3], await_absent=await_absent)
    assert reason == ("t-0 needs it until node 4 is in sync" if waits else None)


def test_a_node_does_not_wait_where_waiting_gains_nothing():
    sole, failed = state((3,), (3,)), state((0, 3, 4), (0, 3), offline=(4,))
    ample = state((0, 1, 3, 4), (0, 1, 3))
    image = image_of(sole, failed, ample)
    assert policy.why_needed(image, MEMBERS, NODES[3], await_absent=True) is None


def test_in_an_upgrade_a_voter_waits_for_the_other_two():
    image = image_of(down=[0])
    assert "until node 0 votes" in policy.why_needed(image, MEMBERS, NODES[2], await_absent=True)
    assert policy.why_needed(image, MEMBERS, NODES[2], await_absent=False) is None
    assert policy.why_needed(image, MEMBERS, NODES[3], await_absent=True) is None


def test_only_a_pods_node_that_is_down_and_no_voter_counts_as_absent():
    image = image_of(down=[2, 3, 4])
    members = MEMBERS.with_member(NODES[4]._replace(address=Address("joined-by-hand", 9092)))
    assert policy.absent_pods(image, members, address_of) == [3]
    del image.brokers[3]  # it was stopped before it had registered
    assert policy.absent_pods(image, members, address_of) == [3]


def test_an_absent_node_stays_while_one_of_its_partitions_is_offline():
    image = image_of(state((2, 3), ()), state((0, 4), (0,)), down=[3, 4])
    assert "t-0 is offline. Scale up to 4" in policy.why_awaited(image, 3)
    assert policy.why_awaited(image, 4) is None
