"""What a coordinator is, and the runtime that keeps a shard of it for each partition led here."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.coordinators.runtime.records import CoordinatorResult
from tinybroker.coordinators.runtime.shard import S, Shard
from tinybroker.coordinators.runtime.topic import CoordinatorTopic, partition_for
from tinybroker.log.replication.leader_log import LeaderLog
from tinybroker.log.storage.directory_io import ColdRead
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports import Ports
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import TimeAccount
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.write_txn_markers_request import WritableTxnMarker
from tinybroker_protocol.messages.write_txn_markers_response import WritableTxnMarkerResult

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Most loads end sooner than a client that was told to retry would come back.
LOAD_WAIT_MS = 500
_LOAD_RETRY_MS = 200
_WARNING_INTERVAL_MS = 10_000


class CoordinatorHost(NamedTuple):
    """What a node gives each coordinator: the means to be a client of the cluster."""

    ports: Ports
    tasks: Tasks
    metadata: MetadataCache
    dialer: Dialer
    ask_controller: Callable[[Any, int], Awaitable[Any]]  # a request, and a time-out in ms
    write_marker_here: Callable[[WritableTxnMarker], Awaitable[WritableTxnMarkerResult]]


class Sweep(NamedTuple, Generic[S]):
    """Periodic work on each shard, such as expiry. After a `KafkaError`, it is due next time."""

    interval_ms: Callable[[BrokerConfig], int]
    visit: Callable[[Shard[S]], Awaitable[None]]
    finished: Callable[[], Awaitable[object]] | None = None  # waits for tasks that visits began


class Coordinator(Protocol[S]):
    """Serves the keys of one internal topic, with a state of type `S` for each partition.

    Every answer, and every refusal, waits until the state that it came from is committed.
    """

    TOPIC: ClassVar[CoordinatorTopic]
    runtime: "CoordinatorRuntime[S]"

    def __init__(self, host: CoordinatorHost) -> None: ...

    def new_state(self) -> S:
        """The state of an empty log."""

    def sweeps(self) -> Sequence[Sweep[S]]: ...

    def on_loaded(self, shard: Shard[S]) -> None:
        """The whole log is replayed: resume what the last coordinator left unfinished."""

    def on_unloaded(self, shard: Shard[S]) -> None:
        """The leadership is over: release whoever waits for the shard."""

    async def replace(self, shard: Shard[S], target: S) -> None:
        """Write the records that turn the shard's state into `target`. New requests wait."""


