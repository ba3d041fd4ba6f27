"""Transactions as a partition sees them: writes, markers, and what consumers are shown."""

from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.partitions import absent_topic, append
from tests.compat.differential.transacting import (
    UNUSED_ID,
    await_state,
    check_log,
    end,
    new_producer,
    set_up,
    write,
)
from tests.support.batches import YESTERDAY_MS, Record, batch
from tests.support.topics import list_offsets_request, produce_request
from tests.support.transactions import OLD_ADD_PARTITIONS, OLD_PRODUCE, READ_COMMITTED
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.fetch_request import FetchRequest
from tinybroker_protocol.messages.list_offsets_request import ListOffsetsRequest
from tinybroker_protocol.messages.produce_request import ProduceRequest
from tinybroker_protocol.messages.write_txn_markers_request import WriteTxnMarkersRequest

OLD_EPOCH = ErrorCode.INVALID_PRODUCER_EPOCH
LATEST = -1


@scenario(ProduceRequest, until=OLD_PRODUCE)
def test_in_the_old_protocol_a_write_outside_the_transaction_is_refused(peer):
    topic, producer = peer.topic(partitions=2), new_producer(peer)
    outside = ErrorCode.TRANSACTION_ABORTABLE if peer.version >= 11 else ErrorCode.INVALID_TXN_STATE
    peer.check(producer.produce(topic), outside)
    set_up(peer, producer.add(topic), OLD_ADD_PARTITIONS)
    peer.check(producer.produce(topic))
    peer.check(producer.produce(topic, partitions=[1]), outside)
    end(peer, producer, commit=False, old=True)
    peer.check(producer.produce(topic, b"late", sequence=1), outside)
    set_up(peer, producer.add(topic), OLD_ADD_PARTITIONS)
    peer.check(producer.produce(topic, b"next", sequence=1))
    end(peer, producer, commit=True, old=True)
    check_log(peer, topic)


@scenario(ProduceRequest, since=OLD_PRODUCE + 1)
def test_under_kip_890_a_write_joins_the_transaction_unless_it_is_late(peer):
    topic, producer = peer.topic(partitions=2), new_producer(peer)
    peer.check(producer.produce(topic, sequence=1), ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER)
    peer.check(producer.produce(topic))
    peer.check(producer.produce(topic), differs=Difference("time-of-a-retry", "log_append_time_ms"))
    await_state(peer, producer, "Ongoing")
    late = producer.but()
    end(peer, producer, commit=False)
    peer.check(late.produce(topic, sequence=1), OLD_EPOCH)
    peer.check(producer.produce(topic, b"next"))
    peer.check(late.produce(topic, sequence=1), OLD_EPOCH)
    peer.check(late.produce(topic, partitions=[1]), OLD_EPOCH)
    end(peer, producer, commit=True)
    check_log(peer, topic)


@scenario(ProduceRequest)
def test_a_write_by_the_wrong_producer_is_refused(peer):
    topic, producer = peer.topic(), new_producer(peer)
    wrong_id = ErrorCode.INVALID_PRODUCER_ID_MAPPING
    peer.check(producer.but(producer_id=UNUSED_ID).produce(topic), wrong_id)
    peer.check(producer.but(name=peer.name("unknown")).produce(topic), wrong_id)
    peer.check(producer.but(epoch=5).produce(topic), OLD_EPOCH)
    write(peer, producer, topic, old=peer.version <= OLD_PRODUCE)
    plain = batch(b"plain", producer=(producer.id, producer.epoch, 1))
    peer.check(produce_request(topic, {0: plain}), ErrorCode.INVALID_TXN_STATE)
    new_producer(peer)
    peer.check(producer.produce(topic, sequence=1), OLD_EPOCH)


@scenario(FetchRequest)
def test_read_committed_stops_at_an_open_transaction_and_lists_the_aborted(peer):
    topic, first, second = peer.topic(), new_producer(peer, "a"), new_producer(peer, "b")
    append(peer, topic, batch(b"plain"))
    write(peer, first, topic, b"aborted", old=True)
    write(peer, second, topic, b"committed")
    assert check_log(peer, topic).last_stable_offset == 1
    check_log(peer, topic, 2)
    check_log(peer, topic, isolation_level=0)
    end(peer, first, commit=False, old=True)
    assert check_log(peer, topic).last_stable_offset == 2
    end(peer, second, commit=True)
    write(peer, second, topic, b"aborted too")
    end(peer, second, commit=False)
    for offset in range(8):
        check_log(peer, topic, offset)
    check_log(peer, topic, isolation_level=0)


@scenario(ListOffsetsRequest, since=2)
def test_read_committed_finds_no_offset_in_an_open_transaction(peer):
    topic, producer = peer.topic(), new_producer(peer)
    append(peer, topic, batch(b"plain"))
    write(peer, producer, topic, Record(b"open", timestamp=YESTERDAY_MS + 10))

    def look(timestamp, isolation_level=READ_COMMITTED):
        request = list_offsets_request(topic, {0: timestamp}, isolation_level=isolation_level)
        return peer.check(request).topics[0].partitions[0].offset

    assert [look(LATEST), look(LATEST, 0)] == [1, 2]
    assert [look(YESTERDAY_MS + 5), look(YESTERDAY_MS + 5, 0)] == [-1, 1]
    end(peer, producer, commit=True)
    assert [look(LATEST), look(YESTERDAY_MS + 5)] == [3, 1]


@scenario(WriteTxnMarkersRequest)
def test_a_marker_ends_a_transaction_unless_one_of_its_epochs_is_over(peer):
    topic, _, producer = peer.topic(), new_producer(peer), new_producer(peer)
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    write(peer, producer, topic, old=True)
    peer.check(producer.but(epoch=0).marker(topic, commit=False), OLD_EPOCH)
    peer.check(producer.marker(absent_topic(peer), commit=False), unknown)
    peer.check(producer.marker(topic, False, partitions=[0, 1]), unknown)
    assert check_log(peer, topic).aborted_transactions
    fenced = ErrorCode.TRANSACTION_COORDINATOR_FENCED
    peer.check(producer.marker(topic, commit=False, coordinator_epoch=-1), fenced)
    end(peer, producer, commit=False, old=True)


@scenario(WriteTxnMarkersRequest, since=2)
def test_under_kip_890_a_late_marker_cannot_end_the_next_transaction(peer):
    topic, producer = peer.topic(), new_producer(peer)
    write(peer, producer, topic)
    end(peer, producer, commit=False)
    again = producer.marker(topic, commit=False, transaction_version=2)
    peer.check(again)
    write(peer, producer, topic)
    peer.check(again, OLD_EPOCH)
    end(peer, producer, commit=True)
    check_log(peer, topic)
