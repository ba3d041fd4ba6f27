import pytest

from tests.support.groups import (
    assignment,
    consumer_heartbeat_request,
    heartbeat_request,
    join_request,
    subscription,
    sync_request,
)
from tests.support.rigs.coordinators import GROUP, Consumer, CoordinatorRig, converge
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import ConsumerGroupHeartbeatRequest

SESSION_MS = 45_000


def pair(rig, partitions=2, **fields):
    topic = rig.add_topic("t", partitions)
    a, b = Consumer(rig, "a", ["t"], **fields), Consumer(rig, "b", ["t"])
    converge(a, b)
    return topic, a, b


def test_the_partitions_of_a_silent_member_go_to_the_others(rig):
    topic, a, b = pair(rig)
    rig.advance(SESSION_MS - 1)
    b.beat()
    assert len(b.partitions) == 1
    rig.advance(1)
    b.beat()
    assert b.owned == {topic.id: [0, 1]}
    assert a.beat() == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_groups_own_settings_count(rig):
    rig.metadata.image.group_configs[GROUP] = {"consumer.session.timeout.ms": "50000"}
    pair(rig)
    rig.advance(49_999)
    assert rig.listed() == {GROUP: "Stable"}
    rig.advance(1)
    assert rig.listed() == {GROUP: "Empty"}


@pytest.mark.parametrize("fail_over", [False, True])
def test_a_member_that_clings_to_a_partition_is_fenced(rig, fail_over):
    topic = rig.add_topic("t", 2)
    a, b = Consumer(rig, "a", ["t"], rebalance_timeout_ms=1000), Consumer(rig, "b", ["t"])
    a.beat()
    b.beat()
    clinging = consumer_heartbeat_request(GROUP, "a", a.epoch, a.owned)
    rig.call(clinging)
    if fail_over:
        rig.fail_over()
    rig.advance(999)
    assert (rig.error(clinging), b.beat(), b.owned) == (0, 0, {})
    rig.advance(1)
    b.beat()
    assert b.owned == {topic.id: [0, 1]}


def test_a_static_members_partitions_wait_for_one_session(rig):
    _, a, b = pair(rig, instance_id="one")
    a.leave(-2)
    rig.advance(SESSION_MS - 1)
    b.beat()
    assert len(b.partitions) == 1
    rig.advance(1)
    b.beat()
    assert len(b.partitions) == 2


def test_a_member_is_removed_as_soon_as_that_can_be_stored(rig):
    pair(rig)
    rig.log.refusal = ErrorCode.NOT_ENOUGH_REPLICAS
    rig.advance(SESSION_MS)
    assert rig.listed() == {GROUP: "Stable"}
    rig.log.refusal = None
    rig.advance(1000)
    assert rig.listed() == {GROUP: "Empty"}


def test_a_heartbeat_that_changes_nothing_writes_nothing(rig):
    _, a, b = pair(rig)
    rig.add_topic("unrelated")
    end = rig.log.log_end_offset
    converge(a, b)
    assert rig.log.log_end_offset == end


def test_a_subscription_follows_a_topic_that_comes_goes_and_returns(rig):
    a = Consumer(rig, "a", ["t"])
    a.beat()
    for _ in range(2):
        topic = rig.add_topic("t")
        converge(a)
        assert a.owned == {topic.id: [0]}
        rig.delete_topic(topic)
    converge(a)
    assert a.owned == {}


def test_a_pattern_takes_in_a_new_topic_at_the_next_heartbeat_and_can_be_dropped(rig):
    rig.add_topic("orders")
    a = Consumer(rig, "a", subscribed_topic_regex=r"orders-\d")
    a.beat()
    rig.fail_over(compact=True)
    topic = rig.add_topic("orders-1")
    a.beat()
    assert a.owned == {topic.id: [0]}
    a.beat(subscribed_topic_regex="")
    assert a.owned == {}
    assert not rig.finish(
        rig.coordinator.read(GROUP, lambda s: s.find(GROUP).subscribes_to("orders-1"))
    )


