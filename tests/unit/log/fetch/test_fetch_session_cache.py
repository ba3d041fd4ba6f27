import asyncio

import pytest

from tests.support.rigs.log import fetch_request, state, with_replicas
from tinybroker_protocol.errors import ErrorCode, KafkaError

ALONE = state(isr=(1,), min_isr=1)


@with_replicas
async def test_an_incremental_fetch_names_only_what_changed(one, *_):
    one.lead(ALONE)
    first = one.serve(fetch_request(0, session_epoch=0))
    assert len(first.responses) == 1
    assert (
        one.serve(fetch_request(None, session_id=first.session_id, session_epoch=1)).responses == []
    )
    one.append(b"a")
    (topic,) = one.serve(
        fetch_request(None, session_id=first.session_id, session_epoch=2)
    ).responses
    assert topic.partitions[0].records == one.content()


@with_replicas
async def test_a_follower_in_a_new_epoch_is_told_the_high_watermark_again(one, *_):
    def fetch(leader_epoch, **session):
        position = {"current_leader_epoch": leader_epoch}
        return one.serve(fetch_request(1, by=2, position=position, **session))

    one.lead(ALONE)
    one.append(b"a")
    session_id = fetch(0, session_epoch=0).session_id
    one.lead(ALONE._replace(leader_epoch=1))
    (topic,) = fetch(1, session_id=session_id, session_epoch=1).responses
    assert topic.partitions[0].high_watermark == 1


@with_replicas
async def test_a_follower_that_has_truncated_is_told_the_high_watermark(one, *_):
    def fetch(offset, **session):
        position = {"current_leader_epoch": 0, "last_fetched_epoch": 0}
        return one.serve(fetch_request(offset, by=2, position=position, **session))

    one.lead(ALONE)
    one.append(b"a")
    diverging = fetch(2, session_epoch=0)
    assert diverging.responses[0].partitions[0].diverging_epoch.end_offset == 1
    (topic,) = fetch(1, session_id=diverging.session_id, session_epoch=1).responses
    assert topic.partitions[0].high_watermark == 1


@with_replicas
async def test_a_follower_gets_no_session_until_the_leader_has_heard_of_its_node(one, *_):
    one.lead(ALONE)
    unknown_node = 0
    assert one.serve(fetch_request(0, by=unknown_node, session_epoch=0)).session_id == 0


@with_replicas
async def test_a_request_out_of_step_with_its_session_is_refused(one, *_):
    one.lead(ALONE)
    session_id = one.serve(fetch_request(0, session_epoch=0)).session_id
    with pytest.raises(KafkaError) as refusal:
        one.serve(fetch_request(None, session_id=session_id, session_epoch=2))
    assert refusal.value.code == ErrorCode.INVALID_FETCH_SESSION_EPOCH


@with_replicas(settings={"max.incremental.fetch.session.cache.slots": 1})
async def test_a_full_cache_serves_consumers_without_a_session_and_followers_with_one(one, *_):
    leader = one.lead(ALONE)
    ids = [one.serve(fetch_request(0, by=by, session_epoch=0)).session_id for by in (-1, -1, 2)]
    assert [bool(each) for each in ids] == [True, False, True]
    assert len(leader.commit_watchers) == 2


@with_replicas
async def test_a_long_poll_waits_for_its_minimum_of_bytes(one, *_):
    one.lead(ALONE)
    poll = one.serve(fetch_request(0, max_wait_ms=60_000, min_bytes=500))
    one.append(b"small")
    await asyncio.sleep(0)
    assert not poll.response.done()
    one.append(b"large" * 100)
    assert (await poll.response).responses[0].partitions[0].records == one.content()


@with_replicas
async def test_a_long_poll_ends_when_its_leader_resigns(one, *_):
    one.lead(ALONE)
    poll = one.serve(fetch_request(0, max_wait_ms=60_000))
    one.stand_down()
    (partition,) = (await poll.response).responses[0].partitions
    assert partition.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER


@with_replicas
async def test_a_follower_that_knew_of_the_election_first_is_counted_without_asking_again(one, *_):
    position = {"current_leader_epoch": 0}
    poll = one.serve(fetch_request(0, by=2, position=position, session_epoch=0, max_wait_ms=60_000))
    leader = one.lead(state(isr=(1, 2)))
    one.append(b"a")
    assert (await poll.response).responses[0].partitions[0].records == one.content()
    assert leader.isr.followers[2].end_offset == 0
