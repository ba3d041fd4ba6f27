"""Share groups' members, offsets and settings, and what the other group APIs make of them."""

from tests.compat.differential.grouping import UNKNOWN_TOPIC, consumer, new_group
from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.sharing import (
    EPOCHS,
    join,
    leave,
    new_share_group,
    reader,
    take,
    take_nothing,
    write,
)
from tests.support import groups, share
from tests.support.configs import GROUP, describe_request
from tests.support.security import acl
from tests.support.share import ACCEPT, heartbeat_request
from tinybroker.config.group import GroupConfig
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_partitions_request import CreatePartitionsTopic

NOT_FOUND, UNKNOWN = ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def check_group(peer, group, *errors, **fields):
    request = messages.ShareGroupDescribeRequest(group_ids=[group], **fields)
    return peer.check(request, *errors, differs=EPOCHS).groups[0]


def check_progress(peer, group, topic=None):
    return share.progress_in(peer.check(share.offsets_request(group, topic)))


@scenario(messages.ShareGroupHeartbeatRequest)
def test_members_share_a_partition_and_hear_only_of_changes(peer):
    group, topic = new_group(peer), peer.topic()
    first = peer.call(heartbeat_request(group, "a", 0, [topic.name], rack_id="east"))
    peer.expect(EPOCHS, bool(share.assigned_in(first)), ours=True, kafka=False)
    a = join(peer, group, "a", topic)
    peer.check(heartbeat_request(group, "a", a.member_epoch), differs=EPOCHS)
    peer.check(heartbeat_request(group, "a", a.member_epoch, [topic.name]), differs=EPOCHS)
    assert share.assigned_in(join(peer, group, "b", topic)) == {topic.id: [0]}
    peer.check(heartbeat_request(group, "a", a.member_epoch), differs=EPOCHS)
    assert check_group(peer, group).group_state == "Stable"
    for member_id in "ab":
        peer.check(heartbeat_request(group, member_id, -1))
    assert check_group(peer, group, include_authorized_operations=True).group_state == "Empty"


@scenario(messages.ShareGroupHeartbeatRequest)
def test_new_partitions_are_assigned_to_a_share_group(peer):
    group, topic = new_group(peer), peer.topic()
    join(peer, group, "a", topic)
    grown = CreatePartitionsTopic(name=topic.name, count=3, assignments=None)
    peer.call(messages.CreatePartitionsRequest(topics=[grown], timeout_ms=30_000))
    peer.check(
        heartbeat_request(group, "a", 0, [topic.name]),
        until=lambda response: share.assigned_in(response) == {topic.id: [0, 1, 2]},
        differs=EPOCHS,
    )


