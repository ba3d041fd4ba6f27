"""Changing the settings of topics, groups, nodes and the whole cluster."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import ClassVar, NamedTuple, TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.description import Resource
from tinybroker.config.group import GroupConfig
from tinybroker.config.overrides import log_ignored_once
from tinybroker.config.setting import ConfigError, ConfigType, quote, split
from tinybroker.config.table import ConfigTable
from tinybroker.config.topic import RETENTION_PAUSES, TopicConfig
from tinybroker.controller.admin.topics import check_settings, require_legal_name, unknown_topic
from tinybroker.controller.operation import (
    ControllerContext,
    ControllerSteps,
    in_batches,
)
from tinybroker.metadata.image import CLUSTER_DEFAULT
from tinybroker.metadata.records import Record
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import alter_configs_response as whole
from tinybroker_protocol.messages import incremental_alter_configs_response as incremental

MAX_VALUE_BYTES = 2**15 - 1  # the longest string of the protocol
MAX_CONFIGURED_GROUPS = 10_000
MAX_BROKER_SETTINGS = 500  # more than Kafka has: some are known here only by a pattern

ResultT = TypeVar(
    "ResultT", whole.AlterConfigsResourceResponse, incremental.AlterConfigsResourceResponse
)


class AlterConfigOp(IntEnum):
    SET = 0
    DELETE = 1
    APPEND = 2
    SUBTRACT = 3


class ConfigEdit(NamedTuple):
    name: str
    value: str | None
    operation: int = AlterConfigOp.SET


class ResourceChange(NamedTuple):
    resource_type: int
    resource_name: str
    edits: Sequence[ConfigEdit]
    replaces_all: bool


class ConfigTarget(ABC):
    """A topic, a group, a node or the cluster, as a holder of settings."""

    table: ClassVar[type[ConfigTable]]

    def __init__(self, context: ControllerContext, name: str) -> None:
        self._image = context.image
        self._config = context.config
        self._name = name

    @property
    @abstractmethod
    def current(self) -> Mapping[str, str]:
        """The settings that are stored now."""

    @abstractmethod
    def check(self, settings: Mapping[str, str]) -> None:
        """Raise `KafkaError` or `ConfigError` unless these may take their place."""


class _TopicTarget(ConfigTarget):
    table = TopicConfig

    @property
    def current(self) -> Mapping[str, str]:
        topic = self._image.topics.get(self._name)
        return {} if topic is None else topic.config

    def check(self, settings: Mapping[str, str]) -> None:
        require_legal_name(self._name)
        check_settings(self._config, self._name, settings, self.current)
        if self._name not in self._image.topics:
            raise unknown_topic(self._name)


class _GroupTarget(ConfigTarget):
    table = GroupConfig

    @property
    def current(self) -> Mapping[str, str]:
        return self._image.group_configs.get(self._name, {})

    def check(self, settings: Mapping[str, str]) -> None:
        GroupConfig.validate(self._config, settings)
        is_new = settings and not self.current
        if is_new and len(self._image.group_configs) >= MAX_CONFIGURED_GROUPS:
            message = f"At most {MAX_CONFIGURED_GROUPS} groups can have settings of their own."
            raise KafkaError(ErrorCode.POLICY_VIOLATION, message)


class _BrokerTarget(ConfigTarget):
    table = BrokerConfig

    @property
    def current(self) -> Mapping[str, str]:
        return self._image.broker_configs.get(self._name, {})

    def check(self, settings: Mapping[str, str]) -> None:
        if self._name != CLUSTER_DEFAULT:
            self._check_node(settings)
        if len(settings) > MAX_BROKER_SETTINGS:
            message = f"A node, or the cluster, can have at most {MAX_BROKER_SETTINGS} settings."
            raise KafkaError(ErrorCode.POLICY_VIOLATION, message)
        rows = BrokerConfig.SETTINGS
        for name in settings:
            row = BrokerConfig.row_of(name)
            if row is not None and not (row.dynamic and row.name == name):
                instead = f"; set {row.name}" if row.dynamic else ""
                message = f"Cannot update {name} dynamically{instead}."
                raise KafkaError(ErrorCode.INVALID_REQUEST, message)
        try:
            self._config.with_overrides(settings).check_dynamic()
        except ConfigError as error:
            raise KafkaError(ErrorCode.INVALID_REQUEST, str(error)) from None
        for name in settings:
            if name not in rows:
                log_ignored_once(name)

    def _check_node(self, settings: Mapping[str, str]) -> None:
        if self._name not in map(str, self._image.brokers):
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"No node has the id {quote(self._name)}.")
        if "min.insync.replicas" in settings:
            raise KafkaError(
                ErrorCode.INVALID_CONFIG,
                "min.insync.replicas can be set for a topic or the cluster, but not for one node.",
            )


_TARGETS: Mapping[int, type[ConfigTarget]] = {
    Resource.TOPIC: _TopicTarget,
    Resource.BROKER: _BrokerTarget,
    Resource.GROUP: _GroupTarget,
}


def target_for(context: ControllerContext, resource_type: int, name: str) -> ConfigTarget:
    if resource_type not in _TARGETS:
        raise unsupported_resource(resource_type)
    if not name and resource_type != Resource.BROKER:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "A topic's or group's name cannot be empty.")
    return _TARGETS[resource_type](context, name)


def unsupported_resource(resource_type: int) -> KafkaError:
    message = f"Only topics, brokers and groups have settings, not resource type {resource_type}."
    return KafkaError(ErrorCode.INVALID_REQUEST, message)


def alter_configs(
    context: ControllerContext, request: messages.AlterConfigsRequest
) -> ControllerSteps[whole.AlterConfigsResponse]:
    changes = [
        ResourceChange(
            r.resource_type, r.resource_name, [ConfigEdit(c.name, c.value) for c in r.configs], True
        )
        for r in request.resources
    ]
    kind = whole.AlterConfigsResourceResponse
    responses = yield from _apply(context, changes, kind, validate_only=request.validate_only)
    return whole.AlterConfigsResponse(responses=responses)


def incremental_alter_configs(
    context: ControllerContext, request: messages.IncrementalAlterConfigsRequest
) -> ControllerSteps[incremental.IncrementalAlterConfigsResponse]:
    changes = [
        ResourceChange(
            resource.resource_type,
            resource.resource_name,
            [ConfigEdit(c.name, c.value, c.config_operation) for c in resource.configs],
            replaces_all=False,
        )
        for resource in request.resources
    ]
    kind = incremental.AlterConfigsResourceResponse
    responses = yield from _apply(context, changes, kind, validate_only=request.validate_only)
    return incremental.IncrementalAlterConfigsResponse(responses=responses)


def _apply(
    context: ControllerContext,
    changes: Sequence[ResourceChange],
    result_type: type[ResultT],
    *,
    validate_only: bool,
) -> ControllerSteps[list[ResultT]]:
    """The records of the valid changes, and each change's result."""
    mentions = Counter((change.resource_type, change.resource_name) for change in changes)
    results = []
    for some in in_batches(changes):
        records: list[Record] = []
        for change in some:
            result = result_type(
                resource_type=change.resource_type, resource_name=change.resource_name
            )
            with reported_in(result):
                if mentions[change.resource_type, change.resource_name] > 1:
                    raise KafkaError(
                        ErrorCode.INVALID_REQUEST, "Each resource may appear only once."
                    )
                records += _records(context, change)
                result.error_message = None
            results.append(result)
        yield () if validate_only else records
    return results


