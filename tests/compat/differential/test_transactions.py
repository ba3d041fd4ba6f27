"""What a transactional producer asks of its coordinator."""

import pytest

from tests.compat.differential.grouping import new_group
from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.partitions import absent_topic
from tests.compat.differential.transacting import (
    UNUSED_ID,
    await_state,
    check_log,
    end,
    fenced_error,
    new_producer,
    set_up,
    write,
)
from tests.support.transactions import OLD_ADD_PARTITIONS, OLD_END_TXN, Producer, succeeded
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.add_offsets_to_txn_request import AddOffsetsToTxnRequest
from tinybroker_protocol.messages.add_partitions_to_txn_request import AddPartitionsToTxnRequest
from tinybroker_protocol.messages.end_txn_request import EndTxnRequest
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest

INVALID_STATE = ErrorCode.INVALID_TXN_STATE
WRONG_ID = ErrorCode.INVALID_PRODUCER_ID_MAPPING


def check_bad_producers_are_refused(peer, producer, request_of):
    peer.check(request_of(producer.but(epoch=producer.epoch + 5)), fenced_error(peer))
    peer.check(request_of(producer.but(producer_id=UNUSED_ID)), WRONG_ID)
    peer.check(request_of(producer.but(name=peer.name("unknown"))), WRONG_ID)
    peer.check(request_of(producer.but(name="")), ErrorCode.INVALID_REQUEST)


@scenario(InitProducerIdRequest)
def test_a_transactional_id_keeps_its_producer_id_and_gains_an_epoch(peer):
    producer = new_producer(peer)
    await_state(peer, producer, "Empty")
    assert peer.check(Producer(producer.name).init(5000)).producer_epoch == 1
    await_state(peer, producer, "Empty")


@scenario(InitProducerIdRequest)
def test_a_bad_name_or_time_out_is_refused(peer):
    name = new_producer(peer).name
    peer.check(Producer("").init(), ErrorCode.INVALID_REQUEST)
    for timeout_ms in (-1, 0, 900_001):
        peer.check(Producer(name).init(timeout_ms), ErrorCode.INVALID_TRANSACTION_TIMEOUT)
    peer.check(Producer(name).init(900_000))


@scenario(InitProducerIdRequest)
@pytest.mark.parametrize("old", [True, False], ids=["old", "kip-890"])
def test_a_new_producer_aborts_what_the_last_left_open(peer, old):
    topic, producer = peer.topic(), new_producer(peer)
    write(peer, producer, topic, old=old)
    request = Producer(producer.name).init()
    first = peer.call(request)
    busy = ErrorCode.CONCURRENT_TRANSACTIONS
    peer.expect(Difference("markers-awaited"), first.error_code, ours=ErrorCode.NONE, kafka=busy)
    peer.note(first if succeeded(first) else peer.call(request, until=succeeded))
    assert check_log(peer, topic).aborted_transactions


@scenario(InitProducerIdRequest, since=3)
def test_a_producer_may_raise_its_own_epoch_and_ask_twice(peer):
    producer, fenced = new_producer(peer), fenced_error(peer, 4)
    first = producer.but()
    for _ in range(2):
        assert peer.check(first.init()).producer_epoch == 1
    peer.check(producer.but(epoch=1).init())
    peer.check(first.init(), fenced)
    peer.check(producer.but(epoch=9).init(), fenced)
    peer.check(producer.but(producer_id=UNUSED_ID, epoch=2).init(), fenced)
    peer.check(Producer(producer.name).init())
    peer.check(producer.but(epoch=2).init(), fenced)
    peer.check(producer.but(name=peer.name("forgotten")).init())


@scenario(InitProducerIdRequest, since=3)
def test_a_producer_may_raise_its_epoch_to_get_out_of_a_transaction(peer):
    topic, producer = peer.topic(), new_producer(peer)
    write(peer, producer, topic, old=True)
    peer.check(producer.init(), until=succeeded)
    check_log(peer, topic)


@scenario(AddPartitionsToTxnRequest)
def test_partitions_join_all_together_or_not_at_all(peer):
    topic, producer = peer.topic(partitions=3), new_producer(peer)
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    peer.check(producer.add(topic, [0, 3, -1]), unknown, ErrorCode.OPERATION_NOT_ATTEMPTED)
    peer.check(producer.add(absent_topic(peer)), unknown)
    await_state(peer, producer, "Empty")
    for partitions in ([0], [0], [2, 0, 2]):
        peer.check(producer.add(topic, partitions))
    await_state(peer, producer, "Ongoing")
    check_bad_producers_are_refused(peer, producer, lambda each: each.add(topic))
    end(peer, producer, commit=True, old=peer.version <= OLD_ADD_PARTITIONS)
    check_log(peer, topic)


