import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tinybroker.ports import os_disk
from tinybroker.ports.native import files
from tinybroker.ports.os_disk import OsDisk

CONTENT = bytes(range(256)) * 1024


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(CONTENT)
    return str(tmp_path / "file")


def test_what_was_just_written_can_be_read_without_waiting(path, monkeypatch):
    monkeypatch.setattr(os_disk, "read_without_waiting", lambda *_: -1)
    monkeypatch.setattr(os_disk, "_RECENT_S", 3600)
    with closing(OsDisk().open(path)) as file:
        file.write(len(CONTENT), [b"new"])
        assert file.read_cached(len(CONTENT), 10) == b"new"
        assert file.read_cached(0, 10) is None


@pytest.mark.parametrize(
    ("cached", "position", "expected"),
    [(100, 0, CONTENT[:100]), (99, 0, None), (0, 0, None), (100, len(CONTENT) - 5, CONTENT[-5:])],
)
def test_a_part_of_the_bytes_is_not_taken_for_the_end(
    path, monkeypatch, cached, position, expected
):
    def read(descriptor, buffer, position):
        data = files.pread(descriptor, cached, position)
        buffer[: len(data)] = data
        return len(data) or -1

    monkeypatch.setattr(os_disk, "read_without_waiting", read)
    with closing(OsDisk().open(path)) as file:
        assert file.read_cached(position, 100) == expected


def test_the_system_says_what_is_in_the_page_cache(path):
    with closing(OsDisk().open(path)) as file, open(path, "rb") as other:
        if file.read_cached(0, 1) is None:
            pytest.skip("this system or file system cannot say")
        assert file.read_cached(1000, len(CONTENT)) == CONTENT[1000:]
        file.sync()
        os.posix_fadvise(other.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        # A miss starts a read, which a fast disk may finish before the call returns.
        assert file.read_cached(0, len(CONTENT)) in (None, CONTENT)
        assert file.read(0, len(CONTENT)) == file.read_cached(0, len(CONTENT))


def test_a_read_on_another_thread_does_not_move_where_a_file_is_cut(path):
    with closing(OsDisk().open(path)) as file, ThreadPoolExecutor(1) as thread:
        reads = thread.submit(lambda: {file.read(0, 10) for _ in range(5000)})
        while True:
            file.write(0, [CONTENT[:200]])
            file.truncate(100)
            assert file.size() == 100
            if reads.done():
                break
        assert reads.result() == {CONTENT[:10]}
        file.truncate(102)
        assert file.read(98, 10) == CONTENT[98:100] + bytes(2)
