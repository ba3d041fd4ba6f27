from tests.compat.differential.grouping import (
    await_rebalance,
    begin_join,
    consumer,
    new_group,
    stable_member,
)
from tests.compat.differential.harness import scenario
from tests.support.groups import (
    commit_request,
    consumer_heartbeat_request,
    fetch_offsets_request,
    leave_request,
    offsets_in,
    sync_request,
)
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.consumer_group_describe_request import (
    ConsumerGroupDescribeRequest,
)
from tinybroker_protocol.messages.delete_groups_request import DeleteGroupsRequest
from tinybroker_protocol.messages.describe_groups_request import DescribeGroupsRequest
from tinybroker_protocol.messages.list_groups_request import ListGroupsRequest


def one_of_each_kind(peer, topic):
    """A group that only stores offsets, a stable classic group and a stable consumer group."""
    simple, classic, modern = (new_group(peer, name) for name in ("simple", "classic", "modern"))
    peer.check(commit_request(simple, topic, {0: 1}))
    stable_member(peer, classic)
    consumer(peer, modern, "a", topic)
    return [simple, classic, modern]


@scenario(ListGroupsRequest)
def test_groups_are_listed_by_state_and_type(peer):
    own = one_of_each_kind(peer, peer.topic())

    def own_groups(response):
        return [group for group in response.groups if group.group_id in own]

    assert len(own_groups(peer.check(ListGroupsRequest(), view=own_groups))) == 3
    for states in (["Stable"], ["empty", "Dead"], [" STABLE "], ["nonsense"]):
        peer.check(ListGroupsRequest(states_filter=states), view=own_groups)
    for types in (["Classic"], ["consumer", "share"], ["nonsense"]):
        peer.check(ListGroupsRequest(types_filter=types), view=own_groups)


@scenario(DescribeGroupsRequest)
def test_a_classic_group_is_described_in_each_phase(peer):
    group = new_group(peer)
    describe = DescribeGroupsRequest(groups=[group], include_authorized_operations=True)
    member = begin_join(peer, group, group_instance_id="one").check()
    peer.check(describe, until=lambda got: got.groups[0].group_state == "CompletingRebalance")
    peer.check(sync_request(group, member, {member.member_id: b"share"}))
    peer.check(describe)
    begin_join(peer, group)
    await_rebalance(peer, group)
    peer.check(describe)


@scenario(DescribeGroupsRequest)
def test_any_other_group_is_described_as_dead(peer):
    names = [*one_of_each_kind(peer, peer.topic()), peer.name("none"), ""]
    errors = [ErrorCode.GROUP_ID_NOT_FOUND] if peer.version >= 6 else []
    peer.check(DescribeGroupsRequest(groups=names, include_authorized_operations=True), *errors)
    peer.check(DescribeGroupsRequest(groups=[names[0], names[0]]))
    peer.check(DescribeGroupsRequest())


@scenario(ConsumerGroupDescribeRequest)
def test_only_a_consumer_group_is_described(peer):
    topic = peer.topic(partitions=2)
    names = [*one_of_each_kind(peer, topic), peer.name("none"), ""]
    request = ConsumerGroupDescribeRequest(group_ids=names, include_authorized_operations=True)
    peer.check(request, ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.INVALID_GROUP_ID)
    group = new_group(peer)
    consumer(peer, group, "a", topic, instance_id="one", rack_id="west", server_assignor="range")
    peer.check(ConsumerGroupDescribeRequest(group_ids=[group]))
    peer.check(consumer_heartbeat_request(group, "a", -2, instance_id="one"))
    peer.check(ConsumerGroupDescribeRequest(group_ids=[group]))
    peer.check(leave_request(group, "", "one"))
    peer.check(ConsumerGroupDescribeRequest(group_ids=[group]))


@scenario(DeleteGroupsRequest)
def test_only_an_empty_group_is_deleted(peer):
    topic = peer.topic()
    simple, classic, modern = one_of_each_kind(peer, topic)
    request = DeleteGroupsRequest(groups_names=[simple, simple, classic, modern, peer.name("none")])
    peer.check(request, ErrorCode.NON_EMPTY_GROUP, ErrorCode.GROUP_ID_NOT_FOUND)
    assert offsets_in(peer.check(fetch_offsets_request(simple, topic))) == {0: -1}
    peer.check(consumer_heartbeat_request(modern, "a", -1))
    peer.check(DeleteGroupsRequest(groups_names=[modern]))
    peer.check(DeleteGroupsRequest(groups_names=[modern]), ErrorCode.GROUP_ID_NOT_FOUND)
