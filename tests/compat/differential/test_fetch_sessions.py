"""Fetch: incremental sessions (KIP-227)."""

import pytest

from tests.compat.differential.harness import scenario
from tests.compat.differential.partitions import (
    FIRST_VERSION_WITH_TOPIC_IDS,
    absent_topic,
    append,
    delete_records_request,
    unknown_topic_error,
)
from tests.support.batches import batch
from tests.support.topics import fetch_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.fetch_request import FetchRequest, ForgottenTopic

FIRST_VERSION = 7
OPEN, CLOSE = 0, -1
NOT_FOUND = ErrorCode.FETCH_SESSION_ID_NOT_FOUND
BATCH = batch(b"a", b"b")


class Session:
    def __init__(self, peer, topic, offsets, *errors):
        self._topic = topic
        self._epoch = 0
        self.id = peer.check(fetch_request(topic, offsets, session_epoch=OPEN), *errors).session_id

    def next_request(self, offsets=None, *, forget=(), **fields):
        self._epoch += 1
        request = self.request(self._epoch, offsets, **fields)
        if forget:
            name, topic_id, _ = self._topic
            forgotten = ForgottenTopic(topic=name, topic_id=topic_id, partitions=forget)
            request.forgotten_topics_data = [forgotten]
        return request

    def request(self, epoch, offsets=None, **fields):
        fields = {"session_id": self.id, "session_epoch": epoch, **fields}
        return fetch_request(self._topic, offsets or {}, **fields)


@scenario(FetchRequest, since=FIRST_VERSION)
def test_an_incremental_answer_holds_only_the_partitions_that_changed(peer):
    topic = peer.topic(partitions=3)
    session = Session(peer, topic, {0: 0, 1: 0})
    peer.check(session.next_request())
    append(peer, topic, BATCH, index=1)
    peer.check(session.next_request())
    peer.check(session.next_request())  # the offset has not moved, so the records come again
    peer.check(session.next_request({1: 2}))
    peer.check(session.next_request({2: 0}))
    peer.call(delete_records_request(topic, {1: 1}))
    peer.check(session.next_request())
    append(peer, topic, BATCH, index=0)
    peer.check(session.next_request(forget=[0]))
    peer.check(session.request(CLOSE, {0: 0}))


@scenario(FetchRequest, since=FIRST_VERSION)
def test_partitions_take_turns_when_the_answer_has_room_for_one(peer):
    topic = peer.topic(partitions=3)
    session = Session(peer, topic, {0: 0, 1: 0, 2: 0})
    for index in topic.partitions:
        append(peer, topic, BATCH, index=index)
    for _ in range(4):
        peer.check(session.next_request(max_bytes=len(BATCH)))
    peer.check(session.request(CLOSE))


@scenario(FetchRequest, since=FIRST_VERSION)
def test_an_incremental_fetch_waits_on_the_partitions_of_its_session(peer):
    topic = peer.topic(partitions=2)
    session = Session(peer, topic, {0: 0, 1: 0})
    pending = peer.begin(session.next_request(min_bytes=1, max_wait_ms=600_000))
    append(peer, topic, BATCH, index=1)
    pending.check()
    peer.check(session.request(CLOSE))


@scenario(FetchRequest, since=FIRST_VERSION)
def test_an_error_is_repeated_in_every_answer(peer):
    session = Session(peer, peer.topic(), {0: 5}, ErrorCode.OFFSET_OUT_OF_RANGE)
    peer.check(session.next_request(), ErrorCode.OFFSET_OUT_OF_RANGE)
    peer.check(session.next_request({0: 0}))
    peer.check(session.next_request())
    peer.check(session.request(CLOSE))
    session = Session(peer, absent_topic(peer), {0: 0}, unknown_topic_error(peer))
    peer.check(session.next_request(), unknown_topic_error(peer))
    peer.check(session.request(CLOSE))


@scenario(FetchRequest, since=FIRST_VERSION)
def test_a_wrong_epoch_is_refused_and_leaves_the_session_as_it_was(peer):
    session = Session(peer, peer.topic(), {0: 0})
    peer.check(session.request(2), ErrorCode.INVALID_FETCH_SESSION_EPOCH)
    peer.check(session.request(1))
    peer.check(session.request(1), ErrorCode.INVALID_FETCH_SESSION_EPOCH)
    peer.check(session.request(CLOSE))


@pytest.mark.parametrize("ending", ["closed", "replaced", "emptied"])
@scenario(FetchRequest, since=FetchRequest.MAX_VERSION)
def test_a_session_that_has_ended_is_not_found(peer, ending):
    session = Session(peer, peer.topic(), {0: 0})
    request = {
        "closed": session.request(CLOSE, {0: 0}),
        "replaced": session.request(OPEN, {0: 0}),
        "emptied": session.next_request(forget=[0]),
    }[ending]
    successor = peer.check(request).session_id
    peer.check(session.request(1), NOT_FOUND)
    peer.call(FetchRequest(session_id=successor, session_epoch=CLOSE))


@scenario(FetchRequest, since=FIRST_VERSION)
def test_an_unknown_session_is_refused_unless_it_is_being_closed(peer):
    topic = peer.topic()
    for session_id in (0, 12345):
        peer.check(fetch_request(topic, {0: 0}, session_id=session_id, session_epoch=1), NOT_FOUND)
    peer.check(fetch_request(topic, {0: 0}, session_id=12345, session_epoch=CLOSE))


@scenario(FetchRequest, since=FIRST_VERSION)
def test_a_session_cannot_change_between_topic_names_and_ids(peer):
    session = Session(peer, peer.topic(), {0: 0})
    last_by_name = FIRST_VERSION_WITH_TOPIC_IDS - 1
    other = FIRST_VERSION_WITH_TOPIC_IDS if peer.version <= last_by_name else last_by_name
    peer.check(session.next_request(), ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR, version=other)
    peer.check(session.request(CLOSE))
