"""Followers that really fetch, from a leader that really serves them."""

import sys

from tests.support.bare_log import state, with_replicas
from tests.support.processes import run
from tests.support.waiting import eventually


@with_replicas
async def test_followers_pull_a_byte_identical_log(one, two, three):
    leader = one.lead(state())
    two.follow(one)
    three.follow(one)
    for number in range(20):
        await leader.committed(one.append(b"%d" % number, b"x"), 30_000)
    assert one.content() == two.content() == three.content()
    assert len(one.values()) == 40
    await eventually(lambda: two.log.high_watermark == three.log.high_watermark == 40)


def test_a_bare_log_replicates_without_groups_transactions_or_handlers(pytestconfig):
    program = f"""
import runpy, sys
runpy.run_path({__file__!r})["test_followers_pull_a_byte_identical_log"]()
print(*sorted({{name.split(".")[1] for name in sys.modules if name.startswith("tinybroker.")}}))
"""
    packages = set(run([sys.executable, "-c", program], cwd=pytestconfig.rootpath).stdout.split())
    assert "replication" in packages
    assert not packages & {"groups", "transactions", "handlers", "controller", "network"}


@with_replicas
async def test_a_new_leader_keeps_what_it_did_not_know_to_be_committed(one, two, three):
    one.lead(state(isr=(1, 2)))
    two.log.append_replicated(one.log.read(one.append(b"acknowledged") - 1, 1000))
    one.fetch(1, by=2)
    assert (one.log.high_watermark, two.log.high_watermark) == (1, 0)

    two.lead(state(leader=2, isr=(2, 3), epoch=1))
    three.follow(two)
    await eventually(lambda: two.log.high_watermark == 1)
    assert two.values() == three.values() == [b"acknowledged"]


@with_replicas
async def test_a_follower_truncates_only_where_the_epochs_diverge(one, two, _):
    leader = one.lead(state(isr=(1, 2)))
    two.follow(one)
    await leader.committed(one.append(b"shared"), 30_000)
    two.stand_down()
    one.append(b"lost", producer_id=7, producer_epoch=0, base_sequence=0)
    one.append(b"lost too")

    two.lead(state(leader=2, isr=(1, 2), epoch=1))
    two.append(b"new")
    one.follow(two)
    await eventually(lambda: two.log.high_watermark == 2)
    assert one.values() == [b"shared", b"new"]
    assert one.content() == two.content()
    assert one.log.producers.get(7) is None


@with_replicas
async def test_a_follower_backs_out_of_epochs_that_the_leader_never_saw(one, two, _):
    for epoch, replica in enumerate([one, two, one, two, one, two]):
        replica.lead(state(leader=replica.context.node_id, isr=(1, 2), epoch=epoch))
        replica.append(b"epoch %d" % epoch)
    one.follow(two)
    await eventually(lambda: two.log.high_watermark == 3)
    assert one.values() == [b"epoch 1", b"epoch 3", b"epoch 5"]


@with_replicas
async def test_a_follower_behind_the_log_start_begins_there(one, two, _):
    one.lead(state(isr=(1,), min_isr=1))
    one.append(b"a", b"b")
    one.append(b"c", b"d")
    one.log.advance_start(3)
    two.follow(one)
    await eventually(lambda: two.log.log_end_offset == 4)
    assert two.log.log_start_offset == 3
    assert two.content() == one.content()


@with_replicas
async def test_deleting_records_waits_for_every_live_replica(one, two, three):
    leader = one.lead(state())
    two.follow(one)
    three.follow(one)
    await leader.committed(one.append(b"a", b"b", b"c"), 30_000)
    assert await leader.delete_before(2, 30_000) == 2
    assert two.log.log_start_offset == three.log.log_start_offset == 2


@with_replicas(settings={"replica.fetch.backoff.ms": 5})
async def test_a_follower_with_a_full_disk_catches_up_once_there_is_room(one, two, _):
    leader = one.lead(state(isr=(1, 2)))
    two.disk.full = True
    two.follow(one)
    written = leader.committed(one.append(b"a"), 30_000)
    await eventually(lambda: two._fetcher.followers[two.log.topic_id, 0].failing)
    assert not written.done()
    two.disk.full = False
    await written
    assert two.values() == [b"a"]


@with_replicas(topic_settings={"flush.messages": "1"})
async def test_a_topic_that_flushes_each_record_acknowledges_after_the_flushes(one, two, _):
    leader = one.lead(state(isr=(1, 2)))
    two.follow(one)
    await leader.committed(one.append(b"a"), 30_000)
    assert one.log.flushed_offset == two.log.flushed_offset == 1


@with_replicas
async def test_a_follower_that_diverges_below_its_own_start_begins_anew(one, two, _):
    two.lead(state(leader=2, isr=(2,), min_isr=1))
    two.append(b"a", b"b", b"c")
    one.lead(state(isr=(1,), epoch=1, min_isr=1))
    one.append(b"deleted")
    one.append(b"lost")
    one.log.advance_start(1)

    two.lead(state(leader=2, isr=(2,), epoch=2, min_isr=1))  # an unclean election
    one.follow(two)
    await eventually(lambda: one.log.log_end_offset == 3)
    assert one.content() == two.content()


@with_replicas(topic_settings={"flush.messages": "1"})
async def test_records_that_a_kill_left_unflushed_count_only_after_their_flush(one, two, _):
    one.lead(state(isr=(1, 2)))
    one.append(b"a")
    two.log.append_replicated(one.content())
    one.kill_and_restart()
    two.kill_and_restart()
    assert (one.log.flushed_offset, two.log.flushed_offset, two.log.log_end_offset) == (0, 0, 1)

    flushed = []
    leader = one.lead(state(isr=(1, 2), epoch=1))
    leader.when_committed(
        1, 30_000, lambda _: flushed.extend(r.log.flushed_offset for r in (one, two))
    )
    two.follow(one)
    await eventually(lambda: flushed)
    assert flushed == [1, 1]
