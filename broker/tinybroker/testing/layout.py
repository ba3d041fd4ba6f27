"""Several nodes on one machine, as `Cluster` and `serve --nodes` arrange them."""

import os
from collections.abc import Mapping

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError
from tinybroker.errors import StartupError
from tinybroker.node.membership.membership import METADATA_DIRECTORY

_NODE_PREFIX = "node-"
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


def shared_config(settings: Mapping[str, object], owner: str) -> BrokerConfig:
    """Check the settings that all nodes are to have."""
    for name in _SETTINGS_OF_ONE_NODE:
        if name in settings:
            raise ConfigError(f"{name} cannot be set: {owner} chooses it for each node")
    return BrokerConfig.parse(settings)


def voter_count(nodes: int, config: BrokerConfig) -> int:
    """How many vote once all have caught up: an even number would survive no more failures."""
    return min(config.controller_quorum_target_voters, nodes - 1 + nodes % 2)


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
    return max((each for each in ids if _is_member(node_directory(directory, each))), default=0)


def is_blank(directory: str) -> bool:
    """Only then may a cluster be founded: with any member left, the others must join it."""
    return count_nodes(directory) == 0


def check_directory(directory: str, nodes: int) -> None:
    if _is_member(directory):
        raise StartupError(f"{directory!r} holds the data of a single node, not a local cluster")
    if (held := count_nodes(directory)) > nodes:
        raise StartupError(f"{directory!r} holds a cluster of {held} nodes, not {nodes}")


def _is_member(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, METADATA_DIRECTORY, "identity"))
