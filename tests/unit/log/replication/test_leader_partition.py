"""A leader, with the test playing its followers."""

import pytest

from tests.support.rigs.log import state, with_replicas
from tinybroker_protocol.errors import ErrorCode, KafkaError

PRODUCER = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0}


@with_replicas
async def test_acks_all_succeeds_only_when_the_whole_isr_has_the_batch(one, *_):
    leader = one.lead(state())
    written = leader.committed(one.append(b"a"), 30_000)
    one.fetch(1, by=2)
    assert not written.done()
    assert one.fetch(0).records == b""
    one.fetch(1, by=3)
    assert written.result() is None
    assert one.fetch(0).records == one.content()


@with_replicas
async def test_acks_all_is_refused_before_the_append_below_the_minimum(one, *_):
    one.lead(state(isr=(1,)))
    with pytest.raises(KafkaError, match=r"min\.insync\.replicas is 2") as refusal:
        one.append(b"a")
    assert refusal.value.code == ErrorCode.NOT_ENOUGH_REPLICAS
    assert one.log.log_end_offset == 0
    assert one.append(b"a", acks_all=False) == 1
    assert one.log.high_watermark == 0


@with_replicas
async def test_a_waiting_write_fails_when_the_isr_falls_below_the_minimum(one, *_):
    leader = one.lead(state())
    written = leader.committed(one.append(b"a"), 30_000)
    leader.update(state(isr=(1,), partition_epoch=1))
    assert written.exception().code == ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND


@with_replicas
async def test_a_waiting_write_belongs_to_its_epoch(one, *_):
    written = one.lead(state()).committed(one.append(b"a"), 30_000)
    one.lead(state(isr=(1,), epoch=2, min_isr=1))
    assert one.log.high_watermark == 1
    assert written.exception().code == ErrorCode.NOT_LEADER_OR_FOLLOWER


@with_replicas
async def test_a_waiting_write_times_out_alone(one, *_):
    leader = one.lead(state(isr=(1, 2)))
    patient = leader.committed(one.append(b"a"), 30_000)
    with pytest.raises(KafkaError) as failure:
        await leader.committed(one.append(b"b"), 1)
    assert failure.value.code == ErrorCode.REQUEST_TIMED_OUT
    one.fetch(2, by=2)
    assert patient.result() is None


@with_replicas
async def test_a_retry_gets_its_first_offset_and_still_waits(one, *_):
    leader = one.lead(state(isr=(1, 2)))
    assert one.append(b"a", **PRODUCER) == one.append(b"a", **PRODUCER) == 1
    retried = leader.committed(1, 30_000)
    assert not retried.done()
    one.fetch(1, by=2)
    assert retried.done()
    assert one.values() == [b"a"]


@with_replicas
async def test_a_diverging_fetch_or_one_from_another_epoch_is_no_progress(one, *_):
    one.lead(state(isr=(1, 2)))
    one.append(b"a")
    one.lead(state(isr=(1, 2), epoch=2))
    one.append(b"b")
    diverging = one.fetch(2, by=2, last_fetched_epoch=1).diverging_epoch
    assert (diverging.epoch, diverging.end_offset) == (0, 1)
    assert one.fetch(2, by=2, current_leader_epoch=0).error_code == ErrorCode.FENCED_LEADER_EPOCH
    one.fetch(2, by=2, current_leader_epoch=-1)
    assert one.log.high_watermark == 0
    one.fetch(2, by=2, last_fetched_epoch=2)
    assert one.log.high_watermark == 2


@with_replicas
async def test_the_latest_offset_is_unknown_until_the_epochs_start_is_committed(one, *_):
    one.lead(state(isr=(1, 2)))
    one.append(b"a")
    leader = one.lead(state(isr=(1, 2), epoch=1))
    assert not leader.knows_latest_offset()
    one.fetch(1, by=2, last_fetched_epoch=0)
    assert leader.knows_latest_offset()


@with_replicas
async def test_a_follower_that_catches_up_is_proposed_once(one, *_):
    leader = one.lead(state(isr=(1,), min_isr=1))
    one.append(b"a")
    one.fetch(0, by=2)
    assert one.proposed == []
    one.fetch(1, by=2)
    one.fetch(1, by=3)
    assert (one.proposed, leader.isr.proposal) == ([leader], (1, 2))
    leader.update(state(isr=(1, 2), partition_epoch=1, min_isr=1))
    assert leader.isr.proposal == (1, 2, 3)
