"""What a node runs on outside tests: this machine's clock, disk and network."""

import asyncio
import ipaddress
import resource
import socket
from random import Random

from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.os_disk import OsDisk
from tinybroker.ports.os_network import OsNetwork
from tinybroker.ports.workers import ThreadWorkers

_MOST_OPEN_SEGMENTS = 4096


def system_ports(*, durable: bool = True) -> Ports:
    """Call this on the loop. Without `durable`, nothing is synced."""
    return Ports(Clock(), OsDisk(durable=durable), OsNetwork(), ThreadWorkers(), Random())


def new_event_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def open_file_share() -> int:
    """How many files the logs of a node that has its process to itself may keep open."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    unlimited = limit == resource.RLIM_INFINITY
    return _MOST_OPEN_SEGMENTS if unlimited else min(_MOST_OPEN_SEGMENTS, limit // 4)


def own_host() -> str:
    """How other machines reach this one, for a node that listens on every interface."""
    name = socket.gethostname()
    try:
        address = socket.gethostbyname(name)
    except OSError:
        return "127.0.0.1"
    return name if ipaddress.ip_address(address).is_loopback else address
