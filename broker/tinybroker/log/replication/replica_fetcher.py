"""Following: pulling records from the leaders of this node's other replicas."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable
from functools import partial

from tinybroker.config.address import Address
from tinybroker.log.replication.context import ReplicaContext
from tinybroker.log.replication.fetch_epochs import NEW_SESSION, next_epoch
from tinybroker.log.replication.follower_partition import NO_ROOM, FollowerPartition
from tinybroker.log.replication.throttle import is_listed
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.image import PartitionKey, PartitionState
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import pause
from tinybroker.ports.tasks import shielded
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker.rpc.pool import ConnectionPool
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import ApiVersionsRequest, FetchResponse
from tinybroker_protocol.messages.fetch_request import (
    FetchPartition,
    FetchRequest,
    FetchTopic,
    ForgottenTopic,
    ReplicaState,
)

logger = logging.getLogger(__name__)

_FETCH_VERSION = 17
_FIRST_BACKOFF_MS = 10
_FLUSH_PATIENCE_MS = 20
MOST_ADDED_PER_FETCH = 500  # the leader may have to open each, in the turn that serves the fetch


class ReplicaFetcher:
    """A long poll of one leader. After the first, a request names only partitions that moved.

    A partition that waits for the disk or the throttle is left out of the requests, so that the
    others go on.
    """

    def __init__(self, context: ReplicaContext, pool: ConnectionPool[int], leader_id: int) -> None:
        self._pool = pool
        self._leader_id = leader_id
        self.followers: dict[PartitionKey, FollowerPartition] = {}
        self._context = context
        self._stated: dict[PartitionKey, FollowerPartition] = {}  # whose position the leader holds
        self._unstated: dict[PartitionKey, None] = {}
        self._delayed: dict[PartitionKey, FollowerPartition] = {}  # left out after an error
        self._flushing: dict[FollowerPartition, asyncio.Task[None]] = {}
        self._session_id = 0
        self._session_epoch = NEW_SESSION
        self._may_interrupt = False
        self._added = Signal(context.clock)
        self._task = context.tasks.spawn_sliced(self._run())

    def add(self, key: PartitionKey, follower: FollowerPartition) -> None:
        self.followers[key] = follower
        self._unstated[key] = None
        self._added.notify()
        if self._may_interrupt:
            self._may_interrupt = False
            self._context.tasks.spawn(self._interrupt())

    def remove(self, key: PartitionKey) -> None:
        del self.followers[key]
        self._delayed.pop(key, None)
        self._unstated[key] = None

    def close(self) -> None:
        self.followers.clear()
        self._may_interrupt = False
        self._task.cancel()
        self._pool.disconnect(self._leader_id)

    async def _interrupt(self) -> None:
        """Any request behind a waiting fetch ends its wait."""
        if self.followers:
            with contextlib.suppress(Unreachable):
                channel = self._pool.channel(self._leader_id)
                await channel.call(ApiVersionsRequest(), self._timeout_ms(), 0)

    async def _run(self) -> None:
        longest_ms = max(1, self._context.config().replica_fetch_backoff_ms)
        backoff = ExponentialBackoff(_FIRST_BACKOFF_MS, longest_ms)
        while True:
            if await self._fetch():
                backoff.reset()
                continue
            self._session_epoch = NEW_SESSION
            await self._added.wait(backoff.next_ms())

    async def _fetch(self) -> bool:
        if flushes := self._start_flushes():
            flushed = asyncio.gather(*flushes, return_exceptions=True)
            await self._context.clock.wait(flushed, _FLUSH_PATIENCE_MS)
            self._start_flushes()  # of those added meanwhile, which nothing else would restate
        request = self._next_request()
        self._may_interrupt = True
        try:
            channel = self._pool.channel(self._leader_id)
            response = await channel.call(request, self._timeout_ms(), _FETCH_VERSION)
        except Unreachable as error:
            logger.debug("A replica fetch failed: %s", error)
            return False
        finally:
            self._may_interrupt = False
        if response.error_code:
            return False
        self._session_id = response.session_id
        self._session_epoch = (
            next_epoch(self._session_epoch) if response.session_id else NEW_SESSION
        )
        await self._take(response)
        return bool(response.session_id)

    def _start_flushes(self) -> "list[asyncio.Task[None]]":
        spawn = self._context.tasks.spawn
        started = {each: spawn(self._flush(key, each)) for key, each in self._unflushed()}
        self._flushing |= started
        return list(started.values())

    def _unflushed(self) -> list[tuple[PartitionKey, FollowerPartition]]:
        """Those whose settings demand a flush of records that the next fetch would vouch for."""
        return [
            (key, follower)
            for key in (self.followers if self._session_epoch == NEW_SESSION else self._unstated)
            if (follower := self.followers.get(key)) is not None
            and follower.log.acknowledgeable_offset < follower.log.log_end_offset
            and key not in self._delayed
            and follower not in self._flushing
        ]

    async def _flush(self, key: PartitionKey, follower: FollowerPartition) -> None:
        try:
            await self._restate_after(key, follower, follower.log.flush())
        finally:
            del self._flushing[follower]

    async def _restate_after(
        self, key: PartitionKey, follower: FollowerPartition, work: Awaitable[None]
    ) -> None:
        try:
            await work
        except KafkaError as error:
            self._delay(key, follower, error)
        else:
            self._restate(key, follower)

    def _restate(self, key: PartitionKey, follower: FollowerPartition) -> None:
        if self.followers.get(key) is follower:
            self.add(key, follower)

    def _is_throttled(self, follower: FollowerPartition) -> bool:
        listed = follower.log.config.follower_throttled
        return bool(listed) and is_listed(listed, follower.log.partition, self._context.node_id)

    def _allowed_bytes(self, key: PartitionKey, follower: FollowerPartition) -> int | None:
        """None while the throttle holds it back."""
        most, throttle = (
            self._context.config().replica_fetch_max_bytes,
            self._context.follower_throttle,
        )
        if not (follower.is_behind and self._is_throttled(follower)):
            return most
        if throttle.holds_back(follower, partial(self._restate, key, follower)):
            return None
        return min(most, throttle.most_bytes())

    def _timeout_ms(self) -> int:
        config = self._context.config()
        return config.replica_fetch_wait_max_ms + config.replica_socket_timeout_ms

    def _next_request(self) -> FetchRequest:
        config = self._context.config()
        if self._session_epoch == NEW_SESSION:
            self._stated.clear()
            self._unstated = dict.fromkeys(self.followers)
        positions: dict[bytes, list[FetchPartition]] = {}
        forgotten: dict[bytes, list[int]] = {}
        unstated, self._unstated = self._unstated, {}
        most_stated, has_more = len(self._stated) + MOST_ADDED_PER_FETCH, False
        for key in unstated:
            follower = self.followers.get(key)
            if len(self._stated) >= most_stated and key not in self._stated:
                self._unstated[key], has_more = None, True
            elif (
                follower is not None
                and key not in self._delayed
                and not follower.log.cuts_pending
                and follower.log.acknowledgeable_offset >= follower.log.log_end_offset
                and (max_bytes := self._allowed_bytes(key, follower)) is not None
            ):
                self._stated[key] = follower
                position = follower.position(max_bytes)
                positions.setdefault(key[0], []).append(position)
                if position.partition_max_bytes == NO_ROOM:
                    self._unstated[key] = None  # by the next fetch, there may be room
            elif self._stated.pop(key, None) is not None:
                forgotten.setdefault(key[0], []).append(key[1])
        return FetchRequest(
            replica_state=ReplicaState(
                replica_id=self._context.node_id, replica_epoch=self._context.broker_epoch
            ),
            max_wait_ms=0 if has_more else config.replica_fetch_wait_max_ms,
            min_bytes=config.replica_fetch_min_bytes,
            max_bytes=config.replica_fetch_response_max_bytes,
            session_id=self._session_id,
            session_epoch=self._session_epoch,
            topics=[FetchTopic(topic_id=t, partitions=p) for t, p in positions.items()],
            forgotten_topics_data=[
                ForgottenTopic(topic_id=t, partitions=p) for t, p in forgotten.items()
            ],
        )

    async def _take(self, response: FetchResponse) -> None:
        for topic in response.responses:
            for answer in topic.partitions:
                await pause()
                key = (topic.topic_id, answer.partition_index)
                follower = self._stated.get(key)
                if follower is None or follower is not self.followers.get(key):
                    continue  # the answer is to an epoch that has ended
                if answer.records and self._is_throttled(follower):
                    self._context.follower_throttle.record(len(answer.records))
                try:
                    if follower.take(answer):
                        self._unstated[key] = None
                        follower.failing = False
                except KafkaError as error:
                    self._delay(key, follower, error)
                if follower.change is not None:
                    change, follower.change = shielded(follower.change), None
                    self._context.tasks.spawn(self._restate_after(key, follower, change))

    def _delay(self, key: PartitionKey, follower: FollowerPartition, error: KafkaError) -> None:
        if self.followers.get(key) is not follower:
            return
        if not follower.failing:
            follower.failing = True
            log = follower.log
            logger.warning(
                "Cannot replicate %s-%d, and will retry: %s", log.topic, log.partition, error
            )
        self._delayed[key] = follower
        self._unstated[key] = None

        def resume() -> None:
            if self._delayed.get(key) is follower and self.followers.get(key) is follower:
                del self._delayed[key]
                self.add(key, follower)

        self._context.tasks.later(self._context.config().replica_fetch_backoff_ms, resume)


class ReplicaFetcherManager:
    """A node has a fetcher for each leader that it follows, and none for the rest."""

    def __init__(self, dialer: Dialer, metadata: MetadataCache) -> None:
        self._pool = ConnectionPool(dialer, self._address_of)
        self._metadata = metadata
        self._followers: dict[PartitionKey, FollowerPartition] = {}
        self._fetchers: dict[int, ReplicaFetcher] = {}

    def follow(self, context: ReplicaContext, log: UnifiedLog, state: PartitionState) -> None:
        key, leader_id = (log.topic_id, log.partition), state.leader
        if self.follows(key, state.leader_epoch):
            return
        self.stop(key)
        if leader_id not in self._fetchers:
            self._fetchers[leader_id] = ReplicaFetcher(context, self._pool, leader_id)
        follower = FollowerPartition(log, leader_id, state.leader_epoch, state.clean_since_epoch)
        follower.is_behind = context.node_id not in state.isr
        self._followers[key] = follower
        self._fetchers[leader_id].add(key, follower)

    def follower(self, key: PartitionKey) -> FollowerPartition | None:
        return self._followers.get(key)

    def follows(self, key: PartitionKey, leader_epoch: int) -> bool:
        follower = self._followers.get(key)
        return follower is not None and follower.leader_epoch == leader_epoch

    def stop(self, key: PartitionKey) -> None:
        follower = self._followers.pop(key, None)
        if follower is None:
            return
        follower.resign()
        fetcher = self._fetchers[follower.leader_id]
        fetcher.remove(key)
        if not fetcher.followers:
            self._fetchers.pop(follower.leader_id).close()

    def brokers_changed(self) -> None:
        """A node may have come back at another address."""
        self._pool.prune()

    def close(self) -> None:
        for fetcher in self._fetchers.values():
            fetcher.close()
        for follower in self._followers.values():
            follower.resign()
        self._fetchers.clear()
        self._followers.clear()

    def _address_of(self, leader_id: int) -> Address | None:
        broker = self._metadata.image.brokers.get(leader_id)
        return None if broker is None else broker.address
