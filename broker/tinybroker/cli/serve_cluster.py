"""`serve --nodes`: several nodes on this machine, each a `tinybroker serve` process."""

import asyncio
import contextlib
import errno
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from tinybroker.config.address import Address
from tinybroker.errors import CrashError, StartupError
from tinybroker.local import layout, operations
from tinybroker.local.faulty_disk import forget_unsynced
from tinybroker.local.runners import NodeExit, ServeRunner
from tinybroker.local.serve_node import Monitoring, describe_data
from tinybroker.local.snapshots.seeding import find_seed
from tinybroker.local.supervisor import CONTROL_TIMEOUT, Supervisor
from tinybroker.local.terminal import say_console, say_ready, warn
from tinybroker.ports.disk import Lock
from tinybroker.ports.native import processes, signals
from tinybroker.ports.os_disk import OsDisk
from tinybroker.ports.os_network import OsNetwork
from tinybroker.testing.remote import URL_FILE, URL_VARIABLE

if TYPE_CHECKING:
    from tinybroker.testing.cluster import Cluster

_MAX_PORT = 65535


def serve_cluster(
    count: int,
    first: Address,
    directory: str,
    settings: Mapping[str, str],
    monitoring: Monitoring,
    ephemeral: bool,
    snapshot: str | None,
) -> None:
    log_level, log_format, metrics_port = monitoring
    config = layout.shared_config(settings, "--nodes")
    layout.check_directory(directory, count)
    addresses = _consecutive_addresses(first, count)
    detail = f"{count} nodes; {describe_data([directory], ephemeral)}"
    if metrics_port is not None:
        metrics_port = _first_metrics_port(metrics_port, addresses)
        detail += f"; metrics on ports {metrics_port} to {metrics_port + count - 1}"

    def flags(node_id: int) -> list[str]:
        words = ["--log-level", log_level or "warning", "--set", f"node.id={node_id}"]
        if log_format != "text":
            words += ["--log-format", log_format]
        if metrics_port is not None:
            words += ["--metrics-port", str(metrics_port + node_id - 1)]
        return words

    async def place(node_id: int) -> Address:
        """An added node takes the next port, where `--nodes` will look for it the next time."""
        firsts = [addresses[0].port] + ([] if metrics_port is None else [metrics_port])
        wanted = [first._replace(port=port + node_id - 1) for port in firsts]
        await _try_listening(wanted)
        return wanted[0]

    exits: SimpleQueue[NodeExit] = SimpleQueue()
    lock = _lock(directory)
    runner = partial(ServeRunner, flags, exits.put)
    # No time-out: a node may take any time to recover its logs, or to flush them.
    supervisor = Supervisor(directory, config, runner, durable=True, timeout=None, place=place)
    supervisor.recording = False
    with contextlib.ExitStack() as stack:
        stack.callback(lock.close)
        stack.callback(_close, supervisor)
        try:
            for node_id in range(1, count + 1):  # a run that was killed leaves its notes behind
                forget_unsynced(layout.node_directory(directory, node_id))
            seed = find_seed(snapshot, directory, is_blank=layout.is_blank(directory))
            with operations.seeding(supervisor, seed):
                _start(supervisor, addresses, exits)
            url = stack.enter_context(_controls(supervisor))
            say_ready(addresses, detail)
            say_console(f"{url}/console/", "text")
            print(f"{URL_VARIABLE}={url}", file=sys.stderr, flush=True)
            _report_exits(supervisor, exits)
        finally:
            for number in signals.STOP:
                signal.signal(number, signal.SIG_IGN)


@contextlib.contextmanager
def _controls(supervisor: Supervisor) -> Iterator[str]:
    """Serve the controls, and keep their URL in a file that only this user can read."""
    from tinybroker.testing.remote.server import ControlServer

    def get_cluster() -> "Cluster":
        from tinybroker.testing.cluster import Cluster

        return Cluster._over(supervisor)

    path = Path(supervisor.directory, URL_FILE)
    with contextlib.closing(ControlServer(get_cluster, crash_is_fatal=False)) as server:
        supervisor.timeout = CONTROL_TIMEOUT
        try:
            try:
                path.unlink(missing_ok=True)
                path.touch(0o600)
                path.write_text(f"{server.url}\n")
            except OSError as error:  # a full disk must not keep the cluster from starting
                warn(f"cannot write {str(path)!r}: {error.strerror}")
            yield server.url
        finally:
            supervisor.timeout = None
            with contextlib.suppress(OSError):
                path.unlink()


def _report_exits(supervisor: Supervisor, exits: SimpleQueue[NodeExit]) -> None:
    """A killed node stays down, since trying that is what a local cluster is for.

    One that the controls took down has no runner, and is expected back.
    """
    while not exits.empty() or any(n.running or n.runner is None for n in supervisor.nodes):
        try:
            ended = exits.get(timeout=signals.LONGEST_WAIT_S)
        except Empty:
            continue
        supervisor.forget_crashes()
        forget_unsynced(layout.node_directory(supervisor.directory, ended.node_id))
        command = processes.command_line(ended.command)
        warn(f"{_describe_exit(ended)}. To start it again, add your settings to: {command}")
    raise StartupError("every node has ended")


def _start(supervisor: Supervisor, addresses: list[Address], exits: SimpleQueue[NodeExit]) -> None:
    try:
        supervisor.run(supervisor.add(addresses), "form the cluster")
    except CrashError:
        if exits.empty():
            raise
        if (ended := exits.get()).status == 1:  # it has said why
            sys.exit(1)
        raise StartupError(f"{_describe_exit(ended)} before it was ready") from None


def _close(supervisor: Supervisor) -> None:
    with contextlib.suppress(CrashError):  # each has had its line
        supervisor.close()


def _describe_exit(ended: NodeExit) -> str:
    if ended.status < 0:
        return f"node {ended.node_id} was ended by signal {-ended.status}"
    return f"node {ended.node_id} exited with status {ended.status}"


def _consecutive_addresses(first: Address, count: int) -> list[Address]:
    if first.port == 0:
        first = first._replace(port=layout.free_ports(count))
    if first.port + count - 1 > _MAX_PORT:
        raise StartupError(f"{count} ports from {first.port} on would pass {_MAX_PORT}")
    addresses = [first._replace(port=first.port + index) for index in range(count)]
    asyncio.run(_try_listening(addresses))
    return addresses


def _first_metrics_port(wanted: int, nodes: list[Address]) -> int:
    while True:
        first = _consecutive_addresses(nodes[0]._replace(port=wanted), len(nodes))[0].port
        if abs(first - nodes[0].port) >= len(nodes):
            return first
        if wanted:
            raise StartupError(f"the {len(nodes)} metrics ports from {first} overlap the nodes'")


async def _try_listening(addresses: list[Address]) -> None:
    """The nodes join one another by port, so none may start if a stranger has one of them."""
    for address in addresses:
        try:
            (await OsNetwork().listen(address, asyncio.Protocol)).close()
        except (OSError, OverflowError, UnicodeError) as error:
            in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
            cause = "the port is in use" if in_use else error
            raise StartupError(f"cannot listen on {address}: {cause}") from None


def _lock(directory: str) -> Lock:
    disk = OsDisk()
    try:
        disk.make_dirs(directory)
        return disk.lock(os.path.join(directory, ".cluster.lock"))
    except BlockingIOError:
        raise StartupError(f"{directory!r} is in use by another local cluster") from None
    except OSError as error:
        raise StartupError(f"cannot use {directory!r}: {error.strerror}") from None
