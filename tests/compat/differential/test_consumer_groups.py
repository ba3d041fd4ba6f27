from tests.compat.differential.grouping import (
    await_epoch,
    begin_join,
    check_group,
    consumer,
    new_group,
    stable_member,
)
from tests.compat.differential.harness import scenario
from tests.support.groups import (
    assigned_in,
    assignment,
    commit_request,
    consumer_heartbeat_request,
    consumer_join_request,
    fetch_offsets_request,
    heartbeat_request,
    join_request,
    leave_request,
    offsets_in,
    read_assignment,
    subscription,
    sync_request,
)
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.consumer_group_describe_request import (
    ConsumerGroupDescribeRequest,
)
from tinybroker_protocol.messages.consumer_group_heartbeat_request import (
    ConsumerGroupHeartbeatRequest,
    TopicPartitions,
)
from tinybroker_protocol.messages.create_partitions_request import (
    CreatePartitionsRequest,
    CreatePartitionsTopic,
)


def check_consumer_group(peer, group):
    return peer.check(ConsumerGroupDescribeRequest(group_ids=[group])).groups[0]


def join_and_await_target(peer, request, epoch):
    """Kafka may first answer a newcomer from the target before it."""
    joined = peer.call(request)
    return await_epoch(peer, request.group_id, joined, epoch)


@scenario(ConsumerGroupHeartbeatRequest)
def test_a_partition_moves_only_after_its_owner_gave_it_up(peer):
    group, topic = new_group(peer), peer.topic(partitions=2)

    def beat(member_id, epoch, *errors, owned=None):
        owned = None if owned is None else {topic.id: owned}
        return peer.check(consumer_heartbeat_request(group, member_id, epoch, owned), *errors)

    consumer(peer, group, "a", topic, server_assignor="range")
    request = consumer_join_request(group, "b", [topic.name], server_assignor="range")
    join_and_await_target(peer, request, 3)
    assert assigned_in(beat("a", 2)) == {topic.id: [0]}
    assert check_consumer_group(peer, group).group_state == "Reconciling"
    beat("a", 2, owned=[0, 1])
    beat("b", 3)
    beat("a", 2, owned=[0])
    assert assigned_in(beat("b", 3)) == {topic.id: [1]}
    beat("a", 2, owned=[0])
    beat("a", 2, ErrorCode.FENCED_MEMBER_EPOCH, owned=[0, 1])
    beat("a", 2, ErrorCode.FENCED_MEMBER_EPOCH)
    beat("a", 4, ErrorCode.FENCED_MEMBER_EPOCH)
    peer.check(request)
    beat("b", -1)
    assert check_consumer_group(peer, group).group_state == "Assigning"


@scenario(ConsumerGroupHeartbeatRequest)
def test_a_bad_heartbeat_is_refused(peer):
    group, topic = new_group(peer), peer.topic()
    names = [topic.name]
    invalid = [
        consumer_join_request("", "a", names),
        consumer_join_request(" ", "a", names),
        consumer_join_request(group, "a"),
        consumer_join_request(group, "a", names, instance_id=""),
        consumer_join_request(group, "a", names, rack_id=""),
        consumer_join_request(group, "a", names, rebalance_timeout_ms=-1),
        consumer_join_request(group, "a", names, topic_partitions=None),
        consumer_join_request(group, "a", names, topic_partitions=[TopicPartitions()]),
        consumer_heartbeat_request(group, "", 1),
        consumer_heartbeat_request(group, "a", -2),
        consumer_heartbeat_request(group, "a", -3),
    ]
    for request in invalid:
        peer.check(request, ErrorCode.INVALID_REQUEST)
    unsupported = consumer_join_request(group, "a", names, server_assignor="sticky")
    peer.check(unsupported, ErrorCode.UNSUPPORTED_ASSIGNOR)
    for epoch in (1, -1):
        peer.check(consumer_heartbeat_request(group, "a", epoch), ErrorCode.GROUP_ID_NOT_FOUND)
    nameless = [ErrorCode.INVALID_REQUEST] if peer.version >= 1 else []
    peer.check(consumer_join_request(peer.name("other"), "", names), *nameless)
    consumer(peer, group, "a", topic)
    for epoch in (1, -1):
        peer.check(consumer_heartbeat_request(group, "b", epoch), ErrorCode.UNKNOWN_MEMBER_ID)


