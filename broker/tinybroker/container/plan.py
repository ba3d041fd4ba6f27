"""All that a container's variables ask for, checked before anything starts."""

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from tinybroker.config.address import Address
from tinybroker.config.broker import MIB, BrokerConfig
from tinybroker.config.setting import ConfigError, Setting, choice, integer
from tinybroker.container import listeners, volumes
from tinybroker.container.credentials import gather_credentials
from tinybroker.container.initial_topics import parse_topics
from tinybroker.container.leftovers import drop_leftovers
from tinybroker.container.stores import gather_stores
from tinybroker.container.variables import ContainerSettings, respell_listener_settings
from tinybroker.local.serve_node import Monitoring
from tinybroker_protocol.messages.create_topics_request import CreatableTopic

_LOG_LEVEL = choice("debug", "info", "warning", "error", read=str.lower)
_LOG_FORMAT = choice("text", "json", read=str.lower)
_PORT = integer(0, 0, 65535)

T = TypeVar("T")


class ContainerPlan(NamedTuple):
    """What the node starts with. `topics` are created once it serves."""

    config: BrokerConfig
    join: list[Address]
    topics: list[CreatableTopic]
    slot: volumes.NodeSlot | None
    monitoring: Monitoring


def make_plan(settings: ContainerSettings, environ: Mapping[str, str]) -> ContainerPlan:
    """Takes what it uses out of `settings`, and adds to its notes."""

    def option(variable: str, row: Setting[T]) -> T | None:
        text = environ.get(variable, "").strip()
        return row.parse(variable, text) if text else None

    log_level = option("TINYBROKER_LOG_LEVEL", _LOG_LEVEL)
    log_format = option("TINYBROKER_LOG_FORMAT", _LOG_FORMAT) or "text"
    metrics_port = option("TINYBROKER_METRICS_PORT", _PORT)
    separator = settings.take("create.topics.separator") or ","
    topics = parse_topics(settings.take("create.topics"), separator)
    listeners.derive_listeners(settings)
    respell_listener_settings(settings)
    gather_credentials(settings)
    gather_stores(settings)
    peers = listeners.find_peers(settings, environ.get("TINYBROKER_JOIN", ""))
    drop_leftovers(settings)
    _raise_small_segments(settings)
    if not settings.get("log.dirs") and not settings.get("log.dir"):
        settings.set("log.dirs", volumes.default_directory())
    config = BrokerConfig.parse(settings.values)
    for directory in filter(None, (*config.log_dirs, config.metadata_log_dir)):
        volumes.require_writable(directory)
    slot = None
    if node_ids := environ.get("TINYBROKER_NODE_IDS", "").strip():
        _check_scalable(config, peers)
        slot = volumes.claim_slot(config.log_dirs[0], node_ids)
        config = config.with_overrides({"node.id": slot.node_id, "log.dirs": [slot.directory]})
    settings.notes += listeners.listener_warnings(config, peers)
    return ContainerPlan(
        config, peers, topics, slot, Monitoring(log_level, log_format, metrics_port)
    )


def _raise_small_segments(settings: ContainerSettings) -> None:
    """Kafka 3 took a size that Kafka 4 refuses."""
    text = settings.get(name := "log.segment.bytes")
    if re.fullmatch("[0-9]{1,7}", text) and 0 < int(text) < MIB:
        settings.set(name, str(MIB))
        settings.notes.append(f"{settings.label(name)} is raised to its least value, {MIB}")


def _check_scalable(config: BrokerConfig, peers: list[Address]) -> None:
    if config.is_set("node.id") or len(config.log_dirs) > 1 or config.metadata_log_dir:
        raise ConfigError(
            "TINYBROKER_NODE_IDS gives each node an id and one directory, so it goes with no "
            "node.id, no metadata.log.dir and only one of log.dirs"
        )
    if not peers and not config.controller_quorum_voters:
        raise ConfigError(
            "TINYBROKER_NODE_IDS needs TINYBROKER_JOIN or KAFKA_CONTROLLER_QUORUM_VOTERS, "
            "or each node would found a cluster of its own"
        )
