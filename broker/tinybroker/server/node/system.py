"""What a node runs on outside tests: this machine's clock, disk and network."""

import ipaddress
import socket
import sys
from random import Random

from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.loop import new_event_loop as new_event_loop
from tinybroker.ports.native import machine
from tinybroker.ports.os_disk import OsDisk
from tinybroker.ports.os_network import OsNetwork
from tinybroker.ports.workers import ThreadWorkers
from tinybroker.server.network.admission import Capacity

_SWITCH_INTERVAL_S = 0.0005
_MOST_OPEN_SEGMENTS = 4096
_FEWEST_EMBEDDED_FILES, _MOST_EMBEDDED_FILES = 4, 32
_MOST_SPARE_CONNECTIONS = 256


def system_ports(*, durable: bool = True) -> Ports:
    """Call this on the loop. Without `durable`, nothing is synced."""
    return Ports(Clock(), OsDisk(durable=durable), OsNetwork(), ThreadWorkers(), Random())


def shorten_lock_waits() -> None:
    """After each system call the loop needs the lock back, which a worker would keep for 5 ms."""
    sys.setswitchinterval(_SWITCH_INTERVAL_S)


def open_file_share() -> int:
    """How many files the logs of a node that has its process to itself may keep open."""
    return min(_MOST_OPEN_SEGMENTS, machine.descriptor_limit() // 4)


def embedded_file_share() -> int:
    """The same for a node that shares its process with other nodes, their sockets and clients."""
    return max(_FEWEST_EMBEDDED_FILES, min(_MOST_EMBEDDED_FILES, machine.descriptor_limit() // 32))


def connection_share() -> Capacity:
    """What is left after the logs, the workers and the connections that the node dials."""
    limit = machine.descriptor_limit()
    spare = min(_MOST_SPARE_CONNECTIONS, limit // 16)
    return Capacity(limit - open_file_share() - 4 * spare, spare)


def own_host() -> str:
    """How other machines reach this one, for a node that listens on every interface."""
    name = socket.gethostname()
    try:
        address = socket.gethostbyname(name)
    except OSError:
        return "127.0.0.1"
    return name if ipaddress.ip_address(address).is_loopback else address