@scenario(ConsumerGroupHeartbeatRequest)
def test_a_static_member_finds_its_partitions_kept(peer):
    group, topic = new_group(peer), peer.topic(partitions=2)
    epoch = consumer(peer, group, "a", topic, instance_id="one").member_epoch
    successor = consumer_join_request(group, "b", [topic.name], instance_id="one")
    peer.check(successor, ErrorCode.UNRELEASED_INSTANCE_ID)
    for claimed in (epoch, -2):
        request = consumer_heartbeat_request(group, "b", claimed, instance_id="one")
        peer.check(request, ErrorCode.FENCED_INSTANCE_ID)
        request = consumer_heartbeat_request(group, "a", claimed, instance_id="two")
        peer.check(request, ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(consumer_heartbeat_request(group, "a", -2, instance_id="one"))
    assert peer.check(successor).member_epoch == epoch
    peer.check(consumer_heartbeat_request(group, "b", -1, instance_id="one"))
    check_consumer_group(peer, group)


@scenario(ConsumerGroupHeartbeatRequest)
def test_new_partitions_are_assigned(peer):
    group, topic = new_group(peer), peer.topic()
    member = consumer(peer, group, "a", topic)
    grown = CreatePartitionsTopic(name=topic.name, count=3, assignments=None)
    peer.call(CreatePartitionsRequest(topics=[grown], timeout_ms=30_000))
    assert assigned_in(await_epoch(peer, group, member, 3)) == {topic.id: [0, 1, 2]}


@scenario(ConsumerGroupHeartbeatRequest, since=1)
def test_a_pattern_must_match_a_whole_name(peer):
    group, topic, other = new_group(peer), peer.topic(), peer.topic()
    for bad in ("(", r"(a)\1", "(?=a)"):
        request = consumer_join_request(group, "a", subscribed_topic_regex=bad)
        peer.check(request, ErrorCode.INVALID_REGULAR_EXPRESSION)
    pattern = rf"(?i)\pL+{topic.name[5:]}|{other.name[1:]}"
    joined = peer.call(consumer_join_request(group, "a", subscribed_topic_regex=pattern))
    request = consumer_heartbeat_request(group, "a", joined.member_epoch)
    peer.call(request, until=lambda response: response.member_epoch == 2)
    described = check_consumer_group(peer, group)
    assert [t.topic_id for t in described.members[0].assignment.topic_partitions] == [topic.id]


@scenario(ConsumerGroupHeartbeatRequest)
def test_an_empty_group_changes_protocol_and_keeps_its_offsets(peer):
    group, topic = new_group(peer), peer.topic()
    peer.check(commit_request(group, topic, {0: 5}))
    peer.check(leave_request(group, stable_member(peer, group).member_id))
    consumer(peer, group, "a", topic)
    peer.check(consumer_heartbeat_request(group, "a", -1))
    stable_member(peer, group)
    peer.check(consumer_heartbeat_request(group, "a", 2), ErrorCode.GROUP_ID_NOT_FOUND)
    assert offsets_in(peer.check(fetch_offsets_request(group))) == {0: 5}


@scenario(ConsumerGroupHeartbeatRequest)
def test_a_live_group_changes_protocol_and_back(peer):
    group, topic = new_group(peer), peer.topic(partitions=2)

    def protocols(*owned):
        return {"range": subscription(topic.name, owned={topic.name: list(owned)})}

    old = stable_member(peer, group, protocols(), assignment({topic.name: [0, 1]}))
    new = join_and_await_target(peer, consumer_join_request(group, "new", [topic.name]), 2)
    check_consumer_group(peer, group)
    peer.check(heartbeat_request(group, old), ErrorCode.REBALANCE_IN_PROGRESS)
    peer.check(commit_request(group, topic, {0: 1}, old.member_id, old.generation_id), version=8)
    old = peer.check(join_request(group, old.member_id, protocols(0, 1)))
    kept = read_assignment(peer.check(sync_request(group, old)).assignment)[topic.name]
    peer.check(heartbeat_request(group, old), ErrorCode.REBALANCE_IN_PROGRESS)
    old = peer.check(join_request(group, old.member_id, protocols(*kept)))
    peer.check(sync_request(group, old))
    peer.check(heartbeat_request(group, old))
    peer.check(heartbeat_request(group, old, generation_id=9), ErrorCode.ILLEGAL_GENERATION)
    peer.check(heartbeat_request(group, old, member_id="new"), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(join_request(group, "", {"other": b""}), ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    assert assigned_in(peer.check(consumer_heartbeat_request(group, "new", new.member_epoch)))
    peer.check(consumer_heartbeat_request(group, "new", -1))
    assert check_group(peer, group).group_state == "PreparingRebalance"
    peer.check(heartbeat_request(group, old), ErrorCode.REBALANCE_IN_PROGRESS)
    peer.check(join_request(group, old.member_id, protocols(*kept)))


@scenario(ConsumerGroupHeartbeatRequest)
def test_a_group_that_cannot_be_understood_does_not_change_protocol(peer):
    topic = peer.topic()
    foreign, custom = new_group(peer, "foreign"), new_group(peer, "custom")
    begin_join(peer, foreign, protocol_type="connect").check()
    stable_member(peer, custom, share=assignment({}, user_data=b"state"))
    for group in (foreign, custom):
        peer.check(consumer_join_request(group, "a", [topic.name]), ErrorCode.GROUP_ID_NOT_FOUND)
