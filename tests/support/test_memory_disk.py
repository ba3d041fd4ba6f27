import errno
from random import Random

import pytest

from tests.support.memory_disk import MemoryDisk
from tinybroker.log.storage.files import make_dirs_durably, read_file, write_atomically, write_from
from tinybroker.ports.os_disk import OsDisk


def outcomes(prepare, observe):
    seen = set()
    for seed in range(60):
        disk = MemoryDisk()
        make_dirs_durably(disk, "/a/b")
        write_atomically(disk, "/a/b/file", b"old")
        prepare(disk)
        disk.power_loss(Random(seed))
        seen.add(observe(disk))
    return seen


def test_it_answers_as_a_real_disk_does(tmp_path):
    def run(disk):
        root = str(tmp_path)
        steps = [
            lambda: disk.make_dirs(f"{root}/d/e"),
            lambda: write_from(disk, f"{root}/d/f", 2, [b"ab", b"c"]),
            lambda: read_file(disk, f"{root}/d/f"),
            lambda: disk.open(f"{root}/missing"),
            lambda: disk.open(f"{root}/missing/f", create=True),
            lambda: disk.open(f"{root}/d/e"),
            lambda: disk.open(f"{root}/{'x' * 256}", create=True),
            lambda: disk.make_dirs(f"{root}/d/f"),
            lambda: disk.rename(f"{root}/d", f"{root}/moved"),
            lambda: (disk.list_dir(f"{root}/moved"), disk.file_size(f"{root}/moved/f")),
            lambda: disk.remove_tree(f"{root}/moved"),
            lambda: disk.remove(f"{root}/moved/f"),
        ]
        for step in steps:
            try:
                yield step()
            except OSError as error:
                yield error.errno

    assert list(run(MemoryDisk())) == list(run(OsDisk()))


@pytest.mark.parametrize(
    "change",
    [
        lambda disk: disk.remove("/a/open"),
        lambda disk: disk.rename("/a/open", "/a/new"),
        lambda disk: disk.rename("/a/other", "/a/open"),
        lambda disk: disk.rename("/a", "/b"),
        lambda disk: disk.remove_tree("/a"),
    ],
)
def test_by_windows_rules_an_open_file_stays_where_it_is(change):
    disk = MemoryDisk(windows=True)
    disk.make_dirs("/a")
    write_from(disk, "/a/other", 0, [b""])
    file = disk.open("/a/open", create=True)
    with pytest.raises(PermissionError):
        change(disk)
    assert disk.files() == ["/a/open", "/a/other"]
    file.close()
    change(disk)


@pytest.mark.parametrize("name", ["con", "NUL.txt", "ends."])
def test_by_windows_rules_some_names_are_refused(name):
    with pytest.raises(OSError, match="Invalid argument"):
        MemoryDisk(windows=True).make_dirs(f"/a/{name}")


def test_where_case_is_ignored_a_name_keeps_its_first_spelling():
    disk = MemoryDisk(ignores_case=True)
    for folder in ("Orders", "orders"):
        disk.make_dirs(f"/{folder}")
        write_from(disk, f"/{folder}/file", 0, [folder.encode()])
    assert (disk.files(), disk.content("/ORDERS/FILE")) == (["/Orders/file"], b"orders")


def test_a_power_loss_tears_only_what_was_not_synced():
    seen = outcomes(
        lambda disk: write_from(disk, "/a/b/file", 3, [b"new"]),
        lambda disk: read_file(disk, "/a/b/file"),
    )
    assert {b"old", b"oldn", b"oldnew"} <= seen
    assert all(each.startswith(b"old") for each in seen) and any(0 in each for each in seen)


def test_unsynced_changes_to_a_directory_vanish_from_the_last_back():
    def prepare(disk):
        disk.rename("/a/b/file", "/a/b/renamed")
        disk.open("/a/b/second", create=True).sync()

    seen = outcomes(prepare, lambda disk: tuple(disk.list_dir("/a/b")))
    assert seen == {("file",), ("renamed",), ("renamed", "second")}


def test_a_kill_frees_locks_and_files_but_keeps_the_cache():
    disk = MemoryDisk()
    boot_id, file = disk.boot_id(), disk.lock("/lock")
    file.write(0, [b"kept"])
    with pytest.raises(BlockingIOError):
        disk.lock("/lock")
    disk.kill()
    with pytest.raises(OSError) as caught:
        file.size()
    assert caught.value.errno == errno.EBADF
    assert (disk.lock("/lock").read(0, 9), disk.boot_id()) == (b"kept", boot_id)
    disk.power_loss(Random(0))
    assert disk.boot_id() != boot_id
    disk.wipe()
    assert disk.list_dir("/") == []


def test_a_disk_with_a_capacity_has_room_again_once_a_removed_file_is_closed():
    disk = MemoryDisk()
    disk.capacity = 6
    old, new = disk.open("/old", create=True), disk.open("/new", create=True)
    old.write(0, [b"1234"])
    disk.remove("/old")
    for attempt in (lambda: new.write(0, [b"abcd"]), lambda: disk.make_dirs("/folder")):
        with pytest.raises(OSError) as caught:
            attempt()
        assert caught.value.errno == errno.ENOSPC
    assert (disk.content("/new"), disk.space("/")) == (b"ab", (6, 0))
    old.close()
    new.write(2, [b"cdef"])
    assert disk.content("/new") == b"abcdef"


def test_a_copy_of_a_disk_goes_its_own_way():
    disk = MemoryDisk()
    make_dirs_durably(disk, "/a")
    write_atomically(disk, "/a/file", b"old")
    twin = disk.copy()
    twin.overwrite("/a/file", b"new")
    twin.power_loss(Random(0))
    assert (twin.files(), twin.content("/a/file")) == (["/a/file"], b"new")
    assert disk.content("/a/file") == b"old"
    assert disk.copy().boot_id() != disk.boot_id()
