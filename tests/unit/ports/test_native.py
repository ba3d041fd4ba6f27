"""What `ports.native` promises on every system."""

import asyncio
import errno
import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.processes import free_ports, run
from tinybroker.config.address import Address
from tinybroker.log.storage.files import read_file, write_from
from tinybroker.ports.loop import new_event_loop
from tinybroker.ports.native import files, machine, sockets
from tinybroker.ports.os_disk import OsDisk
from tinybroker.ports.os_network import OsNetwork

EVERY_BYTE = b"\r\n\x1a" + bytes(range(256))
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it is about Windows")
disk = OsDisk()


def test_bytes_are_read_and_written_unchanged_at_any_position(tmp_path):
    with closing(disk.open(f"{tmp_path}/file", create=True)) as file:
        file.write(3, [EVERY_BYTE, bytearray(b"a"), memoryview(b"bc")])
        file.write(0, [b"x"])
        file.sync()
        assert file.read(0, 1000) == b"x\0\0" + EVERY_BYTE + b"abc"
        assert file.read(1000, 1) == file.read(0, 0) == b""
        file.truncate(5)
        assert (file.size(), file.read(3, 9)) == (5, b"\r\n")


def test_a_path_may_be_long_and_have_spaces_and_accents(tmp_path):
    folder = f"{tmp_path}/données à moi/{'x' * 251}"
    disk.make_dirs(folder)
    write_from(disk, f"{folder}/a", 0, [b"text"])
    disk.rename(f"{folder}/a", f"{folder}/b")
    disk.sync_dir(folder)
    assert (disk.list_dir(folder), read_file(disk, f"{folder}/b")) == (["b"], b"text")
    total, usable = disk.space(str(tmp_path))
    assert total >= usable > 0
    disk.remove_tree(folder)
    assert not disk.exists(folder)
    with pytest.raises(FileNotFoundError):
        disk.open(f"{folder}/b")


def test_a_lock_excludes_other_lockers_and_no_reader(tmp_path):
    path = tmp_path / ".lock"
    with closing(disk.lock(str(path))):
        with pytest.raises(BlockingIOError):
            disk.lock(str(path))
        assert path.read_bytes() == b""
    disk.lock(str(path)).close()


def test_a_copy_that_is_put_in_a_files_place_has_another_stamp(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"id")
    stamp = disk.file_stamp(str(path))
    assert read_file(disk, str(path)) and disk.file_stamp(str(path)) == stamp
    Path(shutil.copy2(path, tmp_path / "copy")).replace(path)
    assert disk.file_stamp(str(path)) != stamp


def test_every_process_has_the_same_boot_id():
    program = "from tinybroker.ports.native import machine; print(machine.boot_id())"
    assert run([sys.executable, "-c", program]).stdout.strip() == machine.boot_id()
    hidden = sys.platform == "linux" and not Path("/proc/sys/kernel/random/boot_id").read_text()
    assert bool(machine.boot_id()) != hidden


def test_a_live_listeners_port_cannot_be_taken():
    async def listen_twice():
        network = OsNetwork()
        with closing(await network.listen(Address("127.0.0.1", 0), asyncio.Protocol)) as first:
            await network.listen(Address("127.0.0.1", first.port), asyncio.Protocol)

    with pytest.raises(OSError) as raised, asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(listen_twice())
    assert raised.value.errno == errno.EADDRINUSE


def test_a_client_tries_each_address_of_a_name_and_reports_a_refusal():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sockets.connect(("localhost", listener.getsockname()[1]), 30).close()
    with pytest.raises(ConnectionRefusedError):
        sockets.connect(("127.0.0.1", *free_ports(1)), 30)


@windows_only
def test_a_file_is_replaced_as_soon_as_its_reader_lets_go(tmp_path, monkeypatch):
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
    reader, pauses = disk.open(f"{tmp_path}/old"), []
    monkeypatch.setattr(files.real_time, "sleep", lambda s: (pauses.append(s), reader.close()))
    disk.rename(f"{tmp_path}/new", f"{tmp_path}/old")
    assert pauses and (tmp_path / "old").read_text() == "new"


@windows_only
def test_a_file_that_another_program_keeps_open_is_an_error_in_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FILE_PATIENCE_S", 0.01)
    with open(tmp_path / "held", "w"), pytest.raises(PermissionError):
        disk.remove(f"{tmp_path}/held")


@pytest.mark.skipif(sys.platform == "win32", reason="it is about macOS")
@pytest.mark.parametrize(("code", "expected"), [(0, ["full"]), (errno.ENOTSUP, ["full", "plain"])])
def test_macos_is_asked_for_a_full_sync_where_the_volume_has_one(monkeypatch, code, expected):
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if code:
            raise OSError(code, "")

    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(files, "fcntl", SimpleNamespace(fcntl=control, F_FULLFSYNC="full"))
    monkeypatch.setattr(files, "os", SimpleNamespace(fsync=lambda _: calls.append("plain")))
    files.sync(0)
    assert calls == expected
