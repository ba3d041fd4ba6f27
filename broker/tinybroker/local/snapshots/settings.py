"""Which settings a topic takes from a snapshot."""

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError, quote
from tinybroker.config.topic import MAX_PAUSES, RETENTION_PAUSES, TopicConfig
from tinybroker.local.snapshots.file import Contents, SavedTopic

DEFAULTS_TO_SAVE = (
    "cleanup.policy",
    "compression.type",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
)
"""They decide what a topic keeps, so they are saved also where the broker gave them."""


def left_out(contents: Contents) -> list[str]:
    """A warning for each setting that tinybroker lacks. It stays in the file."""
    topics: dict[str, list[str]] = {}
    for topic in contents.topics:
        for name, value in (topic.defaults | topic.config).items():
            if not _is_supported(name, value):
                topics.setdefault(f"{name}={value}", []).append(topic.name)
    return [
        f"tinybroker lacks the setting {quote(setting)}, so {names[0]!r}"
        + (f" and {len(names) - 1} more topics are" if names[1:] else " is")
        + " restored without it"
        for setting, names in topics.items()
    ]


def restored(topic: SavedTopic, broker: BrokerConfig, saved_ms: int, now_ms: int) -> dict[str, str]:
    """The topic's own settings in a cluster that is configured so.

    A default of its old broker becomes its own if this broker's differs, and was not chosen.
    """
    settings = {name: text for name, text in topic.config.items() if _is_supported(name, text)}
    for name, text in topic.defaults.items():
        if _is_supported(name, text) and (inherits := (row := TopicConfig.SETTINGS[name]).inherits):
            differs = row.parse(name, text) != broker.value(inherits)
            if differs and not broker.is_set(inherits):
                settings.setdefault(name, text)
    pauses = list(TopicConfig.resolve(broker, settings).pauses)
    if now_ms > saved_ms:
        pauses.append((saved_ms, now_ms))
    if len(pauses) > MAX_PAUSES:  # the oldest records are kept a little longer
        pauses[:2] = [(pauses[0][0], pauses[1][1])]
    if pauses:
        settings[RETENTION_PAUSES] = ",".join(f"{start}:{end}" for start, end in pauses)
    return settings


def _is_supported(name: str, text: str) -> bool:
    try:
        TopicConfig.setting(name).parse(name, text)
    except ConfigError:
        return False
    return True
