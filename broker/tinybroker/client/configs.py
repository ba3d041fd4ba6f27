"""Reading and changing a topic's settings, and reading a group's."""

from collections.abc import Mapping

from tinybroker.client.session import ClientSession
from tinybroker.config.description import ConfigSource, Resource
from tinybroker.config.setting import as_text
from tinybroker_protocol.messages.describe_configs_request import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from tinybroker_protocol.messages.describe_configs_response import DescribeConfigsResourceResult
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)

_SET, _DELETE = 0, 1


def overrides(session: ClientSession, topic: str) -> dict[str, str | None]:
    """The settings in which a topic does not follow the broker's defaults."""
    own = [each for each in describe(session, topic) if each.config_source == ConfigSource.TOPIC]
    return {each.name: each.value for each in sorted(own, key=lambda each: each.name)}


def effective(session: ClientSession, topic: str) -> dict[str, str]:
    """All of a topic's settings that have a value, wherever that comes from."""
    return {each.name: each.value for each in describe(session, topic) if each.value is not None}


def by_source(
    session: ClientSession, topic: str, names: list[str] | None = None
) -> tuple[dict[str, str], dict[str, str]]:
    """The settings that have a value, or those named: the topic's own, and those of its broker."""
    own: dict[str, str] = {}
    inherited: dict[str, str] = {}
    for each in sorted(describe(session, topic, names), key=lambda each: each.name):
        if each.value is not None:
            (own if each.config_source == ConfigSource.TOPIC else inherited)[each.name] = each.value
    return own, inherited


def describe(
    session: ClientSession,
    name: str,
    keys: list[str] | None = None,
    kind: Resource = Resource.TOPIC,
) -> list[DescribeConfigsResourceResult]:
    """The settings of a topic or a group, or those in `keys`."""
    what = f"read the settings of {'group ' * (kind is Resource.GROUP)}{name!r}"
    resource = DescribeConfigsResource(
        resource_type=kind, resource_name=name, configuration_keys=keys
    )
    request = DescribeConfigsRequest(resources=[resource])
    return session.ask(what, request, "results").results[0].configs


def alter(session: ClientSession, topic: str, changes: Mapping[str, object]) -> None:
    """Make all the changes or none. A value of None brings back the default."""
    what = f"change the settings of {topic!r}"
    configs = [
        AlterableConfig(name=key, config_operation=_DELETE, value=None)
        if value is None
        else AlterableConfig(name=key, config_operation=_SET, value=as_text(key, value))
        for key, value in changes.items()
    ]
    resource = AlterConfigsResource(
        resource_type=Resource.TOPIC, resource_name=topic, configs=configs
    )
    session.ask(what, IncrementalAlterConfigsRequest(resources=[resource]), "responses")
