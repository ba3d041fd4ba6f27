import asyncio
import contextlib
import errno

import pytest

from tests.support.rigs.log import (
    TOPIC_ID,
    Killed,
    LogRig,
    batch,
    content,
    fill,
    idempotent,
    offsets,
    refused,
    with_rig,
)
from tests.support.waiting import eventually
from tinybroker.errors import StartupError
from tinybroker.log.storage.maintenance import LogMaintenance
from tinybroker_protocol.errors import ErrorCode

OTHER_ID = b"a-second-topic!!"


def two_directories(rig):
    rig.settings["log.dirs"] = "/a,/b"
    logs = [rig.log(index=index) for index in range(4)]
    for log in logs:
        fill(log, 3)
    return logs


@with_rig
async def test_a_directory_in_use_is_refused(rig):
    rig.open()
    with pytest.raises(StartupError, match="'/data' is in use"):
        LogRig(disk=rig.disk).open()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("format-version", b"2\n", "format version 2"),
        ("format-version", b"\xff", "does not hold a version"),
        ("meta.properties", b"version=1", "belongs to Apache Kafka"),
    ],
)
@with_rig
async def test_a_directory_in_another_format_is_refused_untouched(rig, name, text, message):
    rig.disk.make_dirs("/data/orders-0")
    rig.write(f"/data/{name}", text)
    with pytest.raises(StartupError, match=message):
        rig.open()
    assert rig.disk.list_dir("/data") == [".lock", name, "orders-0"]
    assert rig.disk.open_files == 0


@with_rig
async def test_a_file_in_the_place_of_the_directory_is_a_startup_error(rig):
    rig.write("/data", b"")
    with pytest.raises(StartupError, match="Cannot use the data directory '/data'"):
        rig.open()


@with_rig
async def test_only_a_clean_stop_hands_on_the_broker_epoch(rig):
    two_directories(rig)
    assert (rig.store.previous_broker_epoch, rig.store.intact) == (-1, False)
    ids = rig.store.directory_ids
    await rig.stop(7)
    rig.disk.power_loss(rig.random)
    assert rig.open().previous_broker_epoch == 7
    assert [(log.log_end_offset, log.high_watermark) for log in rig.store.logs()] == [(3, 3)] * 4
    await rig.stop(-1)
    assert rig.open().previous_broker_epoch == 7
    await rig.power_off()
    store = rig.open()
    assert (store.previous_broker_epoch, store.intact, store.directory_ids) == (-1, True, ids)


@pytest.mark.parametrize("loss", ["/b", "/b/orders-1", "/a", "/a,/b,/c"])
@with_rig
async def test_a_stop_is_not_clean_once_data_is_missing_or_a_directory_new(rig, loss):
    two_directories(rig)
    await rig.stop()
    if loss.startswith("/b"):
        rig.disk.remove_tree(loss)
    else:
        rig.settings["log.dirs"] = loss
    assert (rig.open().previous_broker_epoch, rig.store.intact) == (-1, False)


@pytest.mark.parametrize("loss", ["/b/orders-1", "/b/log-checkpoint"])
@pytest.mark.parametrize("end", ["stop", "kill"])
@with_rig
async def test_a_directory_that_lost_something_never_gets_its_id_back(rig, loss, end):
    two_directories(rig)
    whole, short = rig.store.directory_ids
    if "checkpoint" in loss:
        await rig.store.checkpoint()
    await getattr(rig, end)()
    (rig.disk.remove_tree if rig.disk.is_dir(loss) else rig.disk.remove)(loss)
    for _ in range(3):
        first, second = rig.open().directory_ids
        assert first == whole and second != short
        await rig.store.checkpoint()
        await getattr(rig, end)()


@with_rig
async def test_a_directory_that_failed_for_a_moment_is_not_trusted_after_a_restart(rig):
    logs = two_directories(rig)
    whole, failed = rig.store.directory_ids

    def fail_once():
        rig.disk.before_change = None
        raise OSError(errno.EIO, "Input/output error")

    rig.disk.before_change = fail_once
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        fill(logs[1], 1)
    await rig.kill()
    first, second = rig.open().directory_ids
    assert first == whole and second != failed


@with_rig
async def test_a_log_that_was_deleted_or_moved_is_no_loss(rig):
    logs = two_directories(rig)
    ids = rig.store.directory_ids
    rig.store.delete(TOPIC_ID, 0)
    await rig.store.move(logs[1], "/a")
    await rig.store.checkpoint()
    await rig.kill()
    assert (rig.open().intact, rig.store.directory_ids) == (True, ids)


