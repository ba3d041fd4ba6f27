"""ShareFetch and ShareAcknowledge: sessions, locks, acknowledgements and delivery counts."""

import pytest

from tests.compat.differential import transacting
from tests.compat.differential.answers import error_codes
from tests.compat.differential.grouping import UNKNOWN_TOPIC
from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.sharing import (
    LONG_WAIT_MS,
    SHORT_WAIT_MS,
    delivered,
    new_share_group,
    reader,
    take,
    take_nothing,
    write,
)
from tests.support import share
from tests.support.batches import Record, batch
from tests.support.share import ACCEPT, FINAL, GAP, REJECT, RELEASE, RENEW
from tests.support.topics import produce_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import ShareAcknowledgeRequest, ShareFetchRequest
from tinybroker_protocol.messages import delete_records_request as trimming
from tinybroker_protocol.messages.share_fetch_request import ForgottenTopic

BAD_REQUEST, BAD_STATE = ErrorCode.INVALID_REQUEST, ErrorCode.INVALID_RECORD_STATE
NO_SESSION, BAD_EPOCH = ErrorCode.SHARE_SESSION_NOT_FOUND, ErrorCode.INVALID_SHARE_SESSION_EPOCH
NO_FETCH = {"max_bytes": 0, "min_bytes": 0, "max_records": 0, "max_wait_ms": 0}


def filled(peer, *sizes, **settings):
    """The session of a group's first member, on a topic with batches of these sizes."""
    topic = peer.topic()
    write(peer, topic, *sizes)
    return reader(peer, new_share_group(peer, **settings), topic)


def another(session, member_id="b"):
    """A leader asks nobody whether a member has joined."""
    return share.Session(session.group, member_id, session.topic)


@scenario(ShareFetchRequest)
def test_each_record_goes_to_one_member_and_only_released_ones_come_again(peer):
    a = filled(peer, 4, 2)
    first = peer.check(a.fetch(max_wait_ms=LONG_WAIT_MS, max_records=1))
    assert share.acquired_in(first) == dict.fromkeys(range(4), 1)
    b = another(a)
    assert take(peer, b) == {4: 1, 5: 1}
    take_nothing(peer, b)
    assert take(peer, a, (0, 3, ACCEPT, RELEASE, REJECT, GAP)) == {1: 2}
    take_nothing(peer, a, (1, 1, ACCEPT))


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_a_record_that_keeps_coming_back_goes_out_in_ever_less_company(peer):
    a = filled(peer, 8)
    counts, got = {}, take(peer, a)
    while got:
        counts |= got
        peer.call(a.acknowledge((min(got), max(got), RELEASE)))
        is_over = set(counts.values()) == {5}
        got = take(peer, a, max_wait_ms=SHORT_WAIT_MS if is_over else LONG_WAIT_MS)
    assert counts == dict.fromkeys(range(8), 5)


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_a_group_has_a_delivery_limit_of_its_own(peer):
    a = filled(peer, 2, delivery_count_limit=2, record_lock_duration_ms=16_000)
    take(peer, a)
    assert take(peer, a, (0, 1, RELEASE)) == {0: 2, 1: 2}
    take_nothing(peer, a, (0, 1, RELEASE))


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_no_more_records_are_in_flight_than_the_group_allows(peer):
    a = filled(peer, 60, 60, 60, partition_max_record_locks=100)
    assert len(take(peer, a)) == 120
    take_nothing(peer, a, (1, 119, ACCEPT))
    assert len(take(peer, a, (0, 0, ACCEPT))) == 60


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_acquired_ranges_end_at_the_batch_size(peer):
    a = filled(peer, 2, 2, 2, 1)
    peer.check(a.fetch(max_wait_ms=LONG_WAIT_MS, batch_size=3))
    peer.check(a.fetch((0, 1, RELEASE), max_wait_ms=LONG_WAIT_MS))


