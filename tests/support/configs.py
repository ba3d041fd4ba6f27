"""Requests that read and change settings."""

from tinybroker_protocol.messages import alter_configs_request as whole
from tinybroker_protocol.messages import incremental_alter_configs_request as incremental
from tinybroker_protocol.messages.describe_configs_request import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)

TOPIC, BROKER, BROKER_LOGGER, GROUP = 2, 4, 8, 32
SET, DELETE, APPEND, SUBTRACT = range(4)


def describe_request(resource_type, name, *keys, **fields):
    resource = DescribeConfigsResource(
        resource_type=resource_type, resource_name=name, configuration_keys=list(keys) or None
    )
    return DescribeConfigsRequest(resources=[resource], **fields)


def values_of(response):
    """A DescribeConfigs answer about one resource, as {name: value}."""
    (result,) = response.results
    return {entry.name: entry.value for entry in result.configs}


def edit_request(resource_type, name, *edits, **fields):
    """An IncrementalAlterConfigs of (name, operation, value) edits."""
    configs = [
        incremental.AlterableConfig(name=key, config_operation=operation, value=value)
        for key, operation, value in edits
    ]
    resource = incremental.AlterConfigsResource(
        resource_type=resource_type, resource_name=name, configs=configs
    )
    return incremental.IncrementalAlterConfigsRequest(resources=[resource], **fields)


def replace_request(resource_type, name, *pairs, **fields):
    """An AlterConfigs of (name, value) pairs."""
    configs = [whole.AlterableConfig(name=key, value=value) for key, value in pairs]
    resource = whole.AlterConfigsResource(
        resource_type=resource_type, resource_name=name, configs=configs
    )
    return whole.AlterConfigsRequest(resources=[resource], **fields)