@with_rig
async def test_a_failed_directory_takes_only_its_own_logs_offline(rig):
    logs = two_directories(rig)
    offline = asyncio.get_running_loop().create_future()
    rig.store.on_offline = offline.set_result
    rig.disk.fail("/b")
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        fill(logs[1], 1)
    assert await offline == [logs[1], logs[3]]
    fill(logs[0], 1)
    assert rig.log(index=9).path == "/a/orders-9"
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        rig.log(index=3)
    good, bad = rig.store.describe()
    assert good.error is None and good.total_bytes > 0 and "'/b'" in bad.error
    await rig.stop()
    rig.disk.repair("/b")
    assert rig.open().previous_broker_epoch == -1


@with_rig
async def test_a_replica_that_may_be_in_an_unreadable_directory_is_not_made_anew(rig):
    config = two_directories(rig)[0].config
    await rig.stop()
    rig.disk.fail("/b")
    assert rig.log(index=0).log_end_offset == 3
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        rig.log(index=1)
    assert rig.store.get_or_create("new", OTHER_ID, 0, config, new=True).path == "/a/new-0"


@with_rig
async def test_the_node_stops_when_its_last_directory_fails(rig):
    log = rig.log()
    rig.disk.fail("/data")
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        fill(log, 1)
    await asyncio.sleep(0)
    assert isinstance(rig.crashes.pop(), StartupError)


@pytest.mark.parametrize("topic_id", [TOPIC_ID, OTHER_ID])
@with_rig
async def test_a_partition_that_is_made_again_starts_empty(rig, topic_id):
    old = rig.log()
    fill(old, 9)
    await old.flush()
    await rig.store.checkpoint()
    rig.store.delete(TOPIC_ID, 0)
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        fill(old, 1)
    new = rig.log(topic_id=topic_id)
    fill(new, 1)
    new = await rig.restart("kill", new)
    assert (new.path, offsets(content(new)), new.high_watermark) == (old.path, [0], 0)
    await rig.store.catch_up()
    assert not [name for name in rig.disk.list_dir("/data") if name.endswith("-delete")]


@pytest.mark.parametrize(
    "topic",
    [
        "orders",
        "ORDERS",
        "../../etc",
        "a/b",
        "..",
        "x" * 255,
        "__cluster_metadata",
        "Aux.x",
        "com1.",
    ],
)
@with_rig
async def test_any_name_gets_a_folder_of_its_own_inside_the_directory(rig, topic):
    fill(rig.log(), 1)
    log = rig.log(topic=topic, topic_id=OTHER_ID)
    fill(log, 2)
    assert log.path == f"/data/{OTHER_ID.hex()}-0"
    log = await rig.restart("stop", log)
    assert (log.topic, log.log_end_offset, rig.log().log_end_offset) == (topic, 2, 1)


@pytest.mark.parametrize("topic", ["con", "ends.", "auxiliary.x", "com10.x", "x" * 249])
@with_rig
async def test_a_name_that_every_system_takes_is_kept(rig, topic):
    log = rig.log(topic=topic)
    fill(log, 1)
    assert log.path == f"/data/{topic}-0"


@with_rig
async def test_a_folder_with_a_devices_name_from_an_earlier_release_opens(rig):
    rig.disk.windows = False
    fill(rig.log(), 2)
    await rig.stop()
    rig.disk.rename("/data/orders-0", "/data/aux.orders-0")
    log = rig.log(topic="aux.orders")
    assert (log.path, log.log_end_offset) == ("/data/aux.orders-0", 2)


@pytest.mark.parametrize("ending", [None, "kill", "stop"])
@with_rig
async def test_a_folder_in_which_another_program_has_a_file_open_is_deleted_later(rig, ending):
    log = rig.log()
    fill(log, 3)
    held = rig.disk.open(*rig.files(log, ".log"))
    rig.store.delete(log.topic_id, 0)
    again = rig.log()  # as when a replica is moved away and back
    fill(again, 1)
    assert again.path != log.path and rig.disk.exists(log.path)
    if ending:
        again = await rig.restart(ending, again)
    held.close()
    await eventually(lambda: rig.clock.advance(5000) or not rig.disk.exists(log.path))
    await eventually(lambda: not any("-delete" in path for path in rig.disk.files()))
    assert (rig.store.logs(), again.log_end_offset) == ([again], 1)