@scenario(ShareFetchRequest, since=2)
@pytest.mark.slow
def test_a_record_limit_cuts_a_batch(peer):
    a = filled(peer, 5, 2)
    exact = {"share_acquire_mode": share.RECORD_LIMIT}
    assert list(take(peer, a, max_records=2, **exact)) == [0, 1]
    assert list(take(peer, another(a), max_records=4, **exact)) == [2, 3, 4, 5]


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_a_first_batch_passes_the_byte_limit(peer):
    assert list(take(peer, filled(peer, 2, 2), max_bytes=1)) == [0, 1]


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_a_fetch_waits_for_a_write_or_a_release(peer):
    a = filled(peer, 1, auto_offset_reset="latest")
    take_nothing(peer, a, min_bytes=1)
    take_nothing(peer, a)
    waiting = peer.begin(a.fetch(max_wait_ms=LONG_WAIT_MS))
    write(peer, a.topic, 1)
    assert share.acquired_in(waiting.check(view=delivered)) == {1: 1}
    waiting = peer.begin(another(a).fetch(max_wait_ms=LONG_WAIT_MS))
    peer.check(a.acknowledge((1, 1, RELEASE)))
    assert share.acquired_in(waiting.check(view=delivered)) == {1: 2}


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_a_group_may_start_some_time_back(peer):
    a = filled(peer, 2, auto_offset_reset="by_duration:PT1H")
    recent = Record(b"recent", timestamp=Record(None).timestamp + 86_000_000)
    peer.call(produce_request(a.topic, {0: batch(recent)}))
    assert take(peer, a) == {2: 1}


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_deleted_records_are_passed_over(peer):
    a = filled(peer, 2, 2)
    take(peer, a, max_records=1)
    peer.check(a.acknowledge((0, 1, RELEASE)))
    partitions = [trimming.DeleteRecordsPartition(partition_index=0, offset=3)]
    topics = [trimming.DeleteRecordsTopic(name=a.topic.name, partitions=partitions)]
    peer.call(trimming.DeleteRecordsRequest(topics=topics, timeout_ms=30_000))
    # Kafka uses up one fetch to notice.
    got = share.acquired_in(peer.call(a.fetch(max_wait_ms=SHORT_WAIT_MS))) or share.acquired_in(
        peer.call(a.fetch(max_wait_ms=LONG_WAIT_MS))
    )
    peer.expect(Difference("deleted-in-a-batch"), got, ours={3: 1}, kafka={2: 1, 3: 1})


@scenario(ShareFetchRequest)
@pytest.mark.parametrize("level", ["read_committed", "read_uncommitted"])
@pytest.mark.slow
def test_the_isolation_level_is_the_groups(peer, level):
    a, producer = filled(peer, isolation_level=level), transacting.new_producer(peer)
    for commit in (False, True):
        transacting.write(peer, producer, a.topic)
        transacting.end(peer, producer, commit)
    transacting.write(peer, producer, a.topic)
    got = share.acquired_in(peer.call(a.fetch(max_wait_ms=LONG_WAIT_MS)))
    data = [offset for offset in got if offset not in (1, 3)]
    peer.note(data)
    assert data == ([2] if level == "read_committed" else [0, 2, 4])
    peer.expect(Difference("share-markers"), 3 in got, ours=False, kafka=True)


@scenario(ShareFetchRequest)
def test_a_session_counts_its_requests(peer):
    a = filled(peer, 1)
    for epoch in (1, FINAL):
        peer.check(a.fetch(epoch=epoch), NO_SESSION)
    peer.check(a.fetch((0, 0, ACCEPT), epoch=0), BAD_REQUEST)
    for fields in ({"group_id": None}, {"member_id": ""}, {"member_id": "m" * 37}):
        peer.check(a.fetch(epoch=0, **fields), BAD_REQUEST)
    take(peer, a)
    for epoch in (2, -2):
        peer.check(a.fetch(epoch=epoch), BAD_EPOCH)
    a.epoch = 0
    take_nothing(peer, a)
    take_nothing(peer, a, (0, 0, ACCEPT), epoch=FINAL)
    peer.check(a.fetch(), NO_SESSION)


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_a_session_remembers_its_partitions_until_it_forgets_them(peer):
    a = filled(peer, 1)
    take(peer, a)
    write(peer, a.topic, 1)
    assert take(peer, a, topics=[]) == {1: 1}
    write(peer, a.topic, 1)
    forgotten = [ForgottenTopic(topic_id=a.topic.id, partitions=[0])]
    take_nothing(peer, a, topics=[], forgotten_topics_data=forgotten)
    peer.check(a.acknowledge((0, 1, ACCEPT)))


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_the_end_of_a_session_or_its_connection_releases_its_records(peer):
    a = filled(peer, 2)
    b, c = another(a), another(a, "c")
    take(peer, a)
    take_nothing(peer, b)
    peer.check(a.acknowledge((0, 0, ACCEPT), epoch=FINAL))
    with peer.connect() as connection:
        peer.note(share.acquired_in(connection.call(c.fetch(max_wait_ms=LONG_WAIT_MS))))
    assert list(take(peer, b)) == [1]


