from tests.compat.differential.grouping import (
    UNKNOWN_TOPIC,
    await_rebalance,
    begin_join,
    check_group,
    consumer,
    new_group,
    stable_member,
)
from tests.compat.differential.harness import scenario
from tests.support.groups import (
    assigned_in,
    commit_request,
    consumer_heartbeat_request,
    delete_offsets_request,
    fetch_offsets_request,
    join_request,
    leave_request,
    offsets_in,
    subscription,
    sync_request,
)
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.offset_commit_request import OffsetCommitRequest
from tinybroker_protocol.messages.offset_delete_request import OffsetDeleteRequest
from tinybroker_protocol.messages.offset_fetch_request import OffsetFetchRequest


@scenario(OffsetCommitRequest)
def test_offsets_are_committed_without_membership(peer):
    group, topic = new_group(peer), peer.topic(partitions=3)
    extras = {"committed_leader_epoch": 4, "committed_metadata": "größe"}
    peer.check(commit_request(group, topic, {0: 5, 1: -9}, partition=extras))
    nothing = {"committed_metadata": None, "committed_leader_epoch": -5}
    peer.check(commit_request(group, topic, {2: 7}, "anyone", partition=nothing))
    peer.check(commit_request("", topic, {0: 1}, retention_time_ms=60_000))
    peer.check(OffsetCommitRequest(group_id=group))
    assert offsets_in(peer.check(fetch_offsets_request(group))) == {0: 5, 1: -9, 2: 7}
    peer.check(fetch_offsets_request("", topic))
    check_group(peer, group)


@scenario(OffsetCommitRequest)
def test_a_bad_partition_does_not_stop_the_others(peer):
    group, topic = new_group(peer), peer.topic(partitions=2)
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    peer.check(commit_request(group, topic, {0: 5, 2: 5, -1: 5}), unknown)
    no_topic = ErrorCode.UNKNOWN_TOPIC_ID if peer.version >= 10 else unknown
    peer.check(commit_request(group, UNKNOWN_TOPIC, {0: 5}), no_topic)
    peer.check(commit_request(group, topic, {1: 6}, partition={"committed_metadata": "é" * 4096}))
    too_long = commit_request(group, topic, {1: 7}, partition={"committed_metadata": "x" * 4097})
    peer.check(too_long, ErrorCode.OFFSET_METADATA_TOO_LARGE)
    assert offsets_in(peer.check(fetch_offsets_request(group))) == {0: 5, 1: 6}


@scenario(OffsetCommitRequest)
def test_only_a_current_member_commits_for_a_classic_group(peer):
    group, topic = new_group(peer), peer.topic()

    def commit(member_id, generation, *errors, **fields):
        peer.check(commit_request(group, topic, {0: 1}, member_id, generation, **fields), *errors)

    commit(
        "m", 1, ErrorCode.GROUP_ID_NOT_FOUND if peer.version >= 9 else ErrorCode.ILLEGAL_GENERATION
    )
    member = begin_join(peer, group, group_instance_id="one").check()
    commit(member.member_id, 1, ErrorCode.REBALANCE_IN_PROGRESS)
    peer.check(sync_request(group, member))
    commit(member.member_id, 1)
    commit(member.member_id, 2, ErrorCode.ILLEGAL_GENERATION)
    commit(member.member_id, -1, ErrorCode.ILLEGAL_GENERATION)
    commit("stranger", 1, ErrorCode.UNKNOWN_MEMBER_ID)
    commit("", -1, ErrorCode.UNKNOWN_MEMBER_ID)
    if peer.version >= 7:
        commit("stranger", 1, ErrorCode.FENCED_INSTANCE_ID, group_instance_id="one")
    begin_join(peer, group)
    await_rebalance(peer, group)
    commit(member.member_id, 1)


@scenario(OffsetCommitRequest, since=8)
def test_a_consumer_commits_with_any_epoch_since_it_got_the_partition(peer):
    group, topic, other = new_group(peer), peer.topic(), peer.topic()

    def commit(to, member_id, epoch, *errors):
        peer.check(commit_request(group, to, {0: 1}, member_id, epoch), *errors)

    first = consumer(peer, group, "a", topic).member_epoch
    commit(topic, "", -1, ErrorCode.UNKNOWN_MEMBER_ID)
    commit(topic, "b", first, ErrorCode.UNKNOWN_MEMBER_ID)
    if peer.version < 9:
        commit(topic, "a", first, ErrorCode.UNSUPPORTED_VERSION)
        return
    both = [topic.name, other.name]
    request = consumer_heartbeat_request(group, "a", first, subscribed_topic_names=both)
    second = peer.call(request, until=assigned_in).member_epoch
    commit(topic, "a", first)
    commit(other, "a", second)
    commit(other, "a", first, ErrorCode.STALE_MEMBER_EPOCH)
    commit(topic, "a", first - 1, ErrorCode.STALE_MEMBER_EPOCH)
    commit(topic, "a", second + 1, ErrorCode.STALE_MEMBER_EPOCH)


