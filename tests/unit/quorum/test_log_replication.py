import pytest

from tests.support.raft import DIRECTORY, member
from tinybroker.errors import StartupError
from tinybroker.quorum import leadership
from tinybroker.quorum.snapshots import Snapshot
from tinybroker_protocol.errors import KafkaError


def test_a_record_is_committed_once_a_majority_has_flushed_it(group):
    a, b, _ = group.led_voters(3)
    a.write(b"x")
    b.fetch(a)
    assert a.committed() == []
    assert not b.raft.may_fetch()
    b.fetch(a)
    assert a.committed() == b.committed() == [b"x"]


def test_the_leaders_own_copy_counts_only_when_flushed(group):
    a, b, _ = group.led_voters(3)
    a.journal.append([b"x"])
    b.fetch(a)
    b.fetch(a)
    assert a.committed() == []
    a.flush()
    assert a.committed() == [b"x"]


def test_a_held_fetch_is_answered_as_soon_as_the_commit_offset_moves(group):
    a, b, c, d, _ = group.led_voters(5)
    a.write(b"x")
    b.fetch(a)
    held, _ = b.send_fetch(a)
    assert not a.raft.can_answer(held)
    group.replicate(a, c, d)
    assert a.raft.can_answer(held)


def test_an_old_epochs_record_on_a_majority_is_not_committed_and_can_be_lost(group):
    a, b, c = group.led_voters(3)
    a.write(b"old")
    _, late_answer = b.send_fetch(a)
    assert c.campaign(b)
    c.write(b"new")
    assert a.campaign(b)
    a.flush()
    b.journal.append_fetched(late_answer.data)  # as if a fetch had ended before a's newest record
    b.send_fetch(a)
    assert a.values() == b.values() == [b"old"]
    assert a.committed() == []
    assert c.campaign(b)
    group.replicate(c, a, b)
    assert a.committed() == b.committed() == c.committed() == [b"new"]


def test_a_follower_drops_exactly_what_diverges(group):
    a, b, c = group.led_voters(3)
    a.write(b"kept")
    group.replicate(a, b, c)
    a.write(b"lost", b"lost too")
    assert b.campaign(c)
    b.write(b"later")
    assert a.fetch(b).diverging_end_offset == 2
    assert a.values() == [b"kept"]
    group.replicate(b, a)
    assert a.committed() == [b"kept", b"later"]


def test_a_diverging_fetch_is_no_progress(group):
    a, b, c = group.led_voters(3)
    a.write(b"1", b"2", b"3")
    assert b.campaign(c)
    b.write(b"x")
    a.send_fetch(b)
    assert b.committed() == []


def test_a_repeated_answer_is_not_appended_twice(group):
    a, b, _ = group.led_voters(3)
    a.write(b"x")
    request, response = b.send_fetch(a)
    for _ in range(2):
        b.raft.take_fetched(group.now, request, response)
    assert b.values() == [b"x"]


def test_an_answer_from_a_deposed_leader_is_ignored(group):
    a, b, c = group.led_voters(3)
    a.write(b"x")
    request, response = b.send_fetch(a)
    assert c.campaign(b)
    b.raft.take_fetched(group.now, request, response)
    assert b.values() == []


def test_a_full_disk_delays_a_follower_and_loses_nothing(group):
    a, b, _ = group.led_voters(3)
    a.write(b"x" * 100)
    b.disk.full = True
    with pytest.raises(KafkaError):
        b.fetch(a)
    b.disk.full = False
    group.replicate(a, b)
    assert b.committed() == [b"x" * 100]


def shorten(group, leader, *followers):
    """Commit and snapshot twice, which drops the first part of the leader's log."""
    for value in (b"1" * 100, b"2" * 100):
        leader.write(value)
        group.replicate(leader, *followers)
        leader.take_snapshot()
    return [b"1" * 100, b"2" * 100]


def test_a_new_node_fetches_the_snapshot_in_chunks_and_then_the_log(group, monkeypatch):
    monkeypatch.setattr(leadership, "SNAPSHOT_CHUNK_BYTES", 64)
    a, b, _ = group.led_voters(3)
    values = shorten(group, a, b)
    a.write(b"3")
    new = group.empty(member(4))
    assert [new.fetch(a).snapshot_position for _ in range(3)] == [0, 64, 128]
    group.replicate(a, b, new)
    assert new.journal.unapplied_snapshot.values == values
    assert new.journal.roster == a.journal.roster
    new.restart(power_loss=True)
    assert new.values() == [*values, b"3"]


def test_a_download_starts_over_when_the_leader_has_a_newer_snapshot(group, monkeypatch):
    monkeypatch.setattr(leadership, "SNAPSHOT_CHUNK_BYTES", 64)
    a, b, c = group.led_voters(3)
    values = shorten(group, a, b)
    c.fetch(a)
    values += shorten(group, a, b)
    assert c.fetch(a).snapshot_position == 0
    group.replicate(a, c)
    assert c.committed() == values


def test_a_follower_that_is_a_little_behind_needs_no_snapshot(group):
    a, b, c = group.led_voters(3)
    shorten(group, a, b, c)
    a.write(b"3")
    group.replicate(a, b)
    a.take_snapshot()
    assert c.fetch(a).snapshot_offset == -1
    assert c.values()[-1] == b"3"


def test_snapshots_bound_the_files_on_disk(group):
    (a,) = group.led_voters(1)
    shorten(group, a)
    shorten(group, a)
    files = len(a.disk.list_dir(DIRECTORY))
    for _ in range(10):
        shorten(group, a)
    assert len(a.disk.list_dir(DIRECTORY)) == files


def test_a_crash_between_storing_a_snapshot_and_dropping_the_old_log_is_mended(group):
    a, b, c = group.led_voters(3)
    a.write(*[b"lost"] * 10)
    assert b.campaign(c)
    values = shorten(group, b, c)
    a.journal.snapshots.write(b.journal.snapshots.newest())
    a.restart()
    assert a.values() == values


def test_a_damaged_snapshot_is_reported_by_name(group):
    (a,) = group.led_voters(1)
    a.journal.snapshots.write(Snapshot(1, 1, a.journal.roster, [b"value"]))
    name = max(name for name in a.disk.list_dir(DIRECTORY) if name.startswith("snapshot-"))
    a.disk.open(f"{DIRECTORY}/{name}").write(10, [b"\xff"])
    with pytest.raises(StartupError, match=f"{name}' is damaged"):
        a.restart()


def test_a_missing_snapshot_is_not_taken_for_an_empty_state(group):
    (a,) = group.led_voters(1)
    shorten(group, a)
    a.journal.snapshots.delete_before(1000)
    with pytest.raises(StartupError, match="snapshot of what came before is missing"):
        a.restart()
