import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinybroker.coordinators.groups.consumer import assignors
from tinybroker.coordinators.groups.consumer.assignors import Subscriber
from tinybroker.ports.slices import at_once

ASSIGNORS = {
    name: lambda *given, assign=assign: at_once(assign(*given))
    for name, assign in assignors.ASSIGNORS.items()
}
assign_ranges, assign_uniformly = ASSIGNORS["range"], ASSIGNORS["uniform"]

TOPICS = [b"a", b"b", b"c"]
counts = st.fixed_dictionaries({topic: st.integers(1, 12) for topic in TOPICS})
subscriptions = st.lists(st.sets(st.sampled_from(TOPICS)), min_size=1, max_size=7)


def members(wishes, previous=None):
    return [
        Subscriber(f"m{n}", None, topics, (previous or {}).get(f"m{n}", ()))
        for n, topics in enumerate(wishes)
    ]


@pytest.mark.parametrize("name", ASSIGNORS)
@given(counts, subscriptions, counts, subscriptions)
def test_each_subscribed_partition_goes_to_one_subscriber(
    name, old_counts, old_wishes, counts, wishes
):
    group = members(wishes, ASSIGNORS[name](members(old_wishes), old_counts))
    shares = ASSIGNORS[name](group, counts)
    wanted = [(t, n) for t in TOPICS if any(t in each for each in wishes) for n in range(counts[t])]
    assert sorted(p for share in shares.values() for p in share) == wanted
    assert all(t in member.topic_ids for member in group for t, _ in shares[member.member_id])


@given(counts, subscriptions, subscriptions)
def test_no_single_move_would_make_a_uniform_assignment_more_even(counts, old_wishes, wishes):
    group = members(wishes, assign_uniformly(members(old_wishes), counts))
    shares = assign_uniformly(group, counts)
    for share in shares.values():
        for other in group:
            if any(topic in other.topic_ids for topic, _ in share):
                assert len(share) <= len(shares[other.member_id]) + 1


@given(counts, st.integers(1, 9))
def test_only_the_share_of_a_member_that_comes_or_goes_moves(counts, size):
    small = assign_uniformly(members([TOPICS] * size), counts)
    large = assign_uniformly(members([TOPICS] * (size + 1), small), counts)
    assert all(set(large[member]) <= set(small[member]) for member in small)
    again = assign_uniformly(members([TOPICS] * size, large), counts)
    assert all(set(large[member]) <= set(again[member]) for member in again)


def test_ranges_line_up_across_topics_in_the_order_of_instance_ids():
    group = [Subscriber("x", "two", TOPICS, ()), Subscriber("y", "one", TOPICS, ())]
    assert assign_ranges(group, {b"a": 3, b"b": 3}) == {
        "y": [(b"a", 0), (b"a", 1), (b"b", 0), (b"b", 1)],
        "x": [(b"a", 2), (b"b", 2)],
    }
