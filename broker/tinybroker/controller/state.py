"""The active controller's state: the image with its own uncommitted records applied."""

from collections.abc import Iterable, Sequence
from random import Random

from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.operation import Context, Nodes, Position
from tinybroker.controller.settling import settle
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import NO_LEADER, Image, PartitionKey
from tinybroker.metadata.records import Record
from tinybroker.metadata.replay import replay
from tinybroker.metadata.view import config_in_force


class ControllerState:
    """Running ahead of the log lets operations share a commit. It is dropped with leadership."""

    def __init__(
        self, node_id: int, image: Image, static: BrokerConfig, random: Random, nodes: Nodes
    ) -> None:
        self.image = image
        self.config = config_in_force(static, image, node_id).for_partitions(image.partition_count)
        self.leaderless: dict[PartitionKey, dict[int, Position]] = {}
        self._node_id = node_id
        self._static = static
        self._random = random
        self._nodes = nodes

    def context(self, version: int = 0) -> Context:
        return Context(self.image, self.config, self._random, version, self._nodes, self.leaderless)

    def accept(
        self, records: Sequence[Record], revisit: Iterable[PartitionKey] = ()
    ) -> tuple[list[Record], Delta]:
        """Apply an operation's records, then those that follow from them, and return the latter.

        `revisit` names partitions to settle though no record touches them.
        """
        image, delta = self.image, Delta()
        replay(image, records, delta)
        if delta.broker_configs:
            self.config = config_in_force(self._static, image, self._node_id)
        self.config = self.config.for_partitions(image.partition_count)
        for topic in delta.removed_topics:
            for index in range(len(topic.partitions)):
                self.leaderless.pop((topic.id, index), None)
        keys = dict.fromkeys((*revisit, *self._affected(delta)))
        following = settle(self.context(), keys)
        replay(image, following, delta)
        for key in keys:
            if image.topics_by_id[key[0]].partitions[key[1]].leader == NO_LEADER:
                self.leaderless.setdefault(key, {})
            else:
                self.leaderless.pop(key, None)
        return following, delta

    def all_partitions(self) -> list[PartitionKey]:
        return [(topic.id, index) for topic, index, _ in self.image.partitions()]

    def _affected(self, delta: Delta) -> list[PartitionKey]:
        if delta.brokers or delta.broker_configs:
            return self.all_partitions()
        keys = list(delta.partitions)
        for topic_id in delta.topic_configs:
            count = len(self.image.topics_by_id[topic_id].partitions)
            keys.extend((topic_id, index) for index in range(count))
        return keys