@scenario(OffsetFetchRequest)
def test_a_partition_without_an_offset_has_minus_one(peer):
    group, topic = new_group(peer), peer.topic(partitions=2)
    peer.check(fetch_offsets_request(group, topic))
    extras = {"committed_leader_epoch": 4, "committed_metadata": "note"}
    peer.check(commit_request(group, topic, {1: 5}, partition=extras))
    fetched = peer.check(fetch_offsets_request(group, topic, [0, 1, 1, 9, -1], require_stable=True))
    assert offsets_in(fetched) == {0: -1, 1: 5, 9: -1, -1: -1}
    errors = [ErrorCode.UNKNOWN_TOPIC_ID] if peer.version >= 10 else []
    peer.check(fetch_offsets_request(group, UNKNOWN_TOPIC), *errors)
    peer.check(fetch_offsets_request(group, topic, []))


@scenario(OffsetFetchRequest, since=2)
def test_all_offsets_are_listed_until_their_topic_is_deleted(peer):
    group, kept, deleted = new_group(peer), peer.topic(partitions=2), peer.topic(partitions=3)
    peer.check(fetch_offsets_request(group))
    peer.check(commit_request(group, kept, {0: 1, 1: 2}))
    peer.check(commit_request(group, deleted, {2: 3}))
    peer.check(fetch_offsets_request(group))
    peer.call(DeleteTopicsRequest(topic_names=[deleted.name], timeout_ms=30_000), 5)
    peer.check(fetch_offsets_request(group), until=lambda got: offsets_in(got) == {0: 1, 1: 2})


@scenario(OffsetFetchRequest, since=8)
def test_several_groups_are_fetched_at_once(peer):
    first, second, topic = new_group(peer), new_group(peer, "second"), peer.topic()
    peer.check(commit_request(second, topic, {0: 1}))
    wanted = [fetch_offsets_request(group).groups[0] for group in (first, second)]
    peer.check(OffsetFetchRequest(groups=wanted))


@scenario(OffsetFetchRequest, since=9)
def test_a_consumer_fetches_with_its_current_epoch(peer):
    group, topic = new_group(peer), peer.topic()

    def fetch(member_id, epoch, *errors):
        request = fetch_offsets_request(group, topic, member_id=member_id, member_epoch=epoch)
        peer.check(request, *errors)

    fetch("a", 5)
    epoch = consumer(peer, group, "a", topic).member_epoch
    fetch("a", epoch)
    fetch(None, -1)
    fetch("a", epoch - 1, ErrorCode.STALE_MEMBER_EPOCH)
    fetch("b", epoch, ErrorCode.UNKNOWN_MEMBER_ID)
    fetch("", -1, ErrorCode.UNKNOWN_MEMBER_ID)


@scenario(OffsetDeleteRequest)
def test_offsets_of_a_topic_that_nobody_reads_are_deleted(peer):
    group, read, unread = new_group(peer), peer.topic(), peer.topic(partitions=3)
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    peer.check(delete_offsets_request("", read), ErrorCode.INVALID_GROUP_ID)
    peer.check(delete_offsets_request(group, read), ErrorCode.GROUP_ID_NOT_FOUND)
    peer.check(commit_request(group, read, {0: 1}))
    peer.check(commit_request(group, unread, {0: 2, 1: 3}))
    member = stable_member(peer, group, {"range": subscription(read.name)})
    peer.check(delete_offsets_request(group, read), ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC)
    peer.check(delete_offsets_request(group, unread, [0, 2, 3]), unknown)
    peer.check(delete_offsets_request(group, UNKNOWN_TOPIC), unknown)
    peer.check(leave_request(group, member.member_id))
    peer.check(delete_offsets_request(group, read))
    assert offsets_in(peer.check(fetch_offsets_request(group))) == {1: 3}


@scenario(OffsetDeleteRequest)
def test_offsets_stay_while_members_may_be_reading_them(peer):
    topic = peer.topic()
    subscribed = ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC
    foreign, garbled, modern = (
        new_group(peer, label) for label in ("foreign", "garbled", "modern")
    )
    peer.check(join_request(foreign, protocol_type="connect", group_instance_id="one"))
    peer.check(delete_offsets_request(foreign, topic), ErrorCode.NON_EMPTY_GROUP)
    stable_member(peer, garbled, {"range": b"\x00"})
    peer.check(delete_offsets_request(garbled, topic), subscribed)
    consumer(peer, modern, "a", topic)
    peer.check(delete_offsets_request(modern, topic), subscribed)
