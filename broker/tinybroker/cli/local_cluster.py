"""`serve --nodes`: several nodes on this machine, each a `tinybroker serve` process."""

import asyncio
import contextlib
import errno
import os
import selectors
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping

from tinybroker.cli.output import say_ready, warn
from tinybroker.client.errors import BrokerError, check
from tinybroker.client.session import Session
from tinybroker.config.address import Address
from tinybroker.config.listeners import is_wildcard
from tinybroker.config.topic_names import METADATA_TOPIC
from tinybroker.errors import StartupError
from tinybroker.ports.disk import Lock
from tinybroker.ports.os_disk import OsDisk
from tinybroker.ports.os_network import OsNetwork
from tinybroker.testing import layout
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)

_MAX_PORT = 65535
_FREE_RANGE_ATTEMPTS = 64
_SETTLE_TIMEOUT = 60.0


class _Child:
    """It stops when its standard input closes, so it cannot outlive this process."""

    def __init__(self, node_id: int, arguments: list[str], settings: Mapping[str, str]) -> None:
        self.id = node_id
        self.arguments = arguments
        sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tinybroker", "serve", "--supervised", *arguments, *sets],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for this process, which stops them together
        )
        assert self.process.stdin is not None and self.process.stdout is not None
        self.input, self.output = self.process.stdin, self.process.stdout


def serve_cluster(
    count: int,
    first: Address,
    directory: str,
    settings: Mapping[str, str],
    *,
    log_level: str | None,
    log_format: str,
    metrics_port: int | None,
    place: str | None,
) -> None:
    config = layout.shared_config(settings, "--nodes")
    layout.check_directory(directory, count)
    addresses = _consecutive_addresses(first, count)
    detail = f"{count} nodes; {place or f'data in {directory}'}"
    if metrics_port is not None:
        metrics_port = _first_metrics_port(metrics_port, addresses)
        detail += f"; metrics on ports {metrics_port} to {metrics_port + count - 1}"
    dialled = [a._replace(host="localhost") if is_wildcard(a.host) else a for a in addresses]
    lock = _lock(directory)
    founding = layout.is_blank(directory)
    children: list[_Child] = []
    try:
        for node_id, address in enumerate(addresses, 1):
            arguments = ["--host", address.host, "--port", str(address.port)]
            arguments += ["--data-dir", layout.node_directory(directory, node_id)]
            arguments += ["--log-level", log_level or "warning", "--set", f"node.id={node_id}"]
            if log_format != "text":
                arguments += ["--log-format", log_format]
            if metrics_port is not None:
                arguments += ["--metrics-port", str(metrics_port + node_id - 1)]
            if not (founding and node_id == 1):
                others = (each for each in dialled if each.port != address.port)
                arguments += ["--join", ",".join(map(str, others))]
            children.append(_Child(node_id, arguments, settings))
        with selectors.DefaultSelector() as selector:
            for child in children:
                selector.register(child.output, selectors.EVENT_READ, child)
            _await_ready_lines(selector, count)
            _await_quorum(dialled, layout.voter_count(count, config))
            say_ready(addresses, detail)
            _report_ends(selector)
    finally:
        _stop(children)
        lock.close()


def _consecutive_addresses(first: Address, count: int) -> list[Address]:
    if first.port == 0:
        first = first._replace(port=_free_range(count))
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
        except (OSError, UnicodeError) as error:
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


def _free_range(count: int) -> int:
    """Below the ports that the system gives to outgoing connections, which the nodes make."""
    for _ in range(_FREE_RANGE_ATTEMPTS):
        start = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for port in range(start, start + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return start
    raise StartupError(f"found no {count} consecutive free ports")


def _await_ready_lines(selector: selectors.BaseSelector, count: int) -> None:
    ready: set[int] = set()
    while len(ready) < count:
        for key, _ in selector.select():
            if not key.data.output.readline():
                status = key.data.process.wait()
                if status == 1:  # it has said why
                    sys.exit(1)
                raise StartupError(f"node {key.data.id} {_ending(status)} before it was ready")
            ready.add(key.data.id)


def _await_quorum(addresses: list[Address], voters: int) -> None:
    what = "form the cluster"
    log = TopicData(topic_name=METADATA_TOPIC, partitions=[PartitionData(partition_index=0)])

    def attempt() -> None:
        response = session.call(DescribeQuorumRequest(topics=[log]))
        check(response.error_code, what)
        (quorum,) = response.topics[0].partitions
        check(quorum.error_code, what)
        committed = all(v.log_end_offset == quorum.high_watermark for v in quorum.current_voters)
        if len(quorum.current_voters) < voters or not committed:
            raise BrokerError(ErrorCode.NOT_CONTROLLER, f"the {voters} voters are not in place")
        for address in addresses:
            if len(session.metadata([], at=address).brokers) < len(addresses):
                raise BrokerError(ErrorCode.BROKER_NOT_AVAILABLE, f"{address} misses a node")

    with Session(",".join(map(str, addresses)), timeout=_SETTLE_TIMEOUT) as session:
        session.retry(what, attempt)


def _report_ends(selector: selectors.BaseSelector) -> None:
    """A node that is killed stays down, since trying that is what a local cluster is for."""
    while selector.get_map():
        for key, _ in selector.select():
            child: _Child = key.data
            if not child.output.readline():
                selector.unregister(child.output)
                warn(f"node {child.id} {_ending(child.process.wait())}. {_restart_hint(child)}")
    raise StartupError("every node has ended")


def _restart_hint(child: _Child) -> str:
    command = shlex.join(["tinybroker", "serve", *child.arguments])
    return f"To start it again, add your settings to: {command}"


def _ending(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


def _stop(children: list[_Child]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for child in children:
        child.input.close()
        child.process.send_signal(signal.SIGCONT)
    for child in children:
        child.process.wait()
        child.output.close()
