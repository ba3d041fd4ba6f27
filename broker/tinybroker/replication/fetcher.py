"""Pulling all the partitions that this node follows on one leader."""

import contextlib
import logging

from tinybroker.client.channel import Channel, Unreachable
from tinybroker.metadata.image import PartitionKey
from tinybroker.ports.signal import Signal
from tinybroker.replication.context import Context
from tinybroker.replication.fetch_epochs import NEW_SESSION, next_epoch
from tinybroker.replication.follower import Follower
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.fetch_request import (
    FetchPartition,
    FetchRequest,
    FetchTopic,
    ForgottenTopic,
    ReplicaState,
)
from tinybroker_protocol.messages.fetch_response import FetchResponse

logger = logging.getLogger(__name__)

_FETCH_VERSION = 17
_FIRST_BACKOFF_MS = 10


class Fetcher:
    """One fetch session. After its first request, each names only the partitions that moved."""

    def __init__(self, context: Context, channel: Channel) -> None:
        self.channel = channel
        self.followers: dict[PartitionKey, Follower] = {}
        self._context = context
        self._stated: dict[PartitionKey, Follower] = {}  # whose position the leader holds
        self._unstated: dict[PartitionKey, None] = {}
        self._resting: dict[PartitionKey, Follower] = {}  # left out for a while after an error
        self._session_id = 0
        self._session_epoch = NEW_SESSION
        self._may_interrupt = False
        self._added = Signal(context.clock)
        self._task = context.tasks.spawn(self._run())

    def add(self, key: PartitionKey, follower: Follower) -> None:
        self.followers[key] = follower
        self._unstated[key] = None
        self._added.notify()
        if self._may_interrupt:
            self._may_interrupt = False
            self._context.tasks.spawn(self._interrupt())

    def remove(self, key: PartitionKey) -> None:
        del self.followers[key]
        self._resting.pop(key, None)
        self._unstated[key] = None

    def close(self) -> None:
        self.followers.clear()
        self._may_interrupt = False
        self._task.cancel()
        self.channel.close()

    async def _interrupt(self) -> None:
        """Any request behind a waiting fetch ends its wait."""
        if self.followers:
            with contextlib.suppress(Unreachable):
                await self.channel.call(ApiVersionsRequest(), self._timeout_ms(), 0)

    async def _run(self) -> None:
        backoff_ms = _FIRST_BACKOFF_MS
        while True:
            if await self._fetch():
                backoff_ms = _FIRST_BACKOFF_MS
                continue
            self._session_epoch = NEW_SESSION
            await self._added.wait(backoff_ms)
            backoff_ms = min(
                2 * backoff_ms, max(1, self._context.config().replica_fetch_backoff_ms)
            )

    async def _fetch(self) -> bool:
        while unflushed := self._unflushed():
            for key, follower in unflushed:
                try:
                    await follower.log.flush()
                except KafkaError as error:
                    self._rest(key, follower, error)
        request = self._next_request()
        self._may_interrupt = True
        try:
            response = await self.channel.call(request, self._timeout_ms(), _FETCH_VERSION)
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
        self._take(response)
        return bool(response.session_id)

    def _unflushed(self) -> list[tuple[PartitionKey, Follower]]:
        """Those whose settings demand a flush of records that the next fetch would vouch for."""
        return [
            (key, follower)
            for key in (self.followers if self._session_epoch == NEW_SESSION else self._unstated)
            if (follower := self.followers.get(key)) is not None
            and follower.log.settled_offset < follower.log.log_end_offset
            and key not in self._resting
        ]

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
        for key in self._unstated:
            follower = self.followers.get(key)
            if follower is not None and key not in self._resting:
                self._stated[key] = follower
                position = follower.position(config.replica_fetch_max_bytes)
                positions.setdefault(key[0], []).append(position)
            elif self._stated.pop(key, None) is not None:
                forgotten.setdefault(key[0], []).append(key[1])
        self._unstated.clear()
        return FetchRequest(
            replica_state=ReplicaState(
                replica_id=self._context.node_id, replica_epoch=self._context.broker_epoch
            ),
            max_wait_ms=config.replica_fetch_wait_max_ms,
            min_bytes=config.replica_fetch_min_bytes,
            max_bytes=config.replica_fetch_response_max_bytes,
            session_id=self._session_id,
            session_epoch=self._session_epoch,
            topics=[FetchTopic(topic_id=t, partitions=p) for t, p in positions.items()],
            forgotten_topics_data=[
                ForgottenTopic(topic_id=t, partitions=p) for t, p in forgotten.items()
            ],
        )

    def _take(self, response: FetchResponse) -> None:
        for topic in response.responses:
            for answer in topic.partitions:
                key = (topic.topic_id, answer.partition_index)
                follower = self._stated.get(key)
                if follower is None or follower is not self.followers.get(key):
                    continue  # the answer is to an epoch that has ended
                try:
                    if follower.take(answer):
                        self._unstated[key] = None
                        follower.failing = False
                except KafkaError as error:
                    self._rest(key, follower, error)

    def _rest(self, key: PartitionKey, follower: Follower, error: KafkaError) -> None:
        if self.followers.get(key) is not follower:
            return
        if not follower.failing:
            follower.failing = True
            log = follower.log
            logger.warning(
                "Cannot replicate %s-%d, and will retry: %s", log.topic, log.index, error
            )
        self._resting[key] = follower
        self._unstated[key] = None

        def resume() -> None:
            if self._resting.get(key) is follower and self.followers.get(key) is follower:
                del self._resting[key]
                self.add(key, follower)

        self._context.tasks.later(self._context.config().replica_fetch_backoff_ms, resume)