@scenario(messages.ShareGroupHeartbeatRequest)
def test_a_bad_share_heartbeat_is_refused(peer):
    group, topic = new_group(peer), peer.topic()
    names = [topic.name]
    for request in (
        heartbeat_request("", "a", 0, names),
        heartbeat_request(group, "", 0, names),
        heartbeat_request(group, "m" * 37, 0, names),
        heartbeat_request(group, "a", 0),
        heartbeat_request(group, "a", 0, []),
        heartbeat_request(group, "a", 0, names, rack_id=""),
        heartbeat_request(group, "a", -2),
    ):
        peer.check(request, ErrorCode.INVALID_REQUEST)
    for epoch in (1, -1):
        peer.check(heartbeat_request(group, "a", epoch), NOT_FOUND)
    join(peer, group, "a", topic)
    for epoch in (1, -1):
        peer.check(heartbeat_request(group, "b", epoch), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(heartbeat_request(group, "a", 99), ErrorCode.FENCED_MEMBER_EPOCH)


@scenario(messages.ShareGroupDescribeRequest)
def test_a_group_is_of_one_type(peer):
    shared, other, topic = new_group(peer), new_group(peer, "other"), peer.topic()
    check_group(peer, shared, NOT_FOUND)
    check_group(peer, "", ErrorCode.INVALID_GROUP_ID)
    consumer(peer, other, "a", topic)
    peer.check(groups.consumer_heartbeat_request(other, "a", -1))
    check_group(peer, other, NOT_FOUND)
    peer.check(heartbeat_request(other, "a", 0, [topic.name]), NOT_FOUND)
    peer.check(share.alter_request(other, topic, {0: 0}), NOT_FOUND)

    join(peer, shared, "a", topic)
    peer.check(messages.DeleteGroupsRequest(groups_names=[shared]), ErrorCode.NON_EMPTY_GROUP)
    peer.check(heartbeat_request(shared, "a", -1))
    peer.check(groups.consumer_join_request(shared, "a", [topic.name]), NOT_FOUND)
    peer.check(groups.join_request(shared), ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    peer.check(groups.commit_request(shared, topic, {0: 1}), NOT_FOUND)
    peer.check(groups.fetch_offsets_request(shared))
    peer.check(groups.delete_offsets_request(shared, topic, [0]), NOT_FOUND)
    peer.check(messages.DescribeGroupsRequest(groups=[shared]), NOT_FOUND)
    peer.check(messages.ConsumerGroupDescribeRequest(group_ids=[shared]), NOT_FOUND)
    peer.check(
        messages.ListGroupsRequest(types_filter=["Share"]),
        view=lambda listed: [each for each in listed.groups if each.group_id in (shared, other)],
    )
    peer.check(messages.DeleteGroupsRequest(groups_names=[shared]))
    check_group(peer, shared, NOT_FOUND)


@scenario(messages.DescribeShareGroupOffsetsRequest)
def test_the_lag_leaves_out_what_is_done(peer):
    group, topic = new_share_group(peer), peer.topic(partitions=2)
    check_progress(peer, group, topic)
    check_progress(peer, group)
    write(peer, topic, 6)
    a = reader(peer, group, topic)
    check_progress(peer, group)
    a.indexes = [0]
    take(peer, a)
    peer.check(a.acknowledge((0, 1, ACCEPT)))
    start_offset, _ = share.progress_in(peer.call(share.offsets_request(group)))[0]
    peer.expect(Difference("share-start-offset"), start_offset, ours=2, kafka=0)
    peer.check(a.acknowledge((4, 4, ACCEPT)))
    assert check_progress(peer, group)[0] == (2, 3 if peer.version else -1)
    peer.check(share.offsets_request(group, topic, [0, 7]))
    peer.check(share.offsets_request(group, UNKNOWN_TOPIC, [0]))


@scenario(messages.AlterShareGroupOffsetsRequest)
def test_an_empty_group_starts_anew_where_it_is_told(peer):
    group, topic = new_share_group(peer), peer.topic()
    write(peer, topic, 4)
    peer.check(share.alter_request(group, topic, {0: 2}))
    check_group(peer, group)
    check_progress(peer, group)
    a = reader(peer, group, topic)
    assert take(peer, a) == {2: 1, 3: 1}
    take_nothing(peer, a, (2, 3, ACCEPT))
    peer.check(share.alter_request(group, topic, {0: 0}), ErrorCode.NON_EMPTY_GROUP)
    leave(peer, a)
    peer.check(share.alter_request(group, topic, {0: 1, 7: 0}), UNKNOWN)
    peer.check(share.alter_request(group, UNKNOWN_TOPIC, {0: 1}), UNKNOWN)
    peer.check(share.alter_request("", topic, {0: 1}), ErrorCode.INVALID_GROUP_ID)
    assert check_progress(peer, group) == {0: (1, 3)}


@scenario(messages.DeleteShareGroupOffsetsRequest)
def test_an_empty_group_forgets_a_topic(peer):
    group, topic, other = new_share_group(peer), peer.topic(), peer.topic()
    write(peer, topic, 1)
    peer.check(share.delete_request(group, topic), NOT_FOUND)
    peer.check(share.delete_request("", topic), ErrorCode.INVALID_GROUP_ID)
    a = reader(peer, group, topic)
    take(peer, a)
    take_nothing(peer, a, (0, 0, ACCEPT))
    peer.check(share.delete_request(group, topic), ErrorCode.NON_EMPTY_GROUP)
    peer.check(share.delete_request(group), ErrorCode.NON_EMPTY_GROUP)
    leave(peer, a)
    peer.check(share.delete_request(group, topic, other, UNKNOWN_TOPIC), UNKNOWN)
    assert check_progress(peer, group) == {}


@scenario(messages.IncrementalAlterConfigsRequest, since=1)
def test_a_share_groups_settings_are_checked(peer):
    group = peer.name("group")
    names = [
        name
        for name, row in GroupConfig.SETTINGS.items()
        if name.startswith("share.") and not row.tuning
    ]
    peer.check(describe_request(GROUP, group, *names, include_synonyms=True))
    bad = {
        "auto_offset_reset": [
            "none",
            "by_duration",
            "by_duration:P",
            "by_duration:-PT1H",
            "Latest",
        ],
        "delivery_count_limit": [1, 11],
        "heartbeat_interval_ms": [4999, 15_001],
        "isolation_level": ["READ_COMMITTED"],
        "partition_max_record_locks": [99, 4001],
        "record_lock_duration_ms": [14_999, 60_001],
        "renew_acknowledge_enable": ["maybe"],
        "session_timeout_ms": [44_999, 60_001],
    }
    for name, values in bad.items():
        for value in values:
            peer.check(share.settings_request(group, **{name: value}), ErrorCode.INVALID_CONFIG)
    for duration in ("P2D", "pt0.5s", "P1DT2H3M4S"):
        peer.check(share.settings_request(group, auto_offset_reset=f"by_duration:{duration}"))


@scenario(messages.ShareFetchRequest, secured=True)
def test_a_session_needs_read_on_each_topic_at_each_request(peer):
    group, topic = new_share_group(peer), peer.topic()
    write(peer, topic, 1)
    a = reader(peer, group, topic)
    peer.grant(acl("read", "group", group), acl("describe", "topic", topic.name))
    peer.become("alice")
    denied = [ErrorCode.TOPIC_AUTHORIZATION_FAILED]
    take_nothing(peer, a, errors=denied)
    take_nothing(peer, a, topics=[], errors=denied)
    peer.check(a.acknowledge((0, 0, ACCEPT)), *denied)
