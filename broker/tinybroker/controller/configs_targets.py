"""The things whose settings can be changed, and what each of them accepts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.description import Resource
from tinybroker.config.group import GroupConfig
from tinybroker.config.overrides import log_ignored_once
from tinybroker.config.setting import ConfigError, quote
from tinybroker.config.table import Table
from tinybroker.config.topic import TopicConfig
from tinybroker.controller.operation import Context
from tinybroker.controller.topics import require_legal_name, unknown_topic
from tinybroker.metadata.image import CLUSTER_DEFAULT
from tinybroker_protocol.errors import ErrorCode, KafkaError

MAX_CONFIGURED_GROUPS = 10_000


class Target(ABC):
    table: ClassVar[type[Table]]

    def __init__(self, context: Context, name: str) -> None:
        self._image = context.image
        self._config = context.config
        self._name = name

    @property
    @abstractmethod
    def current(self) -> Mapping[str, str]:
        """The settings that are stored now."""

    @abstractmethod
    def check(self, settings: Mapping[str, str]) -> None:
        """Raise `KafkaError` unless these may take their place."""


class _Topic(Target):
    table = TopicConfig

    @property
    def current(self) -> Mapping[str, str]:
        topic = self._image.topics.get(self._name)
        return {} if topic is None else topic.config

    def check(self, settings: Mapping[str, str]) -> None:
        require_legal_name(self._name)
        try:
            TopicConfig.validate(self._config, settings)
        except ConfigError as error:
            raise KafkaError(ErrorCode.INVALID_CONFIG, str(error)) from None
        if self._name not in self._image.topics:
            raise unknown_topic(self._name)


class _Group(Target):
    table = GroupConfig

    @property
    def current(self) -> Mapping[str, str]:
        return self._image.group_configs.get(self._name, {})

    def check(self, settings: Mapping[str, str]) -> None:
        try:
            GroupConfig.validate(self._config, settings)
        except ConfigError as error:
            raise KafkaError(ErrorCode.INVALID_CONFIG, str(error)) from None
        is_new = settings and not self.current
        if is_new and len(self._image.group_configs) >= MAX_CONFIGURED_GROUPS:
            message = f"At most {MAX_CONFIGURED_GROUPS} groups can have settings of their own."
            raise KafkaError(ErrorCode.POLICY_VIOLATION, message)


class _Broker(Target):
    table = BrokerConfig

    @property
    def current(self) -> Mapping[str, str]:
        return self._image.broker_configs.get(self._name, {})

    def check(self, settings: Mapping[str, str]) -> None:
        if self._name != CLUSTER_DEFAULT:
            self._check_node(settings)
        rows = BrokerConfig.SETTINGS
        for name in settings:
            if name in rows and not (rows[name].dynamic and rows[name].name == name):
                instead = f"; set {rows[name].name}" if rows[name].dynamic else ""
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


_TARGETS: Mapping[int, type[Target]] = {
    Resource.TOPIC: _Topic,
    Resource.BROKER: _Broker,
    Resource.GROUP: _Group,
}


def target_for(context: Context, resource_type: int, name: str) -> Target:
    if resource_type not in _TARGETS:
        raise unsupported_resource(resource_type)
    if not name and resource_type != Resource.BROKER:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "A topic's or group's name cannot be empty.")
    return _TARGETS[resource_type](context, name)


def unsupported_resource(resource_type: int) -> KafkaError:
    message = f"Only topics, brokers and groups have settings, not resource type {resource_type}."
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
