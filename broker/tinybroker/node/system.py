"""What a node runs on outside tests: this machine's clock, disk and network."""

import asyncio
import ipaddress
import resource
import socket
import sys
from contextlib import suppress
from random import Random

from tinybroker.network.admission import Capacity
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.os_disk import OsDisk
from tinybroker.ports.os_network import OsNetwork
from tinybroker.ports.workers import ThreadWorkers

_M_ARENA_MAX = -8
_MOST_OPEN_SEGMENTS = 4096
_REUSED_BUFFER_BYTES = 8 << 20
_MOST_SPARE_CONNECTIONS = 256


def system_ports(*, durable: bool = True) -> Ports:
    """Call this on the loop. Without `durable`, nothing is synced."""
    return Ports(Clock(), OsDisk(durable=durable), OsNetwork(), ThreadWorkers(), Random())


def new_event_loop() -> asyncio.AbstractEventLoop:
    # glibc hands large buffers back to the kernel as they are freed, and faulting the next one in
    # costs more than filling it. Having once freed a block, it keeps up to twice that much instead.
    bytes(_REUSED_BUFFER_BYTES)
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def share_one_heap() -> None:
    """glibc gives each thread a heap, and lets each keep 64 MiB that a large batch once took."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def open_file_share() -> int:
    """How many files the logs of a node that has its process to itself may keep open."""
    return min(_MOST_OPEN_SEGMENTS, _descriptor_limit() // 4)


def connection_share() -> Capacity:
    """What is left after the logs, the workers and the connections that the node dials."""
    limit = _descriptor_limit()
    spare = min(_MOST_SPARE_CONNECTIONS, limit // 16)
    return Capacity(limit - open_file_share() - 4 * spare, spare)


def _descriptor_limit() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def own_host() -> str:
    """How other machines reach this one, for a node that listens on every interface."""
    name = socket.gethostname()
    try:
        address = socket.gethostbyname(name)
    except OSError:
        return "127.0.0.1"
    return name if ipaddress.ip_address(address).is_loopback else address
