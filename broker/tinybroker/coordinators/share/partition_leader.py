"""A `SharePartition` on the node that leads its partition: with a log, a timer and its readers."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinybroker.config.group import GroupConfig
from tinybroker.config.share_settings import EARLIEST, LATEST, duration_ms
from tinybroker.coordinators.groups.share.records import NO_OFFSET, NO_TOKEN
from tinybroker.coordinators.share.acknowledgements import AcknowledgementBatch
from tinybroker.coordinators.share.share_partition import (
    Acquisition,
    AcquisitionLock,
    SharePartition,
)
from tinybroker.log.replication.leader_partition import LeaderPartition, Watcher
from tinybroker.ports.clock import Clock, Timer
from tinybroker.ports.slices import pause
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError

_READ_BYTES = 64 << 10


class ShareUsage:
    """What all share groups hold on this node."""

    def __init__(self) -> None:
        self.partitions = 0
        self.locks = 0
        self.record_bytes = 0  # acquired, and waiting for the coordinator


class ShareContext(NamedTuple):
    """What the partitions of one group have in common."""

    clock: Clock
    tasks: Tasks
    usage: ShareUsage
    config: Callable[[], GroupConfig]
    enqueue: "Callable[[SharePartitionLeader], None]"  # for the persister


class SharePartitionLeader:
    """It lasts for one leader epoch and one token at most, and then has an `error`.

    Each `save` raises `version`, and `saved_version` follows once the coordinator has committed it.
    The first save loads the state instead.
    """

    def __init__(self, topic_id: bytes, leader: LeaderPartition, context: ShareContext) -> None:
        self.key = topic_id, leader.partition
        self.leader = leader
        self.state = SharePartition(NO_OFFSET)
        self.token = NO_TOKEN
        self.version = self.saved_version = 0
        self.error: KafkaError | None = None
        self.watchers: dict[Watcher, None] = {}
        self._context = context
        self._counted_locks = 0
        self._timer: tuple[int, Timer] | None = None

    @property
    def is_loaded(self) -> bool:
        return self.token != NO_TOKEN

    def save(self) -> None:
        self.version += 1
        self._context.enqueue(self)

    def load(self, token: int, start_offset: int, deliveries: bytes) -> None:
        self.token, self.state = token, SharePartition(start_offset, deliveries)
        self._wake_watchers()

    def close(self, error: KafkaError) -> None:
        self.error = error
        self.state.take_back(lambda lock: True)
        self._count_locks()
        self._set_timer(None)
        self._wake_watchers()

    def new_lock(self, member_id: str, config: GroupConfig) -> AcquisitionLock:
        clock = self._context.clock
        deadline_ms = clock.monotonic_ms() + config.share_record_lock_duration_ms
        return AcquisitionLock(member_id, deadline_ms, clock.wall_ms())

    async def readable(self, config: GroupConfig) -> range:
        """The offsets from the first available one to the end of what the group may see."""
        log, state = self.leader.log, self.state
        if self.error or not self.is_loaded:
            return range(0)
        if state.start_offset == NO_OFFSET:
            if not self.leader.knows_latest_offset():
                return range(0)
            offset = await self._first_offset(config.share_auto_offset_reset)
            if state.start_offset == NO_OFFSET:
                self._move_start(offset)
        if state.start_offset < log.log_start_offset:
            self._move_start(log.log_start_offset)
        committed_only = config.share_isolation_level == "read_committed"
        end_offset = log.last_stable_offset if committed_only else log.high_watermark
        next_offset = state.next_offset(config)
        return range(0) if next_offset is None else range(next_offset, end_offset)

    async def acquire(
        self,
        acquisition: Acquisition,
        config: GroupConfig,
        batches: list[memoryview],
        may_take: Callable[[int], bool],
    ) -> None:
        """Add to `batches` those with acquired records. `may_take` is asked with each size."""
        state = self.state
        while acquisition.room > 0 and (offsets := await self.readable(config)):
            read = await self._read(offsets, config)
            if self.error:
                return
            before = state.start_offset, state.deliveries.copy(), len(batches)
            for span, batch in read:
                if batch is None:
                    state.skip(span, config)
                elif not may_take(len(batch)):
                    read = []
                    break
                elif state.acquire(span, acquisition, config):
                    batches.append(batch)
                if acquisition.room <= 0 or state.next_offset(config) is None:
                    break
            if before != (state.start_offset, state.deliveries, len(batches)):
                self._changed(acquisition.lock)
            if not read:
                return
            await pause()

    def acknowledge(
        self, member_id: str, batches: Sequence[AcknowledgementBatch], config: GroupConfig
    ) -> None:
        renewal = self.new_lock(member_id, config)
        self.state.acknowledge(batches, renewal, config)
        self._changed(renewal)
        self._offer(config)

    def release(self, ends: Callable[[AcquisitionLock], bool]) -> None:
        if self.state.locks and self.state.release(ends, config := self._context.config()):
            self._changed()
            self._offer(config)

    def take_back(self, ends: Callable[[AcquisitionLock], bool]) -> None:
        if self.state.locks:
            self.state.take_back(ends)
            self._count_locks()
            self._offer(self._context.config())

    async def _first_offset(self, reset: str) -> int:
        log, clock = self.leader.log, self._context.clock
        if reset in (EARLIEST, LATEST):
            return log.log_start_offset if reset == EARLIEST else log.high_watermark
        most_ms = duration_ms(reset) or 0
        # The clock is asked for ages, so that time which a test has skipped counts too.
        since_ms = bisect_left(
            range(clock.wall_ms()), True, key=lambda t: clock.age_ms(t) <= most_ms
        )
        found = await log.offset_for_time(since_ms)
        self.leader.check_active()
        return log.high_watermark if found is None else min(found.offset, log.high_watermark)

    async def _read(
        self, offsets: range, config: GroupConfig
    ) -> list[tuple[range, memoryview | None]]:
        """The first few of these offsets, in spans: each a batch, or nothing to deliver."""
        data = await self.leader.read_anyhow(offsets.start, _READ_BYTES)
        batches = list(records.iter_batches(data))
        if not batches:
            return [(offsets, None)]
        aborted: dict[int, list[range]] = {}  # by producer id
        if config.share_isolation_level == "read_committed":
            first, end = offsets.start, batches[-1][0].next_offset
            for abort in await self.leader.log.consult(lambda log: list(log.aborts(first, end))):
                span = range(abort.first_offset, abort.marker_offset)
                aborted.setdefault(abort.producer_id, []).append(span)
            self.leader.check_active()
        spans: list[tuple[range, memoryview | None]] = []
        position = offsets.start
        for header, batch in batches:
            if gap := range(position, min(header.base_offset, offsets.stop)):
                spans.append((gap, None))
            if (position := header.next_offset) > offsets.stop:
                break
            own = aborted.get(header.producer_id, ()) if header.is_transactional else ()
            is_hidden = header.is_control or any(header.base_offset in each for each in own)
            spans.append((range(header.base_offset, position), None if is_hidden else batch))
        return spans

    def _move_start(self, offset: int) -> None:
        self.state.move_start(offset)
        self._changed()

    def _changed(self, new_lock: AcquisitionLock | None = None) -> None:
        self.save()
        self._count_locks()
        if not self.state.locks:
            self._set_timer(None)
        elif new_lock and (self._timer is None or new_lock.deadline_ms < self._timer[0]):
            self._set_timer(new_lock.deadline_ms)

    def _count_locks(self) -> None:
        self._context.usage.locks += len(self.state.locks) - self._counted_locks
        self._counted_locks = len(self.state.locks)

    def _set_timer(self, deadline_ms: int | None) -> None:
        if self._timer is not None:
            self._timer[1].cancel()
            self._timer = None
        if deadline_ms is not None:
            delay_ms = max(1, deadline_ms - self._context.clock.monotonic_ms())
            self._timer = deadline_ms, self._context.tasks.later(delay_ms, self._expire_locks)

    def _expire_locks(self) -> None:
        now_ms = self._context.clock.monotonic_ms()
        self.release(lambda lock: lock.deadline_ms <= now_ms)
        self._set_timer(min((lock.deadline_ms for lock in self.state.locks.values()), default=None))

    def _offer(self, config: GroupConfig) -> None:
        offset = self.state.next_offset(config)
        if offset is not None and offset < self.leader.high_watermark:
            self._wake_watchers()

    def _wake_watchers(self) -> None:
        watchers, self.watchers = self.watchers, {}
        for watcher in watchers:
            watcher.changed(wake=True)
