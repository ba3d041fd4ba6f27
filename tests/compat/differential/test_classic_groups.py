from tests.compat.differential.grouping import (
    await_rebalance,
    begin_join,
    check_group,
    new_group,
    stable_member,
    two_members,
)
from tests.compat.differential.harness import scenario
from tests.support.groups import (
    heartbeat_request,
    join_request,
    leave_request,
    subscription,
    sync_request,
)
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.heartbeat_request import HeartbeatRequest
from tinybroker_protocol.messages.join_group_request import JoinGroupRequest
from tinybroker_protocol.messages.leave_group_request import LeaveGroupRequest, MemberIdentity
from tinybroker_protocol.messages.sync_group_request import SyncGroupRequest


@scenario(JoinGroupRequest)
def test_a_new_member_is_given_an_id(peer):
    errors = [ErrorCode.MEMBER_ID_REQUIRED] if peer.version >= 4 else []
    assert peer.check(join_request(new_group(peer)), *errors).member_id.startswith("tests-")


@scenario(JoinGroupRequest)
def test_a_second_member_starts_a_new_generation(peer):
    group = new_group(peer)
    leader, follower = two_members(peer, group)
    peer.check(join_request(group, follower.member_id))
    peer.check(join_request(group, leader.member_id))
    peer.check(sync_request(group, leader))
    peer.check(join_request(group, follower.member_id))
    assert check_group(peer, group).group_state == "Stable"
    rejoining = peer.begin(join_request(group, leader.member_id))
    await_rebalance(peer, group)
    peer.check(join_request(group, follower.member_id, {"range": subscription("other")}))
    rejoining.check()


@scenario(JoinGroupRequest)
def test_the_protocol_is_one_that_all_speak(peer):
    group = new_group(peer)
    both = {"sticky": b"s1", "range": b"r1"}
    first = stable_member(peer, group, both, protocol_type="connect")
    second = begin_join(peer, group, {"range": b"r2", "other": b"o2"}, protocol_type="connect")
    await_rebalance(peer, group)
    peer.check(join_request(group, first.member_id, both, protocol_type="connect"))
    assert second.check().protocol_name == "range"