@with_rig
async def test_folders_without_a_topic_id_are_never_deleted(rig):
    fill(rig.log(), 3)
    await rig.stop()
    rig.disk.remove("/data/orders-0/partition.metadata")
    rig.disk.make_dirs("/data/notes-1")
    rig.write("/data/notes-1/todo", b"mine")
    rig.open().identify({"orders": OTHER_ID}, deleted={"orders"})
    assert rig.store.logs() == []
    (stray,) = [name for name in rig.disk.list_dir("/data") if name.endswith("-stray")]
    assert offsets(rig.read(f"/data/{stray}/00000000000000000000.log")) == [0, 1, 2]
    assert rig.read("/data/notes-1/todo") == b"mine"


@with_rig
async def test_open_files_are_bounded_and_abort_writes_nothing(rig):
    rig.open(max_open_files=4)
    logs = [rig.log(index=index) for index in range(50)]
    for log in logs * 2:
        fill(log, 1)
    assert all(offsets(content(log)) == [0, 1] for log in logs)
    assert rig.disk.open_files == 4 + 1  # and the lock
    rig.die_after(0)
    rig.store.abort()
    assert rig.disk.open_files == 0


@with_rig
async def test_a_log_moves_to_another_directory_with_all_its_state(rig):
    log = two_directories(rig)[0]
    original = log.append(idempotent(1, 0), 0)
    await log.advance_start(2)
    with refused(ErrorCode.LOG_DIR_NOT_FOUND):
        await rig.store.move(log, "/elsewhere")
    rig.disk.full = True
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        await rig.store.move(log, "/b")
    rig.disk.full = False
    await asyncio.gather(rig.store.move(log, "/b/"), rig.store.move(log, "/b"))
    assert [len(report.logs) for report in rig.store.describe()] == [1, 3]
    for _ in range(2):
        assert (log.path, log.log_start_offset, log.high_watermark) == ("/b/orders-0", 2, 3)
        assert log.append(idempotent(1, 0), 0) == original
        log = await rig.restart("power_off", log)
    assert not rig.disk.exists("/a/orders-0")


@pytest.mark.parametrize("how", ["kill", "power_off"])
@with_rig
async def test_a_crash_at_any_step_of_a_move_leaves_one_whole_log(rig, how):
    log = two_directories(rig)[0]
    await log.flush()
    finished = False
    for steps in range(200):
        rig.die_after(steps)
        with contextlib.suppress(Killed):
            await rig.store.move(log, "/b" if log.path.startswith("/a") else "/a")
            finished = True
        await rig.bury(how)
        log = rig.log()
        assert offsets(content(log)) == [0, 1, 2]
        if finished:
            break
    assert finished


@with_rig
async def test_deletions_among_many_logs_share_a_checkpoint(rig, monkeypatch):
    for index in range(100):
        rig.log(index=index)
    written = []

    async def checkpoint(_):
        written.append(len(rig.store.logs()))

    monkeypatch.setattr(LogMaintenance, "checkpoint", checkpoint)
    for index in range(20):
        rig.store.delete(TOPIC_ID, index)
        await asyncio.sleep(0)
    assert written == [99]
    rig.clock.advance(1000)
    await asyncio.sleep(0)
    assert written == [99, 80]


@pytest.mark.parametrize("newer", ["/a", "/b"])
@pytest.mark.parametrize("lead", ["more records", "a later epoch", "a later start"])
@with_rig
async def test_of_a_partition_in_two_directories_the_newer_copy_is_kept(rig, caplog, newer, lead):
    older = "/b" if newer == "/a" else "/a"
    rig.settings["log.dirs"] = older
    log = rig.log()
    for _ in range(3):
        log.append(batch(b"old"), 1)
    await rig.stop()
    rig.settings["log.dirs"] = newer
    log = rig.log()
    if lead == "a later start":
        await log.restart_at(10)
    else:
        for epoch in [1] * 4 if lead == "more records" else [1, 2]:
            log.append(batch(b"new"), epoch)
    await rig.stop()

    rig.settings["log.dirs"] = "/a,/b"
    assert not rig.open().intact
    (stray,) = [name for name in rig.disk.list_dir(older) if name.endswith("-stray")]
    assert offsets(rig.read(f"{older}/{stray}/00000000000000000000.log")) == [0, 1, 2]
    assert f"{newer}/orders-0" in caplog.text and stray in caplog.text
    for _ in range(2):
        (kept,) = [each for report in rig.store.describe() for each in report.logs]
        assert (kept.path, kept.log_end_offset) == (log.path, log.log_end_offset)
        assert rig.log() is kept
        await rig.restart("power_off", kept)
