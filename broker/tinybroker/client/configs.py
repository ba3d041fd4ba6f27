"""Reading and changing a topic's settings."""

from collections.abc import Mapping

from tinybroker.client.errors import check
from tinybroker.client.session import Session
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

_TOPIC_RESOURCE = 2
_SET_ON_TOPIC = 1
_SET, _DELETE = 0, 1


def overrides(session: Session, topic: str) -> dict[str, str | None]:
    """The settings in which a topic does not follow the broker's defaults."""
    own = [each for each in _describe(session, topic) if each.config_source == _SET_ON_TOPIC]
    return {each.name: each.value for each in sorted(own, key=lambda each: each.name)}


def in_force(session: Session, topic: str) -> dict[str, str]:
    """All of a topic's settings that have a value, wherever that comes from."""
    return {each.name: each.value for each in _describe(session, topic) if each.value is not None}


def _describe(session: Session, topic: str) -> list[DescribeConfigsResourceResult]:
    what = f"read the settings of {topic!r}"
    resource = DescribeConfigsResource(
        resource_type=_TOPIC_RESOURCE, resource_name=topic, configuration_keys=None
    )

    def attempt() -> list[DescribeConfigsResourceResult]:
        (result,) = session.call(DescribeConfigsRequest(resources=[resource])).results
        check(result.error_code, what, result.error_message)
        return result.configs

    return session.retry(what, attempt)


def alter(session: Session, topic: str, changes: Mapping[str, object]) -> None:
    """Make all the changes or none. A value of None brings back the default."""
    what = f"change the settings of {topic!r}"
    configs = [
        AlterableConfig(name=key, config_operation=_DELETE, value=None)
        if value is None
        else AlterableConfig(name=key, config_operation=_SET, value=as_text(key, value))
        for key, value in changes.items()
    ]
    resource = AlterConfigsResource(
        resource_type=_TOPIC_RESOURCE, resource_name=topic, configs=configs
    )

    def attempt() -> None:
        (result,) = session.call(IncrementalAlterConfigsRequest(resources=[resource])).responses
        check(result.error_code, what, result.error_message)

    session.retry(what, attempt)
