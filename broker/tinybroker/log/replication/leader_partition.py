"""One partition, for as long as this node leads it in one leader epoch."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from tinybroker.config.topic import TopicConfig
from tinybroker.log.replication.context import ReplicaContext
from tinybroker.log.replication.isr import Isr
from tinybroker.log.replication.produce_purgatory import Outcome, ProducePurgatory
from tinybroker.log.replication.rules import validation_rules
from tinybroker.log.replication.throttle import ReplicationThrottle, is_listed
from tinybroker.log.storage.producer_state import Appended, ProducerStateEntry
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.metadata.image import PartitionState
from tinybroker.ports.disk import Buffer
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import shielded
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError


class Watcher(Protocol):
    """A fetch of this partition. It is told once, and then has to ask again."""

    def changed(self, *, wake: bool) -> None: ...


class LeaderPartition:
    """The leader's side of a partition: its log, its ISR, and the writes and fetches that wait.

    The high watermark never passes what every replica that may be elected has, and the log's
    start moves only to where all of those start. Once it has resigned it appends and acknowledges
    nothing, and a new leader epoch gets a new object.
    """

    def __init__(
        self,
        context: ReplicaContext,
        log: UnifiedLog,
        state: PartitionState,
        submit_isr: "Callable[[LeaderPartition], None]",
    ) -> None:
        self.log = log
        self.partition = log.partition
        self.leader_epoch = state.leader_epoch
        self.active = True
        self.wanted_start_offset = log.log_start_offset
        """The start that followers are told. This replica is the last to take it."""
        start_offset = log.assign_epoch(state.leader_epoch)
        self.isr = Isr(context.node_id, state, start_offset, context.clock.monotonic_ms())
        self.append_watchers: dict[Watcher, None] = {}
        self.commit_watchers: dict[Watcher, bool] = {}  # whether a commit ends the fetch's wait
        self.announces_commits = bool(context.config().replica_selector_class)
        """Whether followers hear of each commit at once, for the consumers that read from them."""
        self.throttle: ReplicationThrottle | None = None  # if the topic lists this replica
        self._context = context
        self._refused_offset = -1  # the log's end when the disk last refused an append
        self._submit_isr = submit_isr  # takes a new proposal to the controller
        self._purgatory = ProducePurgatory(context.clock, context.tasks)
        self._low_watermark_moved = Signal(context.clock)
        log.on_acknowledgeable = self._advance_high_watermark
        log.on_expired, log.on_start_moved = self._propose_start, self._tell_of_commit
        self.configure(log.config)
        self._advance_high_watermark()

    # Writing

    def append_run(
        self,
        batches: Sequence[records.ValidBatch],
        *,
        acks_all: bool,
        from_client: bool = True,
        transaction_version: int = 0,
    ) -> list[Appended]:
        """Append the first batches, as `UnifiedLog.append_run` does, and wake the followers."""
        if not self.active:
            raise self._not_leader()
        if acks_all and self.isr.below_minimum:
            raise self._too_few(ErrorCode.NOT_ENOUGH_REPLICAS)
        previous_end_offset = self.log.log_end_offset
        try:
            run = self.log.append_run(batches, self.leader_epoch, from_client, transaction_version)
        except KafkaError as error:
            if error.code == ErrorCode.KAFKA_STORAGE_ERROR and self.log.error is None:
                self._refused_offset = previous_end_offset
                self.review_isr(may_hand_over=True)
            raise
        self._appended(previous_end_offset)
        return run

    def write(self, batch: Buffer, *, transaction_version: int = 0) -> int:
        """Validate and append a batch that a coordinator made. Returns the offset after it."""
        now_ms = records.read_header(batch).max_timestamp  # so no limit on timestamps refuses it
        valid = records.validate_batch(batch, self.rules, now_ms, from_client=False)
        ((_, end_offset, _),) = self.append_run(
            [valid], acks_all=True, from_client=False, transaction_version=transaction_version
        )
        return end_offset

    async def start_at(self, offset: int) -> None:
        """Let a log that has never held a record begin at `offset`. The followers do the same."""
        self.check_active()
        assert not self.log.size
        await shielded(self.log.restart_at(offset))
        self.check_active()
        self.log.assign_epoch(self.leader_epoch)
        self._propose_start(offset)

    def append_placed(self, batches: Buffer) -> None:
        """Append batches that already have their offsets, gaps and all, and this leader epoch."""
        self.check_active()
        previous_end_offset = self.log.log_end_offset
        self.log.append_replicated(batches)
        self._appended(previous_end_offset)

    def is_committed(self, end_offset: int) -> bool:
        return end_offset <= self.log.high_watermark

    def when_committed(self, end_offset: int, timeout_ms: int, outcome: Outcome) -> None:
        """Call `outcome` once the high watermark reaches `end_offset`, or cannot in time."""
        if not self.active:
            outcome(self._not_leader())
        elif self.is_committed(end_offset):
            outcome(None)
        elif self.isr.below_minimum:
            outcome(self._too_few(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND))
        else:
            self._purgatory.add(end_offset, timeout_ms, outcome)

    def committed(self, end_offset: int, timeout_ms: int) -> "asyncio.Future[None]":
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def resolve(error: KafkaError | None) -> None:
            if future.done():
                return
            if error is None:
                future.set_result(None)
            else:
                future.set_exception(KafkaError(error.code, error.message))
                future.exception()  # nobody may be waiting any more

        self.when_committed(end_offset, timeout_ms, resolve)
        return future

    async def flush(self) -> None:
        self.check_active()
        await self.log.flush()

    async def delete_before(self, offset: int, timeout_ms: int) -> int:
        """Raise the log start offset, and return it once every replica that is live or may be
        elected has followed. After a time-out, the records may still go."""
        log = self.log
        self.check_active()
        if not log.flushed_offset and offset:  # a power loss could take the folder, start and all
            await log.flush()
            self.check_active()
        self._propose_start(offset)
        reached = await self._low_watermark_moved.until(
            lambda: not self.active or self._low_watermark() >= offset, timeout_ms
        )
        self.check_active()
        if not reached:
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT)
        await shielded(log.advance_start(offset))  # begun already, unless the disk refused
        return min(self._low_watermark(), log.log_start_offset)

    async def start_agreed(self, timeout_ms: int) -> bool:
        """Wait until the electable replicas have the wanted start; False if the time ran out."""
        offset = self.wanted_start_offset
        return await self._low_watermark_moved.until(
            lambda: not self.active or self.isr.agreed_start_offset(offset) == offset, timeout_ms
        )

    # Reading

    @property
    def log_start_offset(self) -> int:
        return self.log.log_start_offset

    @property
    def log_end_offset(self) -> int:
        return self.log.log_end_offset

    @property
    def high_watermark(self) -> int:
        return self.log.high_watermark

    def read(self, offset: int, max_bytes: int) -> Buffer:
        self.check_active()
        return self.log.read(offset, max_bytes)

    def producer(self, producer_id: int) -> ProducerStateEntry | None:
        return self.log.producer_state.get(producer_id)

    async def read_anyhow(self, offset: int, max_bytes: int) -> Buffer:
        self.check_active()
        data = await self.log.read_anyhow(offset, max_bytes)
        self.check_active()
        return data

    def knows_latest_offset(self) -> bool:
        """Below its epoch's start, a new leader's high watermark may trail the old leader's."""
        return self.log.high_watermark >= self.isr.epoch_start_offset

    def knows_start_offset(self) -> bool:
        """A new leader may be the only one to have stored the start that the old one wanted."""
        offset = self.log.log_start_offset
        return self.isr.lowest_start_offset(self.isr.maximal(), offset) == offset

    def divergence(self, offset: int, last_epoch: int) -> tuple[int, int] | None:
        """If a log that ends at `offset` in `last_epoch` is no prefix of ours: an epoch of ours,
        and its end, that the other must not go beyond."""
        if last_epoch < 0:
            return None
        epoch, end_offset = self.log.end_offset_for_epoch(last_epoch)
        if epoch < 0 or offset < self.log.log_start_offset:
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
        return (epoch, end_offset) if epoch < last_epoch or end_offset < offset else None

    # Followers

    def follower_fetched(
        self, node: int, broker_epoch: int, start_offset: int, offset: int, has_room: bool
    ) -> None:
        """Count a fetch that was made in this epoch and does not diverge."""
        isr = self.isr
        follower = isr.followers[node]
        if broker_epoch < follower.broker_epoch:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, "the follower has restarted since")
        follower.broker_epoch, follower.has_room = broker_epoch, has_room
        isr.fetched(follower, offset, self.log.log_end_offset, self._context.clock.monotonic_ms())
        if start_offset != follower.start_offset:
            follower.start_offset = start_offset
            self._advance_start()
        if self.log.config.compact:
            self._count_copies()
        if node not in isr.state.isr or not has_room:
            self.review_isr()
        self._advance_high_watermark()

    def holds_back(self, node: int) -> bool:
        """Whether the throttle lets a follower have no records now. Its fetch is woken later."""
        if self.throttle is None or node in self.isr.maximal():
            return False
        return self.throttle.holds_back(self, self._tell_followers)

    def review_isr(self, *, may_shrink: bool = False, may_hand_over: bool = False) -> None:
        context = self._context
        if self.isr.propose(
            start_offset=self.log.coming_start_offset,
            high_watermark=self.log.high_watermark,
            end_offset=self.log.log_end_offset,
            lag_cutoff_ms=context.clock.monotonic_ms() - context.config().replica_lag_time_max_ms,
            live_epoch=context.live_epoch,
            may_shrink=may_shrink,
            leader_has_room=self.log.log_end_offset != self._refused_offset,
            may_hand_over=may_hand_over,
        ):
            self._submit_isr(self)

    # Changes in the metadata

    def update(self, state: PartitionState) -> None:
        self.isr.update(state, self._context.clock.monotonic_ms())
        self.log.is_replicated = bool(self.isr.followers)
        self._count_copies()
        self._advance_high_watermark()
        if self.isr.below_minimum:
            self._purgatory.fail(self._too_few(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND))
        self.brokers_changed()

    def brokers_changed(self) -> None:
        self._advance_start()
        if len(self.isr.state.isr) < len(self.isr.state.replicas):
            self.review_isr()

    def configure(self, config: TopicConfig) -> None:
        self.rules = validation_rules(config)
        listed = is_listed(config.leader_throttled, self.partition, self._context.node_id)
        self.throttle = self._context.leader_throttle if listed else None
        self._count_copies()

    def resign(self) -> None:
        self.active = False
        self.log.on_acknowledgeable = self.log.on_expired = self.log.on_start_moved = None
        self.log.copied_offset = 0
        self._purgatory.fail(self._not_leader())
        self._low_watermark_moved.notify()
        self._tell_followers()
        self._tell_of_commit()

    def check_active(self) -> None:
        if not self.active:
            raise self._not_leader()

    def _appended(self, previous_end_offset: int) -> None:
        if self.isr.followers:
            self.isr.appended(previous_end_offset, self._context.clock.monotonic_ms())
            self._tell_followers()
        self._advance_high_watermark()

    def _advance_high_watermark(self) -> None:
        log = self.log
        offset = self.isr.replicated_offset(log.acknowledgeable_offset)
        if offset > log.high_watermark:
            log.high_watermark = offset
            self._purgatory.release(offset)
            if self.commit_watchers:
                self._tell_of_commit()

    def _count_copies(self) -> None:
        log = self.log
        offset = self.isr.copied_offset() if log.config.compact else 0
        if offset != log.copied_offset:
            log.copied_offset = offset
            self._tell_of_commit()

    def _propose_start(self, offset: int) -> None:
        if offset > self.wanted_start_offset:
            self.wanted_start_offset = offset
            self._tell_followers()
        self._advance_start()

    def _advance_start(self) -> None:
        log = self.log
        self._low_watermark_moved.notify()
        if self.wanted_start_offset > log.coming_start_offset:
            offset = self.isr.agreed_start_offset(self.wanted_start_offset)
            if offset > log.coming_start_offset:
                log.advance_start(offset)  # the log reports a failure, and the next check retries

    def _tell_followers(self) -> None:
        if self.append_watchers:
            watchers, self.append_watchers = self.append_watchers, {}
            for watcher in watchers:
                watcher.changed(wake=True)

    def _tell_of_commit(self) -> None:
        watchers, self.commit_watchers = self.commit_watchers, {}
        for watcher, wake in watchers.items():
            watcher.changed(wake=wake)

    def _low_watermark(self) -> int:
        isr = self.isr
        live = [
            node
            for node in isr.followers
            if self._context.live_epoch(node) is not None and node not in isr.state.offline
        ]
        return isr.lowest_start_offset(live, isr.agreed_start_offset(self.wanted_start_offset))

    def _not_leader(self) -> KafkaError:
        return KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def _too_few(self, code: ErrorCode) -> KafkaError:
        state = self.isr.state
        return KafkaError(
            code,
            f"{self.log.topic}-{self.partition} has the in-sync replicas {list(state.isr)},"
            f" and min.insync.replicas is {state.min_isr}",
        )


FindLeader = Callable[[str | bytes, int, int], LeaderPartition]  # by topic, index and leader epoch