@scenario(AddPartitionsToTxnRequest, since=4)
def test_a_leader_may_only_ask_whether_a_partition_has_joined(peer):
    topic, producer = peer.topic(partitions=2), new_producer(peer)
    absent = ErrorCode.TRANSACTION_ABORTABLE
    peer.check(producer.add(topic, verify_only=True), absent)
    await_state(peer, producer, "Empty")
    both = producer.add(topic)
    both.transactions += new_producer(peer, "other").add(topic, verify_only=True).transactions
    peer.check(both, absent)
    peer.check(producer.add(topic, [0, 1], verify_only=True), absent)
    check_bad_producers_are_refused(peer, producer, lambda each: each.add(topic, verify_only=True))
    end(peer, producer, commit=False, old=True)
    peer.check(producer.add(topic, verify_only=True), absent)


@scenario(AddOffsetsToTxnRequest)
def test_a_groups_partition_joins_the_transaction(peer):
    group, producer = new_group(peer), new_producer(peer)
    for _ in range(2):
        peer.check(producer.add_offsets(group))
    peer.check(  # the brokers differ in the number of partitions that a group is hashed to
        producer.describe(),
        view=lambda got: [(t.topic, len(t.partitions)) for t in got.transaction_states[0].topics],
    )
    check_bad_producers_are_refused(peer, producer, lambda each: each.add_offsets(group))
    end(peer, producer, commit=False, old=True)


@scenario(EndTxnRequest)
@pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
def test_an_ending_may_be_repeated_but_not_reversed(peer, commit):
    topic, producer = peer.topic(partitions=2), new_producer(peer)
    write(peer, producer, topic, old=peer.version <= OLD_END_TXN, partitions=(0, 1))
    check_bad_producers_are_refused(peer, producer, lambda each: each.end(commit))
    peer.check(producer.end(commit))
    await_state(peer, producer, "CompleteCommit" if commit else "CompleteAbort")
    peer.check(producer.end(commit))
    peer.check(producer.end(not commit), INVALID_STATE)
    assert check_log(peer, topic).last_stable_offset == 2


@scenario(EndTxnRequest, until=OLD_END_TXN)
def test_in_the_old_protocol_only_a_transaction_that_began_can_end(peer):
    producer = new_producer(peer)
    for commit in (True, False):
        peer.check(producer.end(commit), INVALID_STATE)


@scenario(EndTxnRequest, since=OLD_END_TXN + 1)
def test_under_kip_890_an_abort_needs_no_transaction_and_raises_the_epoch(peer):
    topic, producer = peer.topic(), new_producer(peer)
    for _ in range(2):
        peer.check(producer.end(commit=True), INVALID_STATE)
        end(peer, producer, commit=False)
    write(peer, producer, topic)
    peer.check(producer.but(epoch=producer.epoch - 1).end(False), ErrorCode.PRODUCER_FENCED)
    end(peer, producer, commit=True)
    peer.check(producer.end(commit=True), INVALID_STATE)
    end(peer, producer, commit=False)
    assert producer.epoch == 4


@scenario(EndTxnRequest)
def test_a_producer_that_was_replaced_cannot_end_anything(peer):
    topic, producer = peer.topic(), new_producer(peer)
    set_up(peer, producer.add(topic), OLD_ADD_PARTITIONS)
    new_producer(peer)
    for commit in (True, False):
        peer.check(producer.end(commit), fenced_error(peer))


@pytest.mark.slow  # both brokers look for such transactions every ten seconds
@scenario(EndTxnRequest, since=EndTxnRequest.MAX_VERSION)
def test_a_transaction_that_times_out_is_aborted_and_its_producer_may_carry_on(peer):
    topic, producer = peer.topic(), new_producer(peer, timeout_ms=1000)
    write(peer, producer, topic)
    await_state(peer, producer, "CompleteAbort")
    check_log(peer, topic)
    peer.check(producer.end(commit=True), INVALID_STATE)
    peer.check(producer.end(commit=True), ErrorCode.PRODUCER_FENCED, version=OLD_END_TXN)
    peer.check(producer.end(commit=False))
    peer.check(producer.init())
