from tests.compat.differential.grouping import UNKNOWN_TOPIC, consumer, new_group, stable_member
from tests.compat.differential.harness import scenario
from tests.compat.differential.transacting import new_producer
from tests.support.groups import (
    commit_request,
    fetch_offsets_request,
    offsets_in,
    txn_commit_request,
)
from tests.support.transactions import OLD_END_TXN, OLD_OFFSET_COMMIT, succeeded
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.txn_offset_commit_request import TxnOffsetCommitRequest


class Producer:
    """Speaks the transaction protocol that goes with the version under test."""

    def __init__(self, peer, group):
        self._peer, self._group = peer, group
        self._old = peer.version <= OLD_OFFSET_COMMIT
        self._producer = new_producer(peer)

    @property
    def identity(self):
        return self._producer.identity

    def begin(self):
        if self._old:
            self._peer.call(self._producer.add_offsets(self._group), until=succeeded)

    def commit_offsets(self, topic, offsets, *errors, **fields):
        request = txn_commit_request(self._group, topic, offsets, **self.identity | fields)
        self._peer.check(request, *errors)

    def end(self, committed):
        version = OLD_END_TXN if self._old else None
        ended = self._peer.call(self._producer.end(committed), version, until=succeeded)
        self._producer.adopt(ended)


def stable_offsets(peer, group, topic):
    def is_stable(response):
        return not any(p.error_code for p in response.groups[0].topics[0].partitions)

    request = fetch_offsets_request(group, topic, [0, 1], require_stable=True)
    return offsets_in(peer.check(request, until=is_stable))


@scenario(TxnOffsetCommitRequest)
def test_offsets_count_only_once_their_transaction_commits(peer):
    group, topic = new_group(peer), peer.topic(partitions=2)
    peer.check(commit_request(group, topic, {0: 1}))
    producer = Producer(peer, group)
    producer.begin()
    extras = {"committed_leader_epoch": 3, "committed_metadata": "note"}
    producer.commit_offsets(topic, {0: 5, 1: 6}, partition=extras)
    assert offsets_in(peer.check(fetch_offsets_request(group, topic, [0, 1]))) == {0: 1, 1: -1}
    for asked in (topic, None):
        request = fetch_offsets_request(group, asked, [0, 1], require_stable=True)
        peer.check(request, ErrorCode.UNSTABLE_OFFSET_COMMIT)
    peer.check(commit_request(group, topic, {1: 2}))
    producer.end(committed=True)
    assert stable_offsets(peer, group, topic) == {0: 5, 1: 2}


@scenario(TxnOffsetCommitRequest)
def test_an_abort_drops_the_offsets_and_a_late_commit_is_refused(peer):
    group, topic = new_group(peer), peer.topic(partitions=2)
    producer = Producer(peer, group)
    producer.begin()
    producer.commit_offsets(topic, {0: 5})
    epoch = producer.identity["producer_epoch"]
    producer.end(committed=False)
    assert stable_offsets(peer, group, topic) == {0: -1, 1: -1}
    late = {4: ErrorCode.TRANSACTION_ABORTABLE}.get(peer.version, ErrorCode.INVALID_TXN_STATE)
    if peer.version > OLD_OFFSET_COMMIT:
        late = ErrorCode.INVALID_PRODUCER_EPOCH
    request = txn_commit_request(
        group, topic, {0: 6}, **producer.identity | {"producer_epoch": epoch}
    )
    peer.check(request, late, until=lambda got: got.topics[0].partitions[0].error_code == late)


@scenario(TxnOffsetCommitRequest)
def test_a_bad_producer_or_partition_is_refused(peer):
    group, topic = new_group(peer), peer.topic()
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    producer = Producer(peer, group)
    producer.begin()
    producer.commit_offsets(topic, {0: 5}, ErrorCode.INVALID_PRODUCER_EPOCH, producer_epoch=9)
    producer.commit_offsets(
        topic, {0: 5}, ErrorCode.INVALID_PRODUCER_ID_MAPPING, producer_id=1 << 50
    )
    producer.commit_offsets(topic, {0: 5, 1: 5}, unknown)
    no_topic = ErrorCode.UNKNOWN_TOPIC_ID if peer.version >= 6 else unknown
    producer.commit_offsets(UNKNOWN_TOPIC, {0: 5}, no_topic)
    too_long = {"committed_metadata": "x" * 4097}
    producer.commit_offsets(topic, {0: 5}, ErrorCode.OFFSET_METADATA_TOO_LARGE, partition=too_long)
    producer.end(committed=False)


@scenario(TxnOffsetCommitRequest, since=3)
def test_a_member_that_lost_its_place_is_fenced(peer):
    group, topic = new_group(peer), peer.topic()
    producer = Producer(peer, group)
    producer.begin()

    def commit(member_id, epoch, *errors, **fields):
        producer.commit_offsets(topic, {0: 5}, *errors, member_id=member_id, epoch=epoch, **fields)

    commit(
        "m", 1, ErrorCode.GROUP_ID_NOT_FOUND if peer.version >= 6 else ErrorCode.ILLEGAL_GENERATION
    )
    member = stable_member(peer, group, group_instance_id="one")
    commit(member.member_id, 1)
    commit("", -1)
    commit(member.member_id, 2, ErrorCode.ILLEGAL_GENERATION)
    commit("stranger", 1, ErrorCode.UNKNOWN_MEMBER_ID)
    commit("stranger", 1, ErrorCode.FENCED_INSTANCE_ID, group_instance_id="one")
    producer.end(committed=False)


@scenario(TxnOffsetCommitRequest, since=3)
def test_a_consumer_with_a_stale_epoch_is_fenced(peer):
    group, topic = new_group(peer), peer.topic()
    epoch = consumer(peer, group, "a", topic).member_epoch
    producer = Producer(peer, group)
    producer.begin()
    stale = ErrorCode.STALE_MEMBER_EPOCH if peer.version >= 6 else ErrorCode.ILLEGAL_GENERATION
    producer.commit_offsets(topic, {0: 5}, member_id="a", epoch=epoch)
    producer.commit_offsets(topic, {0: 5})
    producer.commit_offsets(topic, {0: 5}, stale, member_id="a", epoch=epoch - 1)
    producer.commit_offsets(topic, {0: 5}, ErrorCode.UNKNOWN_MEMBER_ID, member_id="b", epoch=epoch)
    producer.end(committed=False)