@scenario(JoinGroupRequest)
def test_a_bad_join_is_refused(peer):
    group = new_group(peer)
    inconsistent = ErrorCode.INCONSISTENT_GROUP_PROTOCOL
    peer.check(join_request("", "m"), ErrorCode.INVALID_GROUP_ID)
    peer.check(join_request(group, "m", session_timeout_ms=5999), ErrorCode.INVALID_SESSION_TIMEOUT)
    peer.check(join_request(group, session_timeout_ms=1_800_001), ErrorCode.INVALID_SESSION_TIMEOUT)
    peer.check(join_request(group, "stranger"), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(join_request(group, "", {}), inconsistent)
    peer.check(join_request(group, protocol_type=""), inconsistent)
    member = stable_member(peer, group)
    peer.check(join_request(group, "stranger"), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(join_request(group, protocol_type="connect"), inconsistent)
    peer.check(join_request(group, member.member_id, {"other": b""}), inconsistent)
    check_group(peer, group)


@scenario(JoinGroupRequest, since=1)
def test_a_member_that_does_not_join_again_in_time_is_left_out(peer):
    group = new_group(peer)
    stable_member(peer, group, rebalance_timeout_ms=1000)
    assert len(begin_join(peer, group, rebalance_timeout_ms=1000).check().members) == 1


@scenario(JoinGroupRequest, since=5)
def test_a_static_member_returns_without_a_rebalance_and_fences_its_former_self(peer):
    group = new_group(peer)
    former = stable_member(peer, group, group_instance_id="one")
    returned = peer.check(join_request(group, group_instance_id="one"))
    peer.check(sync_request(group, returned, group_instance_id="one"))
    stale = join_request(group, former.member_id, group_instance_id="one")
    peer.check(stale, ErrorCode.FENCED_INSTANCE_ID)
    unknown = join_request(group, returned.member_id, group_instance_id="two")
    peer.check(unknown, ErrorCode.UNKNOWN_MEMBER_ID)
    check_group(peer, group)
    peer.check(join_request(group, "", {"new": b"", "range": b""}, group_instance_id="one"))


@scenario(JoinGroupRequest, since=5)
def test_a_static_member_that_restarts_while_joining_fences_its_waiting_request(peer):
    group = new_group(peer)
    leader = stable_member(peer, group)
    former = begin_join(peer, group, group_instance_id="one")
    await_rebalance(peer, group)
    restarted = begin_join(peer, group, group_instance_id="one")
    former.check(ErrorCode.FENCED_INSTANCE_ID)
    peer.check(join_request(group, leader.member_id))
    restarted.check()


@scenario(SyncGroupRequest)
def test_each_member_gets_what_the_leader_assigned(peer):
    group = new_group(peer)
    leader, follower = two_members(peer, group)
    waiting = peer.begin(sync_request(group, follower))
    peer.check(sync_request(group, leader, {follower.member_id: b"yours", "stranger": b"lost"}))
    assert waiting.check().assignment == b"yours"
    peer.check(sync_request(group, follower, {follower.member_id: b"ignored"}))


@scenario(SyncGroupRequest)
def test_a_bad_sync_is_refused(peer):
    group = new_group(peer)
    member = stable_member(peer, group)
    peer.check(sync_request("", member), ErrorCode.INVALID_GROUP_ID)
    peer.check(sync_request(peer.name("none"), member), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(sync_request(group, member, member_id="stranger"), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(sync_request(group, member, generation_id=7), ErrorCode.ILLEGAL_GENERATION)
    if peer.version >= 5:
        for field in ("protocol_type", "protocol_name"):
            for value in ("other", None):
                request = sync_request(group, member, **{field: value})
                peer.check(request, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    begin_join(peer, group)
    await_rebalance(peer, group)
    peer.check(sync_request(group, member), ErrorCode.REBALANCE_IN_PROGRESS)


@scenario(HeartbeatRequest)
def test_a_heartbeat_tells_of_the_groups_phase(peer):
    group = new_group(peer)
    leader, follower = two_members(peer, group)
    peer.check(heartbeat_request(group, follower))
    peer.check(sync_request(group, leader))
    peer.check(heartbeat_request(group, follower))
    peer.check(heartbeat_request("", follower), ErrorCode.INVALID_GROUP_ID)
    peer.check(heartbeat_request(peer.name("none"), follower), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(heartbeat_request(group, follower, member_id="x"), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(heartbeat_request(group, follower, generation_id=1), ErrorCode.ILLEGAL_GENERATION)
    peer.check(leave_request(group, leader.member_id))
    peer.check(heartbeat_request(group, follower), ErrorCode.REBALANCE_IN_PROGRESS)
    peer.check(heartbeat_request(group, leader), ErrorCode.UNKNOWN_MEMBER_ID)


@scenario(HeartbeatRequest, since=3)
def test_a_heartbeat_of_a_replaced_static_member_is_fenced(peer):
    group = new_group(peer)
    former = stable_member(peer, group, group_instance_id="one")
    peer.check(join_request(group, group_instance_id="one"))
    request = heartbeat_request(group, former, group_instance_id="one")
    peer.check(request, ErrorCode.FENCED_INSTANCE_ID)


@scenario(LeaveGroupRequest)
def test_the_last_member_leaves_an_empty_group(peer):
    group = new_group(peer)
    peer.check(leave_request("", "m"), ErrorCode.INVALID_GROUP_ID)
    peer.check(leave_request(group, "m"), ErrorCode.UNKNOWN_MEMBER_ID)
    member = stable_member(peer, group)
    invited = peer.check(join_request(group), ErrorCode.MEMBER_ID_REQUIRED)
    peer.check(leave_request(group, "stranger"), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(leave_request(group, ""), ErrorCode.UNKNOWN_MEMBER_ID)
    peer.check(leave_request(group, member.member_id))
    peer.check(leave_request(group, invited.member_id))
    assert check_group(peer, group).group_state == "Empty"
    assert stable_member(peer, group).generation_id == 3


@scenario(LeaveGroupRequest, since=3)
def test_static_members_are_removed_by_instance_id(peer):
    group = new_group(peer)
    stable_member(peer, group, group_instance_id="one")
    peer.check(LeaveGroupRequest(group_id=group))
    leavers = [("other", "one"), ("", "two"), ("", "one"), ("", "one")]
    members = [MemberIdentity(member_id=m, group_instance_id=i) for m, i in leavers]
    errors = ErrorCode.FENCED_INSTANCE_ID, ErrorCode.UNKNOWN_MEMBER_ID
    peer.check(LeaveGroupRequest(group_id=group, members=members), *errors, ordered=True)
    check_group(peer, group)
