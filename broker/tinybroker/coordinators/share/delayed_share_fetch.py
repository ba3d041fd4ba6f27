"""Serving one request of a share session: its acknowledgements, and then the wait for records."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker.coordinators.share import acknowledgements
from tinybroker.coordinators.share.manager import GroupPartitions, for_client
from tinybroker.coordinators.share.partition_leader import SharePartitionLeader
from tinybroker.coordinators.share.sessions import ShareSession
from tinybroker.coordinators.share.share_partition import Acquisition
from tinybroker.log.fetch.delayed_fetch import FetchConnection
from tinybroker.log.replication.leader_partition import FindLeader
from tinybroker.log.storage.directory_io import ColdRead
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import Paced
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ShareFetchRequest

MAX_LOCKS = 1_000_000  # on a node. Beyond it, fetches find no records until some locks end.
RECORD_LIMIT = 1  # the acquire mode in which `max_records` is exact (KIP-1206)

_LOAD_WAIT_MS = 500  # even for a fetch that would not wait for records
_ERROR_WAIT_MS = 50  # since a client asks again at once


class Delivery(NamedTuple):
    """The records that a fetch has acquired in one partition."""

    partition: SharePartitionLeader
    acquisition: Acquisition
    batches: list[memoryview]


class DelayedShareFetch:
    """Call `acknowledge` and `fetch` as needed, and then `complete`, before reading the results."""

    def __init__(self, session: ShareSession, group: GroupPartitions, leader: FindLeader) -> None:
        self.config = group.config()
        self.acknowledged: dict[TopicIdPartition, KafkaError | None] = {}
        self.errors: dict[TopicIdPartition, KafkaError] = {}
        self.deliveries: dict[TopicIdPartition, Delivery] = {}
        self._session = session
        self._group = group
        self._find_leader = leader
        self._clock = group.context.clock
        self._usage = group.context.usage
        self._partitions: dict[TopicIdPartition, SharePartitionLeader] = {}
        self._unsaved: dict[SharePartitionLeader, int] = {}  # the version that the answer needs
        self._acknowledging: dict[SharePartitionLeader, int] = {}
        self._signal = Signal(self._clock)
        self._has_news = self._is_forced = False
        self._record_bytes = 0

    def changed(self, *, wake: bool) -> None:
        self._has_news = True
        self._signal.notify()

    def force_complete(self) -> None:
        """Wait no longer for records."""
        self._is_forced = True
        self._signal.notify()

    def acknowledge(
        self,
        key: TopicIdPartition,
        batches: Sequence[acknowledgements.AcknowledgementBatch],
        *,
        may_renew: bool,
    ) -> None:
        try:
            acknowledgements.validate(batches, may_renew=may_renew)
            leader = self._find_leader(*key, -1)
            if batches:
                partition = self._group.partitions.get(key)
                if partition is None or partition.leader is not leader or not partition.is_loaded:
                    message = "The member has acquired nothing from this leader."
                    raise KafkaError(ErrorCode.INVALID_RECORD_STATE, message)
                partition.acknowledge(self._session.member_id, batches, self.config)
                self._acknowledging[partition] = self._unsaved[partition] = partition.version
        except KafkaError as error:
            self.acknowledged[key] = error
        else:
            self.acknowledged.setdefault(key, None)

    async def fetch(
        self,
        request: ShareFetchRequest,
        added: Iterable[TopicIdPartition],
        connection: FetchConnection,
    ) -> None:
        """`added` are new to the session. An operator may have changed what is known of those."""
        started_ms = self._clock.monotonic_ms()
        self._session.fetches += 1
        for key in added:
            if partition := self._group.partitions.get(key):
                partition.save()
                self._unsaved[partition] = partition.version
        try:
            await self._open_partitions()
            if any(not each.is_loaded for each in self._partitions.values()):
                loads = dict.fromkeys(self._partitions.values(), 1)
                await self._group.persister.settle(loads, _LOAD_WAIT_MS)
            while True:
                self._has_news = False
                await self._open_partitions()
                wait_ms = min(request.max_wait_ms, _ERROR_WAIT_MS if self.errors else 1 << 31)
                left_ms = started_ms + wait_ms - self._clock.monotonic_ms()
                is_last = left_ms <= 0 or self._is_forced or not self._session.is_open
                if is_last or request.min_bytes <= 1 or await self._has_bytes(request.min_bytes):
                    await self._acquire(request, connection)
                if is_last or self.deliveries or request.min_bytes <= 0:
                    return
                await self._signal.until(lambda: self._has_news or self._is_forced, left_ms)
        except BaseException:
            self._usage.record_bytes -= self._record_bytes
            raise
        finally:
            for partition in self._partitions.values():
                self._stop_watching(partition)

    async def complete(self, timeout_ms: int) -> None:
        """Wait for the coordinator, and keep only the results that it has committed."""
        try:
            await self._group.persister.settle(self._unsaved, timeout_ms)
        finally:
            self._usage.record_bytes -= self._record_bytes
        for partition, version in self._acknowledging.items():
            if partition.saved_version < version:
                message = "The group's coordinator has not confirmed the acknowledgement in time."
                late = KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message)
                self.acknowledged[partition.key] = for_client(partition.error or late)
        now_ms = self._clock.monotonic_ms()
        for key, (partition, acquisition, _) in list(self.deliveries.items()):
            is_held = not partition.error and now_ms < acquisition.lock.deadline_ms
            if not is_held or partition.saved_version < self._unsaved[partition]:
                partition.take_back(lambda lock: lock is acquisition.lock)  # noqa: B023
                del self.deliveries[key]

    async def _open_partitions(self) -> None:
        """Watch each partition of the session, or note why it cannot be read."""
        async for key in Paced(self._session.partitions):
            if key in self.errors or not self._session.is_open:
                continue
            former = self._partitions.get(key)
            try:
                leader = self._find_leader(*key, -1)
                if former and former.error and former.error.code != ErrorCode.FENCED_STATE_EPOCH:
                    raise for_client(former.error)
                partition = self._partitions[key] = self._group.open(key[0], leader)
                partition.watchers[self] = None
                leader.commit_watchers[self] = True
            except KafkaError as error:
                self.errors[key] = error
                if former is not None:
                    self._stop_watching(self._partitions.pop(key))

    def _stop_watching(self, partition: SharePartitionLeader) -> None:
        partition.watchers.pop(self, None)
        partition.leader.commit_watchers.pop(self, None)

    async def _has_bytes(self, wanted: int) -> bool:
        """True also where only an attempt to acquire can tell."""
        with suppress(ColdRead, KafkaError):
            async for partition in Paced(self._partitions.values()):
                offsets = await partition.readable(self.config)
                wanted -= partition.leader.log.bytes_between(offsets.start, offsets.stop, wanted)
                if wanted <= 0:
                    break
            else:
                return False
        return True

    async def _acquire(self, request: ShareFetchRequest, connection: FetchConnection) -> None:
        """Each fetch begins at another partition, so that none starves."""
        partitions, room = list(self._partitions.values()), request.max_records
        first = self._session.fetches % max(1, len(partitions))
        exact = request.share_acquire_mode == RECORD_LIMIT
        async for partition in Paced(partitions[first:] + partitions[:first]):
            version, batches = partition.version, list[memoryview]()
            lock = partition.new_lock(self._session.member_id, self.config)
            acquisition = Acquisition(lock, room, request.batch_size, exact=exact)
            may_take = self._budget(request.max_bytes, connection, batches)
            try:
                await partition.acquire(acquisition, self.config, batches, may_take)
            except KafkaError as error:
                if error.code != ErrorCode.OFFSET_OUT_OF_RANGE:  # then the start is about to move
                    self.errors[partition.key] = error
            if partition.version != version:
                self._unsaved[partition] = partition.version
            if batches:
                self.errors.pop(partition.key, None)
                self.deliveries[partition.key] = Delivery(partition, acquisition, batches)
                self._record_bytes += (size := sum(map(len, batches)))
                self._usage.record_bytes += size
            room = acquisition.room

    def _budget(
        self, max_bytes: int, connection: FetchConnection, batches: list[memoryview]
    ) -> Callable[[int], bool]:
        """Whether a batch of some size may be added to `batches`. A first one need not fit."""
        room = connection.fetch_room() - self._usage.record_bytes
        left, counted = min(max_bytes - self._record_bytes, room), 0

        def may_take(size: int) -> bool:
            nonlocal left, counted
            left, counted = left - sum(map(len, batches[counted:])), len(batches)
            if not self._session.is_open or self._usage.locks >= MAX_LOCKS:
                return False
            if size <= left or batches or self.deliveries:
                return size <= left
            largest = connection.largest_batch()
            is_crowded = room <= 0 and self._usage.record_bytes > 0
            return not is_crowded and (largest is None or size <= largest)

        return may_take
