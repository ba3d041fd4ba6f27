import asyncio
import copy
from types import SimpleNamespace

import pytest

from tests.support.groups import (
    delete_offsets_request,
    leave_request,
    subscription,
    txn_commit_request,
)
from tests.support.rigs.coordinators import DAY_MS, GROUP, Consumer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.write_txn_markers_request import WritableTxnMarker

PRODUCER = {"transactional_id": "tx", "producer_id": 7, "producer_epoch": 0}


@pytest.fixture
def topic(rig):
    return rig.add_topic("t", 2)


def commit_in_transaction(rig, topic, offsets, verify=None):
    async def accept(*_, add):
        pass

    rig.parts.transactions = SimpleNamespace(verify=verify or accept)
    return rig.send(txn_commit_request(GROUP, topic, offsets, **PRODUCER))


def end_transaction(rig, committed, index=0):
    marker = WritableTxnMarker(producer_id=7, transaction_result=committed)
    rig.finish(rig.coordinator.complete_transaction(index, marker))


def age(rig, days):
    """Move the calendar alone, as a test's clock does, so that no session ends."""
    rig.ports.clock.skew_ms += days * DAY_MS
    rig.finish(rig.runtime.catch_up())


def test_offsets_without_a_group_expire_one_by_one_and_the_group_with_the_last(rig, topic):
    rig.commit(topic, {0: 1})
    rig.advance(3 * DAY_MS)
    rig.commit(topic, {1: 2})
    rig.advance(4 * DAY_MS)
    assert rig.offsets() == {("t", 1): 2}
    rig.advance(3 * DAY_MS)
    rig.fail_over()
    assert (rig.offsets(), rig.listed()) == ({}, {})


def test_a_classic_groups_offsets_last_a_whole_retention_after_it_empties(rig, topic):
    unread = rig.add_topic("unread")
    rig.commit(topic, {0: 1})
    rig.commit(unread, {0: 2})
    (member,) = rig.stable(protocols={"range": subscription("t")})
    age(rig, 30)
    assert rig.offsets() == {("t", 0): 1}
    rig.call(leave_request(GROUP, member.member_id))
    rig.fail_over()
    age(rig, 6)
    assert rig.offsets() == {("t", 0): 1}
    age(rig, 1)
    assert (rig.offsets(), rig.listed()) == ({}, {})


def test_the_offsets_of_a_group_that_is_not_understood_do_not_expire(rig, topic):
    rig.commit(topic, {0: 1})
    rig.stable(protocol_type="connect")
    age(rig, 30)
    assert rig.offsets() == {("t", 0): 1}


def test_a_consumer_groups_offsets_stay_while_it_subscribes(rig, topic):
    rig.commit(topic, {0: 1})
    member = Consumer(rig, "a", subscribed_topic_regex="t")
    member.beat()
    age(rig, 30)
    assert rig.offsets() == {("t", 0): 1}
    member.leave()
    age(rig, 0)
    rig.fail_over()
    assert (rig.offsets(), rig.listed()) == ({}, {})


def test_an_old_clients_own_retention_is_honoured(rig, topic):
    rig.commit(topic, {0: 1}, retention_time_ms=DAY_MS)
    rig.commit(topic, {1: 2}, retention_time_ms=2**63 - 1)
    rig.fail_over()
    age(rig, 1)
    assert rig.offsets() == {("t", 1): 2}
    age(rig, 30)
    assert rig.offsets() == {("t", 1): 2}


@pytest.mark.parametrize("refusal", [None, ErrorCode.NOT_ENOUGH_REPLICAS])
def test_a_new_topic_does_not_inherit_the_offsets_of_its_namesake(rig, topic, refusal):
    rig.commit(topic, {0: 1})
    rig.log.refusal = refusal
    rig.delete_topic(topic)
    rig.add_topic("t")
    assert rig.offsets() == {}
    rig.fail_over()
    assert rig.log.log_end_offset == 2, "the offset and its tombstone"


def test_a_commit_too_large_for_the_log_is_named_so(rig, topic):
    rig.log.refusal = ErrorCode.MESSAGE_TOO_LARGE
    assert rig.commit(topic, {0: 1}) == ErrorCode.INVALID_COMMIT_OFFSET_SIZE


@pytest.mark.parametrize(("committed", "offset"), [(True, 5), (False, 1)])
def test_pending_offsets_survive_a_fail_over_and_follow_their_marker(rig, topic, committed, offset):
    rig.commit(topic, {0: 1})
    commit_in_transaction(rig, topic, {0: 5})
    rig.fail_over()
    assert rig.offsets() == {("t", 0): 1}
    end_transaction(rig, committed)
    assert rig.offsets() == {("t", 0): offset}
    rig.fail_over()
    assert rig.offsets() == {("t", 0): offset}


def test_an_offset_with_a_pending_successor_does_not_expire(rig, topic):
    rig.commit(topic, {0: 1})
    commit_in_transaction(rig, topic, {0: 5})
    age(rig, 30)
    assert rig.offsets() == {("t", 0): 1}


def test_a_deleted_offset_is_not_brought_back_by_a_marker(rig, topic):
    commit_in_transaction(rig, topic, {0: 5, 1: 6})
    rig.call(delete_offsets_request(GROUP, topic, [0]))
    end_transaction(rig, True)
    assert rig.offsets() == {("t", 1): 6}


@pytest.mark.parametrize("second_verdict", [ErrorCode.NONE, ErrorCode.INVALID_TXN_STATE])
def test_a_commit_is_verified_again_if_a_marker_came_meanwhile(rig, topic, second_verdict):
    answered = asyncio.Event()

    async def verify(*_, add):
        if answered.is_set() and second_verdict:
            raise KafkaError(second_verdict)
        await answered.wait()

    commit = commit_in_transaction(rig, topic, {0: 5}, verify)
    end_transaction(rig, False)
    answered.set()
    rig.run_ready()
    assert commit.result().topics[0].partitions[0].error_code == second_verdict
    end_transaction(rig, True)
    assert rig.offsets() == ({} if second_verdict else {("t", 0): 5})


def test_a_marker_for_another_nodes_partition_is_refused(rig):
    with pytest.raises(KafkaError, match="NOT_COORDINATOR"):
        end_transaction(rig, True, index=1)


def test_a_replacement_leaves_only_the_offsets_of_its_target(rig, topic):
    rig.commit(topic, {0: 1})
    target = copy.deepcopy(rig.runtime.loaded_shards()[0].state)
    rig.commit(topic, {0: 2, 1: 3})
    commit_in_transaction(rig, topic, {0: 5})
    rig.replace(target).result()
    end_transaction(rig, True)
    assert rig.offsets() == {("t", 0): 1}
    rig.fail_over()
    assert rig.offsets() == {("t", 0): 1}
