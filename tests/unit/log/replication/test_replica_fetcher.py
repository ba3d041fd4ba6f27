"""Followers that really fetch, from a leader that really serves them."""

import sys

from tests.support.processes import run
from tests.support.rigs.log import batch, state, until, with_replicas


@with_replicas
async def test_followers_pull_a_byte_identical_log(one, two, three):
    leader = one.lead(state())
    two.follow(one)
    three.follow(one)
    for number in range(20):
        await leader.committed(one.append(b"%d" % number, b"x"), 30_000)
    assert one.content() == two.content() == three.content()
    assert len(one.values()) == 40
    await until(lambda: two.log.high_watermark == three.log.high_watermark == 40)


def test_a_bare_log_replicates_without_groups_transactions_or_handlers(pytestconfig):
    program = f"""
import runpy, sys
runpy.run_path({__file__!r})["test_followers_pull_a_byte_identical_log"]()
print(*sorted({{name.split(".")[1] for name in sys.modules if name.startswith("tinybroker.")}}))
"""
    packages = set(run([sys.executable, "-c", program], cwd=pytestconfig.rootpath).stdout.split())
    assert packages == {"errors", "real_time", "config", "ports", "rpc", "metadata", "log"}


@with_replicas
async def test_a_new_leader_keeps_what_it_did_not_know_to_be_committed(one, two, three):
    one.lead(state(isr=(1, 2)))
    two.log.append_replicated(one.log.read(one.append(b"acknowledged") - 1, 1000))
    one.fetch(1, by=2)
    assert (one.log.high_watermark, two.log.high_watermark) == (1, 0)

    two.lead(state(leader=2, isr=(2, 3), epoch=1))
    three.follow(two)
    await until(lambda: two.log.high_watermark == 1)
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
    await until(lambda: two.log.high_watermark == 2)
    assert one.values() == [b"shared", b"new"]
    assert one.content() == two.content()
    assert one.log.producer_state.get(7) is None


async def diverge_below_the_leaders_start(one, two, lost):
    one.lead(state(isr=(1, 2)))
    for sequence in range(lost):
        one.append(b"lost", producer_id=7, producer_epoch=0, base_sequence=sequence)
    two.lead(state(leader=2, isr=(2,), min_isr=1, epoch=1))
    two.append(b"deleted", b"deleted")
    two.append(b"kept")
    two.log.on_expired(2)
    await two.log.changes.emptied()
    one.follow(two)
    await until(lambda: one.log.high_watermark == 3 and one.log.log_start_offset == 2)
    assert one.values() == [b"kept"]
    assert one.log.producer_state.get(7) is None


@with_replicas
async def test_a_follower_that_diverges_across_the_leaders_start_begins_anew(one, two, _):
    await diverge_below_the_leaders_start(one, two, lost=4)


@with_replicas
async def test_a_follower_that_diverges_up_to_the_leaders_start_begins_anew(one, two, _):
    await diverge_below_the_leaders_start(one, two, lost=2)


async def follow_a_leader_that_lacks_a_committed_record(one, two, kept, clean_since_epoch):
    leader = one.lead(state(isr=(1, 2), min_isr=1))
    two.follow(one)
    for _ in range(kept):
        await leader.committed(one.append(b"shared"), 30_000)
    two.stand_down()
    one.lead(state(isr=(1,), min_isr=1, epoch=1))
    one.append(b"committed")
    elected = state(leader=2, isr=(2,), min_isr=1, epoch=2)
    two.lead(elected._replace(clean_since_epoch=clean_since_epoch))
    two.append(b"new")
    one.follow(two)


@with_replicas
async def test_a_follower_keeps_committed_records_that_a_cleanly_elected_leader_lacks(one, two, _):
    await follow_a_leader_that_lacks_a_committed_record(one, two, 1, clean_since_epoch=1)
    await until(lambda: one.follower.failing)
    assert one.values() == [b"shared", b"committed"]


@with_replicas
async def test_a_follower_keeps_its_log_if_a_cleanly_elected_leader_has_none_of_it(one, two, _):
    await follow_a_leader_that_lacks_a_committed_record(one, two, 0, clean_since_epoch=0)
    await until(lambda: one.follower.failing)
    assert one.values() == [b"committed"]


