"""Several nodes on one machine, as `Cluster` and `serve --nodes` arrange them."""

import contextlib
import itertools
import os
import socket
from collections.abc import Mapping

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.listeners import is_wildcard
from tinybroker.config.setting import ConfigError
from tinybroker.errors import StartupError
from tinybroker.ports.os_disk import OsDisk
from tinybroker.server.node.membership.identity import METADATA_DIRECTORY

LOOPBACK = "127.0.0.1"
_NODE_PREFIX = "node-"
# Below the ports that any system gives to outgoing connections, which the nodes make.
_OWN_PORTS = range(10_000, 30_000)
_FREE_PORT_ATTEMPTS = 64
_SETTINGS_OF_ONE_NODE = (
    "advertised.listeners",
    "broker.id",
    "controller.quorum.voters",
    "listeners",
    "log.dir",
    "log.dirs",
    "metadata.log.dir",
    "node.id",
    "process.roles",
)

_port_turns = itertools.count(int.from_bytes(os.urandom(4)))


def shared_config(settings: Mapping[str, object], owner: str) -> BrokerConfig:
    """Check the settings that all nodes are to have."""
    for name in _SETTINGS_OF_ONE_NODE:
        if name in settings:
            raise ConfigError(f"{name} cannot be set: {owner} chooses it for each node")
    return BrokerConfig.parse(settings)


def settings_of(node_id: int, config: BrokerConfig) -> dict[str, str]:
    """The shared settings. Like their listeners, the nodes' `http.port`s count upwards."""
    port = {"http.port": str(config.http_port + node_id - 1)} if config.http_port else {}
    return {**config.given, **port}


def voter_count(nodes: int, config: BrokerConfig) -> int:
    """How many vote once all have caught up: an even number would survive no more failures."""
    return min(config.controller_quorum_target_voters, nodes - 1 + nodes % 2)


def reachable(listener: Address) -> Address:
    """Where this machine reaches one of its own listeners."""
    return listener._replace(host="localhost") if is_wildcard(listener.host) else listener


def free_ports(count: int) -> int:
    """The first of `count` consecutive free ports. This process does not soon give them again."""
    for _ in range(_FREE_PORT_ATTEMPTS):
        ports = [_OWN_PORTS[next(_port_turns) % len(_OWN_PORTS)] for _ in range(count)]
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for port in range(ports[0], ports[0] + count):
                stack.enter_context(socket.socket()).bind((LOOPBACK, port))
            return ports[0]
    raise StartupError(f"found no {count} consecutive free ports")


def node_directory(directory: str, node_id: int) -> str:
    return os.path.join(directory, f"{_NODE_PREFIX}{node_id}")


def count_nodes(directory: str) -> int:
    """The highest id among the nodes that keep their data under `directory`."""
    try:
        names = os.listdir(directory)
    except OSError:
        return 0
    suffixes = (name.removeprefix(_NODE_PREFIX) for name in names if name.startswith(_NODE_PREFIX))
    ids = (int(each) for each in suffixes if each.isascii() and each.isdigit())
    return max((each for each in ids if is_member(node_directory(directory, each))), default=0)


def is_blank(directory: str) -> bool:
    """Only then may a cluster be founded: with any member left, the others must join it."""
    return count_nodes(directory) == 0


def check_directory(directory: str, nodes: int) -> None:
    if is_member(directory):
        raise StartupError(f"{directory!r} holds the data of a single node, not a local cluster")
    if (held := count_nodes(directory)) > nodes:
        raise StartupError(f"{directory!r} holds a cluster of {held} nodes, not {nodes}")


def check_unused(directory: str) -> None:
    """Somebody may have started a node again by hand, and then its files must be left alone."""
    try:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            OsDisk().lock(os.path.join(directory, ".lock")).close()
    except BlockingIOError:
        raise StartupError(f"{directory!r} is in use by a node that was started by hand") from None


def is_member(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, METADATA_DIRECTORY, "identity"))
