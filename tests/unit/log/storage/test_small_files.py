"""Small files that are damaged, empty or links. In doubt, the data is kept and the log says so."""

import contextlib
import errno
import sys

import pytest

from tests.support.rigs.log import TOPIC_ID, batch, content, fill, offsets, refused, with_rig
from tinybroker.ports.os_disk import OsDisk
from tinybroker_protocol.errors import ErrorCode

METADATA = "/data/orders-0/partition.metadata"


def on_real_files(rig, tmp_path):
    rig.disk = OsDisk(durable=False)
    rig.ports = type(rig.ports)(rig.clock, rig.disk, None, rig.workers, rig.random)
    rig.settings["log.dirs"] = str(tmp_path / "data")


async def linked_folder(rig, tmp_path):
    """A stopped node's partition with three records, moved away and linked. Returns both paths."""
    on_real_files(rig, tmp_path)
    fill(rig.log(), 3)
    await rig.stop()
    link, target = tmp_path / "data/orders-0", tmp_path / "elsewhere"
    link.rename(target)
    with contextlib.suppress(OSError):
        link.symlink_to(target)
    if sys.platform == "win32" and not link.is_symlink():
        pytest.skip("Windows makes links only with a privilege, and Wine makes none")
    return link, target


@with_rig
async def test_a_flipped_bit_anywhere_in_the_topic_ids_file_loses_nothing(rig):
    fill(rig.log(), 3)
    for position in range(len(rig.read(METADATA))):
        await rig.stop()
        rig.flip(METADATA, position, 1 << position % 8)
        rig.open().identify({"orders": TOPIC_ID})
        assert rig.store.logs() == [rig.log()]
        assert (offsets(content(rig.log())), rig.log().high_watermark) == ([0, 1, 2], 3)


@with_rig
async def test_an_empty_topic_id_is_repaired_even_after_starts_that_found_no_cluster(rig, caplog):
    fill(rig.log(), 3)
    await rig.stop()
    rig.write(METADATA, b"")
    rig.open()
    await rig.stop()
    rig.open().identify({"orders": TOPIC_ID})
    assert offsets(content(rig.log())) == [0, 1, 2]
    assert f"{METADATA!r} is damaged" in caplog.text


@with_rig
async def test_an_empty_topic_id_is_repaired_before_any_checkpoint_names_the_log(rig):
    await rig.open().checkpoint()
    fill(rig.log(), 3)
    await rig.kill()
    rig.write(METADATA, b"")
    rig.open().identify({"orders": TOPIC_ID})
    assert offsets(content(rig.log())) == [0, 1, 2]


@with_rig
async def test_a_deleted_topics_folder_is_not_taken_for_its_successor(rig):
    fill(rig.log(), 3)
    await rig.stop()
    rig.open().identify({"orders": b"a-second-topic!!"})
    assert [log.topic_id for log in rig.store.logs()] == [TOPIC_ID]


@pytest.mark.parametrize("damaged", [b"", b"3\n00000000\n"])
@with_rig
async def test_a_damaged_start_takes_the_replica_offline_and_keeps_it(rig, caplog, damaged):
    log, path = rig.log(), "/data/orders-0/log-start-offset"
    fill(log, 3)
    await log.advance_start(2)
    await rig.stop()
    sound = rig.read(path)
    rig.write(path, damaged)
    with refused(ErrorCode.KAFKA_STORAGE_ERROR):
        rig.log()
    assert f"{path!r} is damaged" in caplog.text
    await rig.stop()
    rig.write(path, sound)
    assert rig.log().log_start_offset == 2


@with_rig
async def test_a_damaged_purged_offset_errs_towards_more_having_gone(rig, caplog):
    log = rig.log({"cleanup.policy": "compact", "delete.retention.ms": 0})
    log.append(batch(None, key=b"a"), 0)
    log.append(batch(b"1", key=b"b"), 0)
    log.high_watermark = 2
    await rig.store.compact("orders")
    assert log.purged_offset == 1
    rig.write(f"{log.path}/purged-offset", b"")
    assert (await rig.restart("stop", log)).purged_offset == 2
    assert "purged-offset' is damaged" in caplog.text


@with_rig
async def test_deleting_a_linked_folder_removes_the_link_and_names_the_rest(rig, tmp_path, caplog):
    link, target = await linked_folder(rig, tmp_path)
    assert rig.log().log_end_offset == 3
    rig.store.delete(TOPIC_ID, 0)
    await rig.store.catch_up()
    assert not [path for path in link.parent.iterdir() if path.is_symlink()]
    assert (target / f"{0:020}.log").stat().st_size and repr(str(target)) in caplog.text
    fill(rig.log(), 1)


@with_rig
async def test_a_link_that_leads_nowhere_is_not_replaced_by_an_empty_log(rig, tmp_path):
    _, target = await linked_folder(rig, tmp_path)
    target.rename(tmp_path / "unmounted")
    with refused(ErrorCode.KAFKA_STORAGE_ERROR) as caught:
        rig.log()
    assert repr(str(target)) in str(caught.value)
    await rig.stop()
    (tmp_path / "unmounted").rename(target)
    assert rig.log().log_end_offset == 3


@with_rig
async def test_a_link_to_an_empty_folder_takes_the_partition(rig, tmp_path):
    _, target = await linked_folder(rig, tmp_path)
    for path in target.iterdir():
        path.unlink()
    await rig.log().prepare()
    fill(rig.log(), 1)
    assert (target / f"{0:020}.log").stat().st_size


@with_rig
async def test_a_folder_that_may_not_be_deleted_does_not_fail_the_directory(rig, caplog):
    def refuse(path):
        raise OSError(errno.EACCES, "Permission denied")

    fill(rig.log(), 1)
    rig.disk.remove_tree = refuse
    rig.store.delete(TOPIC_ID, 0)
    await rig.store.catch_up()
    fill(rig.log(), 1)
    assert "cannot be deleted" in caplog.text
