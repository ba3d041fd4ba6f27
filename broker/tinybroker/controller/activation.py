"""What a controller has while it is active: its state, and the writing of it to the log."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from random import Random
from typing import Any

from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.operation import ControllerContext, NodeView, ReplicaLogEnd
from tinybroker.controller.partitions.reconcile import reconcile
from tinybroker.controller.raft.driver import Quorum
from tinybroker.metadata.cache import config_in_force
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import NO_LEADER, MetadataImage, PartitionKey
from tinybroker.metadata.records import Record, encode
from tinybroker.metadata.replay import replay
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks, shielded
from tinybroker_protocol.errors import KafkaError


class ControllerState:
    """The image with the controller's own uncommitted records applied.

    Running ahead of the log lets operations share a commit. It is dropped when the node resigns.
    """

    def __init__(
        self,
        node_id: int,
        image: MetadataImage,
        static: BrokerConfig,
        random: Random,
        nodes: NodeView,
    ) -> None:
        self.image = image
        self.config = config_in_force(static, image, node_id).for_partitions(image.partition_count)
        self.leaderless: dict[PartitionKey, dict[int, ReplicaLogEnd]] = {}
        self.node_id = node_id
        self._static = static
        self._random = random
        self._nodes = nodes

    def context(self, version: int = 0) -> ControllerContext:
        return ControllerContext(
            self.image, self.config, self._random, version, self._nodes, self.leaderless
        )

    def accept(
        self, records: Sequence[Record], revisit: Iterable[PartitionKey] = ()
    ) -> tuple[list[Record], MetadataDelta]:
        """Apply an operation's records, then those that follow from them, and return the latter.

        `revisit` names partitions to reconcile though no record touches them.
        """
        image, delta = self.image, MetadataDelta()
        replay(image, records, delta)
        if delta.broker_configs:
            self.config = config_in_force(self._static, image, self.node_id)
        self.config = self.config.for_partitions(image.partition_count)
        for topic in delta.removed_topics:
            for index in range(len(topic.partitions)):
                self.leaderless.pop((topic.id, index), None)
        keys = dict.fromkeys((*revisit, *self._affected(delta)))
        following = reconcile(self.context(), keys)
        replay(image, following, delta)
        for key in keys:
            if image.topics_by_id[key[0]].partitions[key[1]].leader == NO_LEADER:
                self.leaderless.setdefault(key, {})
            else:
                self.leaderless.pop(key, None)
        return following, delta

    def all_partitions(self) -> list[PartitionKey]:
        return [(topic.id, index) for topic, index, _ in self.image.partitions()]

    def _affected(self, delta: MetadataDelta) -> list[PartitionKey]:
        if delta.brokers or delta.broker_configs:
            return self.all_partitions()
        keys = list(delta.partitions)
        for topic_id in delta.topic_configs:
            count = len(self.image.topics_by_id[topic_id].partitions)
            keys.extend((topic_id, index) for index in range(count))
        return keys


class Activation:
    """One unbroken period as the active controller, until it resigns or a write fails.

    It keeps the controller's state and the metadata log in step, and its tasks end with it.
    """

    def __init__(
        self,
        state: ControllerState,
        quorum: Quorum,
        clock: Clock,
        tasks: Tasks,
        on_end: Callable[[], object],
    ) -> None:
        self.state = state
        self._tasks = tasks
        self.clock = clock
        self._quorum = quorum
        self._subscribers: list[Callable[[MetadataDelta], object]] = []
        self._running: dict[asyncio.Task[None], None] = {}
        self._last_write: asyncio.Future[None] | None = None
        self._ended: KafkaError | None = None
        self._on_end = on_end

    @property
    def image(self) -> MetadataImage:
        return self.state.image

    @property
    def config(self) -> BrokerConfig:
        return self.state.config

    def subscribe(self, callback: Callable[[MetadataDelta], object]) -> None:
        """Call back after each write, which is not yet committed. The callback must not write."""
        self._subscribers.append(callback)

    def write(self, records: Sequence[Record], revisit: Iterable[PartitionKey] = ()) -> None:
        """Append the records, and all that follows from them, as one batch.

        If the log refuses them, the state is ahead of it for good, and so the activation ends.
        """
        if self._ended is not None:
            return
        values = [encode(record) for record in records]
        try:
            following, delta = self.state.accept(records, revisit)
            values += map(encode, following)
        except Exception as error:
            raise AssertionError("the controller's own records do not replay") from error
        if values:
            try:
                self.image.offset = self._quorum.append(values)
            except KafkaError as error:
                self.end(error)
                return
            self._last_write = self._quorum.committed(self.image.offset)
        for callback in self._subscribers:
            callback(delta)

    async def committed(self) -> None:
        """Wait until all that was written so far is committed. Raises `KafkaError`."""
        ended = self._ended
        if self._last_write is not None:
            await shielded(self._last_write)
        if ended is not None:
            raise ended

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.spawn(work)
        if self._ended is not None:
            task.cancel()
        self._running[task] = None
        task.add_done_callback(self._running.pop)

    def end(self, reason: KafkaError) -> None:
        self._ended = reason
        for task in self._running:
            task.cancel()
        self._on_end()