def test_a_pattern_that_would_backtrack_for_ever_is_answered(rig):
    rig.add_topic("a" * 240)
    a = Consumer(rig, "a", subscribed_topic_regex="(a+)+b")
    assert (a.beat(), a.owned) == (ErrorCode.NONE, {})


def test_a_huge_pattern_is_refused_and_creates_no_group(rig):
    a = Consumer(rig, "a", subscribed_topic_regex="[a-z]{1000}" * 20)
    assert (a.beat(), rig.listed()) == (ErrorCode.INVALID_REGULAR_EXPRESSION, {})


def test_a_full_group_refuses_newcomers():
    with CoordinatorRig({"group.consumer.max.size": 2}) as rig:
        pair(rig)
        assert Consumer(rig, "c", ["t"]).beat() == ErrorCode.GROUP_MAX_SIZE_REACHED
        assert rig.error(join_request(GROUP)) == ErrorCode.GROUP_MAX_SIZE_REACHED


def test_a_forced_rebalance_takes_every_partition_away_once(rig):
    _, a, _ = pair(rig)
    before = a.owned
    rig.finish(rig.coordinator.rebalance(GROUP))
    a.beat()
    assert a.owned == {}
    a.beat()
    assert a.owned == before


def test_after_a_reset_a_member_is_told_to_join_again(rig):
    topic, a, _ = pair(rig)
    rig.replace().result()
    assert rig.commit(topic, {0: 1}, "a", a.epoch) == ErrorCode.UNKNOWN_MEMBER_ID
    assert (a.beat(), a.beat()) == (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.NONE)
    assert a.owned == {topic.id: [0, 1]}


def test_the_next_coordinator_also_tells_it_to_join_again(rig):
    _, a, _ = pair(rig)
    rig.replace().result()
    rig.fail_over()
    assert rig.listed() == {}
    assert (a.beat(), a.beat()) == (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.NONE)


def test_a_member_that_is_back_before_its_topic_looks_again_soon(rig):
    def interval_ms(member_id, topic):
        request = ConsumerGroupHeartbeatRequest(
            group_id=GROUP,
            member_id=member_id,
            rebalance_timeout_ms=1000,
            subscribed_topic_names=[topic],
            topic_partitions=[],
        )
        return rig.call(request).heartbeat_interval_ms

    rig.add_topic("there")
    assert interval_ms("a", "absent") == 5000
    rig.replace().result()
    assert (interval_ms("b", "there"), interval_ms("a", "absent")) == (5000, 250)


def classic_member(rig):
    rig.add_topic("t", 2)
    joined = rig.join({"range": subscription("t")}, rebalance_timeout_ms=1000).result()
    rig.call(sync_request(GROUP, joined, {joined.member_id: assignment({"t": [0, 1]})}))
    return joined


def test_a_classic_member_that_does_not_join_again_is_left_out_of_a_changed_group(rig):
    old, new = classic_member(rig), Consumer(rig, "new", ["t"])
    converge(new)
    assert new.owned == {}
    assert rig.error(heartbeat_request(GROUP, old)) == ErrorCode.REBALANCE_IN_PROGRESS
    rig.advance(1000)
    new.beat()
    assert len(new.partitions) == 2


def test_a_group_changes_back_when_the_session_of_its_last_new_member_ends(rig):
    classic_member(rig)
    Consumer(rig, "new", ["t"]).beat()
    rig.advance(SESSION_MS)
    assert rig.classic().group_state == "PreparingRebalance"
    rig.fail_over(compact=True)
    assert len(rig.classic().members) == 1


def test_a_live_group_keeps_its_protocol_when_the_policy_says_so():
    with CoordinatorRig({"group.consumer.migration.policy": "disabled"}) as rig:
        classic_member(rig)
        new = Consumer(rig, "new", ["t"])
        assert new.beat() == ErrorCode.GROUP_ID_NOT_FOUND
        rig.advance(60_000)
        assert new.beat() == ErrorCode.NONE
        assert rig.error(join_request(GROUP)) == ErrorCode.INCONSISTENT_GROUP_PROTOCOL
