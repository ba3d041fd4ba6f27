"""Set-up that the scenarios of groups and offsets share."""

from tests.support import groups
from tests.support.topics import Topic
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.describe_groups_request import DescribeGroupsRequest
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest

UNKNOWN_TOPIC = Topic("no-such-topic", b"\x07" * 16, 1)


def new_group(peer, label="group"):
    """The id of a group that does not exist, and whose coordinator is ready."""
    group = peer.name(label)
    find = FindCoordinatorRequest(coordinator_keys=[group])
    peer.call(find, find.MAX_VERSION, until=lambda found: not found.coordinators[0].error_code)
    fetch = groups.fetch_offsets_request(group)
    peer.call(fetch, fetch.MAX_VERSION, until=lambda fetched: not fetched.groups[0].error_code)
    return group


def begin_join(peer, group, protocols=None, **fields):
    """A new member's JoinGroup, which may have to wait."""
    member_id = ""
    if "group_instance_id" not in fields:
        request = groups.join_request(group, "", protocols, **fields)
        invited = peer.check(request, ErrorCode.MEMBER_ID_REQUIRED, version=request.MAX_VERSION)
        member_id = invited.member_id
    return peer.begin(groups.join_request(group, member_id, protocols, **fields))


def stable_member(peer, group, protocols=None, share=b"share", **fields):
    """The JoinGroup response of the only member of a stable group."""
    joined = begin_join(peer, group, protocols, **fields).check()
    protocol_type = fields.get("protocol_type", "consumer")
    shares = {joined.member_id: share}
    peer.check(groups.sync_request(group, joined, shares, protocol_type=protocol_type))
    return joined


def await_rebalance(peer, group):
    def is_preparing(response):
        return response.groups[0].group_state == "PreparingRebalance"

    peer.call(DescribeGroupsRequest(groups=[group]), until=is_preparing)


def two_members(peer, group):
    """The JoinGroup responses of a leader and a follower, neither of which has synced."""
    first = stable_member(peer, group)
    second = begin_join(peer, group)
    await_rebalance(peer, group)
    return peer.check(groups.join_request(group, first.member_id)), second.check()


def consumer(peer, group, member_id, topic, **fields):
    """The response to the first member of a consumer group, which gets all of `topic`."""
    return peer.check(groups.consumer_join_request(group, member_id, [topic.name], **fields))


def await_epoch(peer, group, member, epoch):
    """Kafka computes an assignment at most once a second, and in the background."""
    request = groups.consumer_heartbeat_request(group, member.member_id, member.member_epoch)
    return peer.check(request, until=lambda response: response.member_epoch >= epoch)


def check_group(peer, group):
    return peer.check(DescribeGroupsRequest(groups=[group])).groups[0]
