"""Share groups in a snapshot: their start offsets and settings, as a client sees them."""

from collections.abc import Iterator

from tinybroker.client import share_groups
from tinybroker.client.session import ClientSession
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.description import Resource
from tinybroker.config.group import GroupConfig
from tinybroker.config.setting import ConfigError
from tinybroker.coordinators.groups.group import GroupContext
from tinybroker.coordinators.groups.share import progress
from tinybroker.coordinators.groups.state import GroupsState
from tinybroker.errors import BrokerError
from tinybroker.local.snapshots.file import Contents, SavedShareGroup, SavedStart
from tinybroker.metadata.image import TopicImage
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ConfigRecord
from tinybroker_protocol.records import NO_PRODUCER_ID


def save(session: ClientSession, group: str, warnings: list[str]) -> SavedShareGroup:
    offsets = share_groups.start_offsets(session, group)
    starts = [SavedStart(*where, offset) for where, offset in offsets.items()]
    try:
        config = share_groups.overrides(session, group)
    except BrokerError as error:
        if error.code != ErrorCode.GROUP_AUTHORIZATION_FAILED:
            raise
        warnings.append(f"share group {group!r} is saved without its settings: {error}")
        config = {}
    return SavedShareGroup(group, config, starts)


def left_out(contents: Contents) -> list[str]:
    """A warning for each setting that tinybroker lacks. It stays in the file."""
    return [
        f"tinybroker lacks the setting {name!r}, so share group {group.id!r} is restored without it"
        for group in contents.share_groups
        for name in group.config
        if name not in GroupConfig.SETTINGS
    ]


def config_records(contents: Contents, broker: BrokerConfig) -> Iterator[ConfigRecord]:
    """Raises `KafkaError` if this cluster would refuse a group's settings."""
    for group in contents.share_groups:
        own = {name: text for name, text in group.config.items() if name in GroupConfig.SETTINGS}
        try:
            GroupConfig.validate(broker, own)
        except ConfigError as error:
            raise KafkaError(
                ErrorCode.INVALID_CONFIG, f"share group {group.id!r}: {error}"
            ) from None
        for name, text in own.items():
            yield ConfigRecord(
                resource_type=Resource.GROUP, resource_name=group.id, name=name, value=text
            )


def restore(group: SavedShareGroup, state: GroupsState, context: GroupContext) -> None:
    starts: dict[TopicImage, dict[int, int]] = {}
    for topic, partition, offset in group.starts:
        starts.setdefault(context.image.topics[topic], {})[partition] = offset
    for record in progress.alter(group.id, starts, state, context).records:
        state.replay(record, 0, NO_PRODUCER_ID)
