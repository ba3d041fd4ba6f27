"""Keeps a state machine for each partition of a coordinator's topic that this node leads."""

import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from tinybroker.coordination.keys import partition_for
from tinybroker.coordination.records import Outcome, RecordFormats
from tinybroker.coordination.shard import S, Shard
from tinybroker.metadata.view import MetadataView
from tinybroker.ports import Ports
from tinybroker.ports.log import LeaderLog
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Most loads end sooner than a client that was told to retry would come back.
LOAD_WAIT_MS = 500
_LOAD_RETRY_MS = 200


class Runtime(Generic[S]):
    """A `LeadershipListener`. `on_loaded` may be called from within `elected`."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        metadata: MetadataView,
        *,
        topic: str,
        formats: RecordFormats,
        new_state: Callable[[], S],
        commit_timeout_ms: Callable[[], int],
        on_loaded: Callable[[Shard[S]], None],
        on_unloaded: Callable[[Shard[S]], None],
    ) -> None:
        self._clock = ports.clock
        self._tasks = tasks
        self._metadata = metadata
        self._topic = topic
        self._formats = formats
        self._new_state = new_state
        self._commit_timeout_ms = commit_timeout_ms
        self._on_loaded = on_loaded
        self._on_unloaded = on_unloaded
        self._loading: dict[int, Shard[S]] = {}
        self._loaded: dict[int, Shard[S]] = {}
        self._failures: dict[int, str] = {}
        self._changed = Signal(ports.clock)

    def elected(self, log: LeaderLog) -> None:
        self.resigned(log.index)
        shard = self._loading[log.index] = Shard(
            log,
            self._new_state(),
            formats=self._formats,
            clock=self._clock,
            tasks=self._tasks,
            commit_timeout_ms=self._commit_timeout_ms,
        )
        if log.log_start_offset == log.log_end_offset:
            self._load(shard)
        else:
            self._tasks.soon(lambda: self._load(shard))

    def resigned(self, index: int) -> None:
        self._failures.pop(index, None)
        if shard := self._loading.pop(index, None):
            shard.close()
        if shard := self._loaded.pop(index, None):
            shard.close()
            self._on_unloaded(shard)
        self._changed.notify()

    def index_for(self, key: str) -> int:
        topic = self._metadata.image.topics.get(self._topic)
        if topic is None:
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE)
        return partition_for(key, len(topic.partitions))

    async def run(self, key: str, operation: Callable[[S], Outcome[T]]) -> T:
        shard = await self.shard_for(key)
        return await shard.run(operation)

    async def shard_for(self, key: str) -> Shard[S]:
        if self._topic not in self._metadata.image.topics:
            # It sends the client to FindCoordinator, which creates the topic.
            raise KafkaError(ErrorCode.NOT_COORDINATOR)
        return await self.shard_at(self.index_for(key))

    async def shard_at(self, index: int) -> Shard[S]:
        if index in self._loading:
            await self._wait_for_load(lambda: index not in self._loading)
        if shard := self._loaded.get(index):
            return shard
        if failure := self._failures.get(index):
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, failure)
        raise KafkaError(ErrorCode.NOT_COORDINATOR)

    async def all_shards(self) -> list[Shard[S]]:
        await self._wait_for_load(lambda: not self._loading)
        return self.loaded_shards()

    def loaded_shards(self) -> list[Shard[S]]:
        return list(self._loaded.values())

    async def _wait_for_load(self, done: Callable[[], bool]) -> None:
        if not await self._changed.until(done, LOAD_WAIT_MS):
            raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)

    def _load(self, shard: Shard[S]) -> None:
        if not shard.active:
            return
        try:
            if not shard.load_slice():
                self._tasks.soon(lambda: self._load(shard))
                return
        except KafkaError as error:
            if error.code == ErrorCode.KAFKA_STORAGE_ERROR:
                # A shortage, which passes: a log that has failed ends the leadership.
                self._tasks.later(_LOAD_RETRY_MS, lambda: self._load(shard))
                return
            self._failures[shard.index] = f"cannot load {self._topic}-{shard.index}: {error}"
            logger.error("%s", self._failures[shard.index])
        else:
            self._loaded[shard.index] = shard
            self._on_loaded(shard)
        del self._loading[shard.index]
        self._changed.notify()