def _records(context: ControllerContext, change: ResourceChange) -> list[Record]:
    _check_form(change.edits)
    target = target_for(context, change.resource_type, change.resource_name)
    old = target.current
    # A tool that replaces all settings has never been shown the pauses.
    new = {k: v for k, v in old.items() if not change.replaces_all or k == RETENTION_PAUSES}
    for edit in change.edits:
        value = _edited(target, new, edit)
        if value is None:
            new.pop(edit.name, None)
        else:
            new[edit.name] = value
    try:
        target.check(new)
    except ConfigError as error:
        raise KafkaError(ErrorCode.INVALID_CONFIG, str(error)) from None
    return [
        messages.ConfigRecord(
            resource_type=change.resource_type,
            resource_name=change.resource_name,
            name=name,
            value=new.get(name),
        )
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def _check_form(edits: Sequence[ConfigEdit]) -> None:
    mentions = Counter(edit.name for edit in edits)
    for name, value, operation in edits:
        if mentions[name] > 1:
            problem = "appears more than once"
        elif not AlterConfigOp.SET <= operation <= AlterConfigOp.SUBTRACT:
            problem = f"has the unknown operation {operation}"
        elif value is None and operation != AlterConfigOp.DELETE:
            problem = "has a null value"
        else:
            continue
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"The setting {quote(name)} {problem}.")


def _edited(target: ConfigTarget, settings: Mapping[str, str], edit: ConfigEdit) -> str | None:
    if edit.operation == AlterConfigOp.DELETE or edit.value is None:
        return None
    if edit.operation == AlterConfigOp.SET:
        return edit.value
    row = target.table.SETTINGS.get(edit.name)
    verb = AlterConfigOp(edit.operation).name
    if row is None or row.kind is not ConfigType.LIST:
        message = f"Cannot {verb}: the setting {quote(edit.name)} is not a list."
        raise KafkaError(ErrorCode.INVALID_CONFIG, message)
    # As in Kafka, a list that is not set starts as the built-in default, not as the broker's.
    items = dict.fromkeys(split(settings.get(edit.name, row.show(row.default) or "")))
    for item in filter(None, map(str.strip, edit.value.split(","))):
        if edit.operation == AlterConfigOp.APPEND:
            items[item] = None
        else:
            items.pop(item, None)
    value = ",".join(items)
    if len(value.encode()) > MAX_VALUE_BYTES:
        message = f"Cannot {verb}: {edit.name} would be over {MAX_VALUE_BYTES} bytes long."
        raise KafkaError(ErrorCode.INVALID_CONFIG, message)
    return value
