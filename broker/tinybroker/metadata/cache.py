"""One node's copy of the committed metadata."""

import logging
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError
from tinybroker.config.topic import TopicConfig
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import CLUSTER_DEFAULT, MetadataImage, TopicImage
from tinybroker.metadata.records import decode, encode
from tinybroker.metadata.replay import replay, snapshot
from tinybroker.ports.clock import Clock
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import at_once

logger = logging.getLogger(__name__)

TopicOverrides = Callable[[BrokerConfig, str, Mapping[str, str]], Mapping[str, str]]
"""From a topic's name and its stored settings to those that are in force."""


def config_in_force(static: BrokerConfig, image: MetadataImage, node_id: int) -> BrokerConfig:
    """A node's own dynamic settings, over the cluster's, over those that it started with."""
    dynamic = image.broker_configs
    try:
        return static.with_overrides(
            dynamic.get(CLUSTER_DEFAULT, {}) | dynamic.get(str(node_id), {})
        )
    except ConfigError as error:
        # They were checked against the controller's static settings, which may differ.
        logger.error("Node %d cannot apply the dynamic settings: %s", node_id, error)
        return static


class MetadataCache:
    """The committed image, as the quorum's `ReplicatedState`. A snapshot replaces `image`."""

    def __init__(
        self,
        node_id: int,
        static_config: BrokerConfig,
        clock: Clock,
        overrides: TopicOverrides = lambda broker, name, stored: stored,
    ) -> None:
        self._overrides = overrides
        self.node_id = node_id
        self.static_config = static_config
        self.image = MetadataImage()
        self.changed = Signal(clock)
        self._subscribers: list[Callable[[MetadataDelta], object]] = []
        self._broker_config = static_config
        self._topic_configs: dict[bytes, TopicConfig] = {}

    def subscribe(self, callback: Callable[[MetadataDelta], object]) -> None:
        """Call back after each batch or snapshot, before anything else sees the new image."""
        self._subscribers.append(callback)

    def broker_config(self) -> BrokerConfig:
        return self._broker_config

    def topic_config(self, topic: TopicImage) -> TopicConfig:
        config = self._topic_configs.get(topic.id)
        if config is None:
            broker = self._broker_config
            config = TopicConfig.resolve(broker, self._overrides(broker, topic.name, topic.config))
            if self.image.topics_by_id.get(topic.id) is topic:
                self._topic_configs[topic.id] = config
        return config

    async def reached(self, offset: int, timeout_ms: int) -> bool:
        return await self.changed.until(lambda: self.image.offset >= offset, timeout_ms)

    def apply(self, values: Sequence[bytes], end_offset: int) -> None:
        at_once(self.apply_in_steps(values, end_offset))

    def apply_in_steps(
        self, values: Sequence[bytes], end_offset: int
    ) -> Generator[None, None, None]:
        delta, batch = MetadataDelta(), []
        for value in values:
            batch.append(decode(value))
            yield
        replay(self.image, batch, delta)
        self.image.offset = end_offset
        if values:
            self._publish(delta)
        self.changed.notify()

    def snapshot(self) -> Iterable[bytes]:
        return map(encode, snapshot(self.image.copy()))

    def restore_in_steps(
        self, values: Sequence[bytes], end_offset: int
    ) -> Generator[None, None, None]:
        old, new = self.image, MetadataImage()
        for value in values:
            replay(new, [decode(value)], MetadataDelta())
            yield
        new.offset = end_offset
        self.image = new
        self._publish(MetadataDelta.between(old, new))
        self.changed.notify()

    def _publish(self, delta: MetadataDelta) -> None:
        if delta.broker_configs:
            self._broker_config = config_in_force(self.static_config, self.image, self.node_id)
            self._topic_configs.clear()
        self._broker_config = self._broker_config.for_partitions(self.image.partition_count)
        for topic_id in (*delta.topic_configs, *(topic.id for topic in delta.removed_topics)):
            self._topic_configs.pop(topic_id, None)
        for callback in self._subscribers:
            callback(delta)
