import pytest

from tests.support.rigs.controller import DIRECTORY, member
from tinybroker.controller.raft import metadata_log
from tinybroker.controller.raft.events import (
    AppendAsFollower,
    AppendAsLeader,
    Proposal,
    Ready,
)
from tinybroker.controller.raft.log_state import Snapshot
from tinybroker.errors import StartupError
from tinybroker_protocol.errors import KafkaError


def test_a_commit_step_by_step(rig):
    a, b, _ = rig.led_voters(3)

    ready = a.decide(Proposal([b"x"]))
    assert ready == Ready(write=AppendAsLeader(1, [b"x"]))
    assert a.state.end_offset == 1
    a.persist(ready)
    a.flush()
    assert (a.state.flushed_offset, a.state.commit_offset) == (2, 1)

    reply = b.send_fetch(a)
    ready = b.decide(reply)
    assert ready == Ready(write=AppendAsFollower(reply.response.data))
    b.persist(ready)
    assert not b.raft.may_fetch()
    b.flush()

    reply = b.send_fetch(a)  # which says that b has the record on disk
    assert (a.state.commit_offset, b.state.commit_offset) == (2, 1)
    assert b.decide(reply) == Ready()
    assert b.state.commit_offset == 2


def test_a_follower_commits_no_batch_before_it_is_written(rig):
    a, b, c = rig.led_voters(3)
    a.write(b"x")
    rig.replicate(a, b)
    ready = c.decide(c.send_fetch(a))
    assert c.state.commit_offset == 1
    c.persist(ready)
    assert c.committed() == [b"x"]


def test_a_record_is_committed_once_a_majority_has_flushed_it(rig):
    a, b, _ = rig.led_voters(3)
    a.write(b"x")
    b.fetch(a)
    assert a.committed() == []
    assert not b.raft.may_fetch()
    b.fetch(a)
    assert a.committed() == b.committed() == [b"x"]


def test_the_leaders_own_copy_counts_only_when_flushed(rig):
    a, b, _ = rig.led_voters(3)
    a.step(Proposal([b"x"]))
    b.fetch(a)
    b.fetch(a)
    assert a.committed() == []
    a.flush()
    assert a.committed() == [b"x"]


def test_a_held_fetch_is_answered_as_soon_as_the_commit_offset_moves(rig):
    a, b, c, d, _ = rig.led_voters(5)
    a.write(b"x")
    b.fetch(a)
    held, _ = b.send_fetch(a)
    assert not a.raft.can_answer(held)
    rig.replicate(a, c, d)
    assert a.raft.can_answer(held)


def test_an_old_epochs_record_on_a_majority_is_not_committed_and_can_be_lost(rig):
    a, b, c = rig.led_voters(3)
    a.write(b"old")
    _, late_answer = b.send_fetch(a)
    assert c.campaign(b)
    c.write(b"new")
    assert a.campaign(b)
    a.flush()
    # As if a fetch had ended before a's newest record.
    b.persist(Ready(write=AppendAsFollower(late_answer.data)))
    b.send_fetch(a)
    assert a.values() == b.values() == [b"old"]
    assert a.committed() == []
    assert c.campaign(b)
    rig.replicate(c, a, b)
    assert a.committed() == b.committed() == c.committed() == [b"new"]


def test_a_follower_drops_exactly_what_diverges(rig):
    a, b, c = rig.led_voters(3)
    a.write(b"kept")
    rig.replicate(a, b, c)
    a.write(b"lost", b"lost too")
    assert b.campaign(c)
    b.write(b"later")
    assert a.fetch(b).diverging_end_offset == 2
    assert a.values() == [b"kept"]
    rig.replicate(b, a)
    assert a.committed() == [b"kept", b"later"]


def test_a_diverging_fetch_is_no_progress(rig):
    a, b, c = rig.led_voters(3)
    a.write(b"1", b"2", b"3")
    assert b.campaign(c)
    b.write(b"x")
    a.send_fetch(b)
    assert b.committed() == []