@with_replicas
async def test_a_follower_cuts_committed_records_after_an_unclean_election(one, two, _):
    await follow_a_leader_that_lacks_a_committed_record(one, two, 1, clean_since_epoch=2)
    await until(lambda: not one.log.cuts_pending and one.log.last_batch_epoch == 2)
    assert one.values() == [b"shared", b"new"]


@with_replicas
async def test_a_follower_backs_out_of_epochs_that_the_leader_never_saw(one, two, _):
    for epoch, replica in enumerate([one, two, one, two, one, two]):
        replica.lead(state(leader=replica.context.node_id, isr=(1, 2), epoch=epoch))
        replica.append(b"epoch %d" % epoch)
    one.follow(two)
    await until(lambda: two.log.high_watermark == 3)
    assert one.values() == [b"epoch 1", b"epoch 3", b"epoch 5"]


@with_replicas
async def test_a_follower_behind_the_log_start_begins_there(one, two, _):
    one.lead(state(isr=(1,), min_isr=1))
    one.append(b"a", b"b")
    one.append(b"c", b"d")
    await one.log.advance_start(3)
    two.follow(one)
    await until(lambda: two.log.log_end_offset == 4)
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
    await until(lambda: two._fetcher.followers[two.log.topic_id, 0].failing)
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
    await one.log.advance_start(1)

    two.lead(state(leader=2, isr=(2,), epoch=2, min_isr=1))  # an unclean election
    one.follow(two)
    await until(lambda: one.log.log_end_offset == 3)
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
    await until(lambda: flushed)
    assert flushed == [1, 1]


@with_replicas
async def test_a_follower_joins_only_once_it_has_the_leaders_start(one, *_):
    leader = one.lead(state(isr=(1,), min_isr=1))
    one.append(b"a", b"b")
    one.log.on_expired(1)
    one.fetch(2, by=2, log_start_offset=0)
    await one.log.changes.emptied()
    assert (leader.log_start_offset, leader.isr.proposal) == (1, None)
    one.fetch(2, by=2, log_start_offset=1)
    assert leader.isr.proposal == (1, 2)


@with_replicas
async def test_a_new_leader_knows_its_start_once_the_in_sync_replicas_have_it(one, two, three):
    leader = one.lead(state())
    two.follow(one)
    three.follow(one)
    await leader.committed(one.append(b"a", b"b"), 30_000)
    three.stand_down()
    one.log.on_expired(1)
    await until(lambda: two.log.log_start_offset == 1)
    assert one.fetch(0).log_start_offset == 0

    leader = two.lead(state(leader=2, isr=(2, 3), epoch=1))
    assert not leader.knows_start_offset()
    three.follow(two)
    await until(leader.knows_start_offset)
    assert three.log.log_start_offset == 1


@with_replicas(settings={"replica.fetch.backoff.ms": 5})
async def test_the_start_moves_when_every_disk_is_full(one, two, _):
    leader = one.lead(state(isr=(1, 2)))
    two.follow(one)
    await leader.committed(one.append(b"a"), 30_000)
    one.append(b"finds no room")
    one.disk.full = two.disk.full = True
    one.log.on_expired(1)
    await until(lambda: two.log.log_start_offset == 1)
    assert two.log.size == 0


@with_replicas(topic_settings={"cleanup.policy": "compact", "delete.retention.ms": 0})
async def test_a_copy_begins_anew_under_a_leader_that_has_removed_a_tombstone(one, two, three):
    leader = one.lead(state(isr=(1, 2)))
    two.follow(one)
    for key, value in [(b"key", b"deleted"), (b"key", None), (b"kept", b"1")]:
        await leader.committed(leader.write(batch(value, key=key)), 30_000)
    one.fetch(3, by=3)
    await until(lambda: two.log.copied_offset == 3)
    await two.rig.store.compact("orders")
    two.kill_and_restart()
    assert two.values() == [b"1"]
    three.log.append_replicated(one.log.read(0, 1))  # it has lost its disk, and got this far again

    two.lead(state(leader=2, isr=(1, 2), epoch=1))
    three.follow(two)
    await until(lambda: three.log.log_end_offset == 3)
    three.kill_and_restart()
    assert (three.values(), three.log.purged_offset) == ([b"1"], 2)