@scenario(ShareFetchRequest)
@pytest.mark.slow
def test_what_does_not_exist_is_not_fetched(peer):
    a = filled(peer, 1)
    unknown = share.Session(a.group, "b", UNKNOWN_TOPIC, [0])
    peer.check(unknown.fetch(), ErrorCode.UNKNOWN_TOPIC_ID, view=delivered)
    beyond = share.Session(a.group, "c", a.topic, [7])
    peer.check(beyond.fetch(), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, view=delivered)
    stranger = share.Session(peer.name("absent"), "a", a.topic)
    peer.expect(
        Difference("no-share-group"),
        error_codes(peer.call(stranger.fetch(max_wait_ms=LONG_WAIT_MS))),
        ours={ErrorCode.UNKNOWN_TOPIC_OR_PARTITION},
        kafka={ErrorCode.UNKNOWN_SERVER_ERROR},
    )


@scenario(ShareFetchRequest, since=2)
@pytest.mark.slow
def test_a_fetch_that_renews_takes_nothing(peer):
    a = filled(peer, 1, 1)
    take(peer, a, max_records=1)
    peer.check(a.fetch((0, 0, RENEW), epoch=a.epoch, is_renew_ack=True), BAD_REQUEST)
    assert not take(peer, a, (0, 0, RENEW), is_renew_ack=True, **NO_FETCH)
    assert take(peer, a, (0, 0, RENEW), errors=[BAD_REQUEST]) == {1: 1}


@scenario(ShareAcknowledgeRequest)
def test_only_its_holder_acknowledges_a_record_and_all_or_nothing(peer):
    a = filled(peer, 4)
    take(peer, a)
    b = another(a)
    take_nothing(peer, b)
    peer.check(b.acknowledge((0, 0, ACCEPT)), BAD_STATE)
    peer.check(a.acknowledge((2, 2, ACCEPT)))
    peer.check(a.acknowledge((1, 1, RELEASE), (2, 3, ACCEPT)), BAD_STATE)
    take_nothing(peer, b)
    peer.check(a.acknowledge((3, 4, ACCEPT)), BAD_REQUEST)
    peer.check(a.acknowledge((0, 1, REJECT), (3, 3, ACCEPT)))
    peer.check(a.acknowledge((0, 3, ACCEPT)))
    peer.check(a.acknowledge((4, 4, ACCEPT)), BAD_STATE)
    peer.check(a.acknowledge())


@scenario(ShareAcknowledgeRequest)
@pytest.mark.slow
def test_a_malformed_acknowledgement_is_refused(peer):
    a = filled(peer, 4)
    for epoch, error in ((0, BAD_EPOCH), (1, NO_SESSION), (FINAL, NO_SESSION)):
        peer.check(a.acknowledge(epoch=epoch), error)
    take(peer, a)
    peer.check(a.acknowledge(epoch=5), BAD_EPOCH)
    for batches in (
        [(1, 0, ACCEPT)],
        [(0, 1)],
        [(0, 2, ACCEPT, ACCEPT)],
        [(0, 0, 9)],
        [(0, 0, -1)],
        [(0, 0, RENEW)],
        [(2, 3, ACCEPT), (0, 1, ACCEPT)],
    ):
        peer.check(a.acknowledge(*batches), BAD_REQUEST)
    a.indexes = [7]
    peer.check(a.acknowledge((0, 0, ACCEPT)), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    a.topic = UNKNOWN_TOPIC
    peer.check(a.acknowledge((0, 0, ACCEPT)), ErrorCode.UNKNOWN_TOPIC_ID)


@scenario(ShareAcknowledgeRequest, since=2)
@pytest.mark.parametrize("allowed", ["true", "false"])
@pytest.mark.slow
def test_a_lock_is_renewed_if_the_group_allows_it(peer, allowed):
    a = filled(peer, 2, renew_acknowledge_enable=allowed)
    take(peer, a)
    errors = [] if allowed == "true" else [BAD_STATE]
    peer.check(a.acknowledge((0, 1, RENEW, ACCEPT), is_renew_ack=True), *errors)
    peer.check(a.acknowledge((0, 0, ACCEPT)))


@scenario(ShareAcknowledgeRequest, since=2, nodes=1)
@pytest.mark.slow
def test_a_lock_runs_out(peer):
    a = filled(peer, 1, record_lock_duration_ms=15_000)
    take(peer, a)
    assert take(peer, another(a), max_wait_ms=40_000) == {0: 2}
    peer.check(a.acknowledge((0, 0, ACCEPT)), BAD_STATE)