def test_a_repeated_answer_is_not_appended_twice(rig):
    a, b, _ = rig.led_voters(3)
    a.write(b"x")
    reply = b.send_fetch(a)
    for _ in range(2):
        b.step(reply)
    assert b.values() == [b"x"]


def test_an_answer_from_a_deposed_leader_is_ignored(rig):
    a, b, c = rig.led_voters(3)
    a.write(b"x")
    reply = b.send_fetch(a)
    assert c.campaign(b)
    b.step(reply)
    assert b.values() == []


def test_a_full_disk_delays_a_follower_and_loses_nothing(rig):
    a, b, _ = rig.led_voters(3)
    a.write(b"x" * 100)
    b.disk.full = True
    with pytest.raises(KafkaError):
        b.fetch(a)
    b.disk.full = False
    rig.replicate(a, b)
    assert b.committed() == [b"x" * 100]


def shorten(rig, leader, *followers):
    """Commit and snapshot twice, which drops the first part of the leader's log."""
    for value in (b"1" * 100, b"2" * 100):
        leader.write(value)
        rig.replicate(leader, *followers)
        leader.take_snapshot()
    return [b"1" * 100, b"2" * 100]


def test_a_new_node_fetches_the_snapshot_in_chunks_and_then_the_log(rig, monkeypatch):
    monkeypatch.setattr(metadata_log, "SNAPSHOT_CHUNK_BYTES", 64)
    a, b, _ = rig.led_voters(3)
    values = shorten(rig, a, b)
    a.write(b"3")
    new = rig.empty(member(4))
    assert [new.fetch(a).snapshot_position for _ in range(3)] == [0, 64, 128]
    rig.replicate(a, b, new)
    assert new.log.unapplied_snapshot.values == values
    assert new.state.member_set == a.state.member_set
    new.restart(power_loss=True)
    assert new.values() == [*values, b"3"]


def test_a_download_starts_over_when_the_leader_has_a_newer_snapshot(rig, monkeypatch):
    monkeypatch.setattr(metadata_log, "SNAPSHOT_CHUNK_BYTES", 64)
    a, b, c = rig.led_voters(3)
    values = shorten(rig, a, b)
    c.fetch(a)
    values += shorten(rig, a, b)
    assert c.fetch(a).snapshot_position == 0
    rig.replicate(a, c)
    assert c.committed() == values


def test_a_follower_that_is_a_little_behind_needs_no_snapshot(rig):
    a, b, c = rig.led_voters(3)
    shorten(rig, a, b, c)
    a.write(b"3")
    rig.replicate(a, b)
    a.take_snapshot()
    assert c.fetch(a).snapshot_offset == -1
    assert c.values()[-1] == b"3"


def test_snapshots_bound_the_files_on_disk(rig):
    (a,) = rig.led_voters(1)
    shorten(rig, a)
    shorten(rig, a)
    files = len(a.disk.list_dir(DIRECTORY))
    for _ in range(10):
        shorten(rig, a)
    assert len(a.disk.list_dir(DIRECTORY)) == files


def test_a_crash_between_storing_a_snapshot_and_dropping_the_old_log_is_mended(rig):
    a, b, c = rig.led_voters(3)
    a.write(*[b"lost"] * 10)
    assert b.campaign(c)
    values = shorten(rig, b, c)
    a.log.snapshots.write(b.log.snapshots.newest())
    a.restart()
    assert a.values() == values


def test_a_damaged_snapshot_is_reported_by_name(rig):
    (a,) = rig.led_voters(1)
    a.log.snapshots.write(Snapshot(1, 1, a.state.member_set, [b"value"]))
    name = max(name for name in a.disk.list_dir(DIRECTORY) if name.startswith("snapshot-"))
    a.disk.open(f"{DIRECTORY}/{name}").write(10, [b"\xff"])
    with pytest.raises(StartupError, match=f"{name}' is damaged"):
        a.restart()


def test_a_missing_snapshot_is_not_taken_for_an_empty_state(rig):
    (a,) = rig.led_voters(1)
    shorten(rig, a)
    a.log.snapshots.delete_before(1000)
    with pytest.raises(StartupError, match="snapshot of what came before is missing"):
        a.restart()
