"""A private network: a namespace for each node, on a bridge in a namespace for the clients.

The namespaces have no names. They end with the last descriptor or process that holds them, so
nothing is left behind, and the machine's own interfaces and rules are never touched.
"""

import ctypes
import os
import re
import sys
from contextlib import ExitStack
from typing import NamedTuple

from tests.support.processes import run
from tests.support.toolchains import require, unavailable

_CLONE_NEWNET = 0x40000000
_SUBNET = "192.0.2"
CLIENTS = f"{_SUBNET}.254"


class Host(NamedTuple):
    address: str
    prefix: list[str]  # runs a command on this host


class Network(ExitStack):
    """While it is open, this thread and the processes that it starts are among the clients."""

    def __enter__(self):
        if sys.platform != "linux" or os.geteuid() != 0:
            unavailable("this test makes network namespaces, which needs root on Linux")
        require("ip", "nft", "nsenter")
        self._hosts = {}
        self._cut = {}
        try:
            home = self._hold_namespace()
            _libc("unshare", _CLONE_NEWNET)
            self.callback(_libc, "setns", home, _CLONE_NEWNET)
            self._hub = self._hold_namespace()
            _ip("link add hub type bridge", *_bring_up("hub", CLIENTS))
        except BaseException as error:
            self.close()
            if isinstance(error, PermissionError):
                unavailable("this test makes network namespaces, which root may not do here")
            raise
        return self

    def add_host(self):
        number = len(self._hosts) + 1
        _libc("unshare", _CLONE_NEWNET)
        try:
            path = f"/proc/{os.getpid()}/fd/{self._hold_namespace()}"
        finally:
            _libc("setns", self._hub, _CLONE_NEWNET)
        host = Host(f"{_SUBNET}.{number}", ["nsenter", f"--net={path}"])
        _ip(
            f"link add port{number} type veth peer name eth0 netns {path}",
            f"link set port{number} master hub up",
        )
        _ip(*_bring_up("eth0", host.address), prefix=host.prefix)
        self._hosts[host.address] = host
        return host

    def drop(self, source, target, *, port=None):
        """Lose the packets from one address to another: all, or only those for `port`."""
        match = f"ip saddr {source}" + (f" tcp dport {port}" if port else "")
        self._cut[target] = self._hosts[target]
        self._nft(
            target,
            "add table ip cuts",
            "add chain ip cuts input { type filter hook input priority 0; }",
            f"add rule ip cuts input {match} counter drop",
        )

    def packets_dropped(self):
        listings = (self._nft(target, "list table ip cuts") for target in self._cut)
        return sum(int(n) for listing in listings for n in re.findall(r"packets (\d+)", listing))

    def heal(self):
        while self._cut:
            self._nft(self._cut.popitem()[0], "delete table ip cuts")

    def _nft(self, address, *commands):
        return run([*self._hosts[address].prefix, "nft", "; ".join(commands)]).stdout

    def _hold_namespace(self):
        descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.callback(os.close, descriptor)
        return descriptor


def _libc(function, *arguments):
    """`os` has `setns` and `unshare` only from Python 3.12."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _ip(*commands, prefix=()):
    run([*prefix, "ip", "-batch", "-"], stdin="\n".join(commands) + "\n")


def _bring_up(device, address):
    return f"address add {address}/24 dev {device}", f"link set {device} up", "link set lo up"
