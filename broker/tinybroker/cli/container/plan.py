"""All that a container's variables ask for, checked before anything starts."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from tinybroker.cli.container import layout, volumes
from tinybroker.cli.container.credentials import gather_credentials
from tinybroker.cli.container.first_topics import parse_topics
from tinybroker.cli.container.variables import Settings
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError, Setting, choice, integer
from tinybroker_protocol.messages.create_topics_request import CreatableTopic

_LOG_LEVEL = choice("debug", "info", "warning", "error", read=str.lower)
_LOG_FORMAT = choice("text", "json", read=str.lower)
_PORT = integer(0, 0, 65535)

T = TypeVar("T")


class Plan(NamedTuple):
    config: BrokerConfig
    join: list[Address]
    topics: list[CreatableTopic]
    slot: volumes.Slot | None
    log_level: str | None
    log_format: str | None
    metrics_port: int | None


def make_plan(settings: Settings, environ: Mapping[str, str]) -> Plan:
    """Takes what it uses out of `settings`, and adds to its notes."""

    def option(variable: str, row: Setting[T]) -> T | None:
        text = environ.get(variable, "").strip()
        return row.parse(variable, text) if text else None

    log_level = option("TINYBROKER_LOG_LEVEL", _LOG_LEVEL)
    log_format = option("TINYBROKER_LOG_FORMAT", _LOG_FORMAT)
    metrics_port = option("TINYBROKER_METRICS_PORT", _PORT)
    separator = settings.take("create.topics.separator") or ","
    topics = parse_topics(settings.take("create.topics"), separator)
    gather_credentials(settings)
    layout.derive_listeners(settings)
    peers = layout.find_peers(settings, environ.get("TINYBROKER_JOIN", ""))
    settings.drop_foreign()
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
    settings.notes += layout.misgivings(config, peers)
    return Plan(config, peers, topics, slot, log_level, log_format, metrics_port)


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