class CoordinatorRuntime(Generic[S]):
    """Runs one coordinator on this node. It is the `LeadershipListener` of its topic.

    A shard is handed out only when it is loaded, and not while it is being replaced.
    """

    def __init__(self, coordinator: Coordinator[S], host: CoordinatorHost) -> None:
        self._coordinator = coordinator
        self._topic = coordinator.TOPIC
        self._clock = host.ports.clock
        self._tasks = host.tasks
        self._metadata = host.metadata
        self._loading: dict[int, Shard[S]] = {}
        self._loaded: dict[int, Shard[S]] = {}
        self._failures: dict[int, str] = {}
        self._replacing = False
        self._quiet_until_ms = 0
        self._loading_account = TimeAccount()
        self._changed = Signal(self._clock)

    def start(self) -> None:
        for sweep in self._coordinator.sweeps():
            interval_ms = partial(self._setting, sweep.interval_ms)
            self._tasks.every(interval_ms, partial(self.visit_all, sweep.visit))

    async def catch_up(self) -> None:
        """Run every sweep now, and to its end."""
        with suppress(KafkaError):  # a partition that is slow to load gets its turn next time
            await self.all_shards()
        for sweep in self._coordinator.sweeps():
            await self.visit_all(sweep.visit)
            if sweep.finished:
                await sweep.finished()

    async def visit_all(self, visit: Callable[[Shard[S]], Awaitable[None]]) -> None:
        for shard in self.loaded_shards():
            with suppress(KafkaError):
                await visit(shard)

    async def replace(self, targets: Mapping[int, S]) -> None:
        """Give each shard the state that `targets` has for its partition, or else an empty one.

        It is done by writing records, so the log keeps its offsets and epochs, and followers need
        to know nothing of it. After a `KafkaError` a part may be done, and it can be repeated.
        """
        coordinator, shards = self._coordinator, await self.all_shards()
        self._replacing = True
        try:
            for shard in shards:
                await coordinator.replace(shard, targets.get(shard.index, coordinator.new_state()))
        finally:
            self._replacing = False
            self._changed.notify()
        for shard in shards:
            await shard.committed()

    def elected(self, log: LeaderLog) -> None:
        self.resigned(log.partition)
        shard = self._loading[log.partition] = Shard(
            log,
            self._coordinator.new_state(),
            formats=self._topic.formats,
            clock=self._clock,
            tasks=self._tasks,
            commit_timeout_ms=partial(self._setting, self._topic.commit_timeout_ms),
        )
        if log.log_start_offset == log.log_end_offset:
            self._load(shard)
        else:
            self._load_in_turn(shard)

    def resigned(self, index: int) -> None:
        self._failures.pop(index, None)
        if shard := self._loading.pop(index, None):
            shard.close()
        if shard := self._loaded.pop(index, None):
            shard.close()
            self._coordinator.on_unloaded(shard)
        self._changed.notify()

    def index_for(self, key: str) -> int:
        topic = self._metadata.image.topics.get(self._topic.name)
        if topic is None:
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE)
        return partition_for(key, len(topic.partitions))

    async def run(self, key: str, operation: Callable[[S], CoordinatorResult[T]]) -> T:
        shard = await self.shard_for(key)
        return await shard.run(operation)

    async def shard_for(self, key: str) -> Shard[S]:
        if self._topic.name not in self._metadata.image.topics:
            # It sends the client to FindCoordinator, which creates the topic.
            raise KafkaError(ErrorCode.NOT_COORDINATOR)
        return await self.shard_at(self.index_for(key))

    def ready_shard(self, key: str) -> Shard[S] | None:
        """What `shard_for` would return without a wait or an error, if anything."""
        if self._replacing or self._topic.name not in self._metadata.image.topics:
            return None
        return self._loaded.get(self.index_for(key))

    async def shard_at(self, index: int) -> Shard[S]:
        if self._replacing or index in self._loading:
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

    def require_room(self, code: ErrorCode, growth: int) -> None:
        """Raise `code` if the shards together may not hold `growth` more bytes."""
        if growth <= 0:
            return
        held = sum(shard.state.held_bytes for shard in self._loaded.values())
        if held + growth <= (limit := self._metadata.broker_config().max_coordinator_bytes):
            return
        message = (
            f"The {self._topic.key_name} coordinator holds {held} bytes,"
            f" and {growth} more would exceed max.coordinator.bytes ({limit})."
        )
        if (now_ms := self._clock.monotonic_ms()) >= self._quiet_until_ms:
            self._quiet_until_ms = now_ms + _WARNING_INTERVAL_MS
            logger.warning("A request is refused. %s", message)
        raise KafkaError(code, message)

    def _setting(self, read: Callable[[BrokerConfig], int]) -> int:
        return read(self._metadata.broker_config())

    async def _wait_for_load(self, done: Callable[[], bool]) -> None:
        if not await self._changed.until(lambda: done() and not self._replacing, LOAD_WAIT_MS):
            raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)

    def _load_in_turn(self, shard: Shard[S]) -> None:
        """A node that takes over from another loads many shards at once, on one account."""

        async def load() -> None:
            self._load(shard)

        self._tasks.spawn_sliced(load(), self._loading_account)

    def _load(self, shard: Shard[S]) -> None:
        if not shard.active:
            return
        try:
            is_loaded = shard.load_slice()
        except ColdRead:
            self._tasks.spawn_sliced(self._load_from_disk(shard), self._loading_account)
        except KafkaError as error:
            self._load_failed(shard, error)
        else:
            if not is_loaded:
                self._load_in_turn(shard)
                return
            self._loaded[shard.index] = shard
            self._coordinator.on_loaded(shard)
            del self._loading[shard.index]
            self._changed.notify()

    async def _load_from_disk(self, shard: Shard[S]) -> None:
        try:
            await shard.load_slice_from_disk()
        except KafkaError as error:
            if shard.active:
                self._load_failed(shard, error)
        else:
            self._load(shard)

    def _load_failed(self, shard: Shard[S], error: KafkaError) -> None:
        if error.code == ErrorCode.KAFKA_STORAGE_ERROR:
            # A shortage, which passes: a log that has failed ends the leadership.
            self._tasks.later(_LOAD_RETRY_MS, lambda: self._load(shard))
            return
        self._failures[shard.index] = f"cannot load {self._topic.name}-{shard.index}: {error}"
        logger.error("%s", self._failures[shard.index])
        del self._loading[shard.index]
        self._changed.notify()
