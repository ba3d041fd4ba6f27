import errno
from random import Random

import pytest

from tests.support.memory_disk import MemoryDisk
from tinybroker.ports.os_disk import OsDisk
from tinybroker.storage.files import make_dirs_durably, read_file, write_atomically, write_from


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
