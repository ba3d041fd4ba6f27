"""One partition, for as long as this node leads it in one leader epoch."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from tinybroker.config.topic import TopicConfig
from tinybroker.metadata.image import PartitionState
from tinybroker.ports.disk import Buffer
from tinybroker.ports.signal import Signal
from tinybroker.replication.context import Context
from tinybroker.replication.isr import Isr
from tinybroker.replication.rules import validation_rules
from tinybroker.replication.waiters import Outcome, Waiters
from tinybroker.storage.log import Log
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError


class Watcher(Protocol):
    """A fetch of this partition. It is told once, and then has to ask again."""

    def changed(self, *, wake: bool) -> None: ...


class Leader:
    def __init__(self, context: Context, log: Log, state: PartitionState) -> None:
        self.log = log
        self.index = log.index
        self.leader_epoch = state.leader_epoch
        self.active = True
        self.configure(log.config)
        start_offset = log.assign_epoch(state.leader_epoch)
        self.isr = Isr(context.node_id, state, start_offset, context.clock.monotonic_ms())
        self.append_watchers: dict[Watcher, None] = {}
        self.commit_watchers: dict[Watcher, bool] = {}  # whether a commit ends the fetch's wait
        self._context = context
        self._waiters = Waiters(context.clock, context.tasks)
        self._low_watermark_moved = Signal(context.clock)
        log.on_settled = self._advance_high_watermark
        self._advance_high_watermark()

    # Writing

    def append(
        self,
        batch: records.ValidBatch,
        *,
        acks_all: bool,
        from_client: bool = True,
        transaction_version: int = 0,
    ) -> tuple[int, int, int]:
        """Return the base offset, end offset and greatest timestamp; a retry gets its first."""
        self.check_active()
        log = self.log
        if acks_all:
            self.check_minimum_isr()
        previous_end = log.log_end_offset
        placed = log.append(
            batch,
            self.leader_epoch,
            from_client=from_client,
            transaction_version=transaction_version,
        )
        self._appended(previous_end)
        return placed

    def append_run(self, batches: Sequence[records.ValidBatch], *, acks_all: bool) -> bool:
        """See `Log.append_run`."""
        previous_end = self.log.log_end_offset
        if not self.active or (acks_all and self.isr.below_minimum):
            return False
        if not self.log.append_run(batches, self.leader_epoch):
            return False
        self._appended(previous_end)
        return True

    def _appended(self, previous_end_offset: int) -> None:
        if self.isr.followers:
            self.isr.appended(previous_end_offset, self._context.clock.monotonic_ms())
            self._tell_followers()
        self._advance_high_watermark()

    def write(self, batch: Buffer, *, transaction_version: int = 0) -> int:
        now_ms = self._context.clock.wall_ms()
        valid = records.validate_batch(batch, self.rules, now_ms, from_client=False)
        return self.append(
            valid, acks_all=True, from_client=False, transaction_version=transaction_version
        )[1]

    def is_committed(self, end_offset: int) -> bool:
        return end_offset <= self.log.high_watermark

    def when_committed(self, end_offset: int, timeout_ms: int, outcome: Outcome) -> None:
        if not self.active:
            outcome(self._not_leader())
        elif self.is_committed(end_offset):
            outcome(None)
        elif self.isr.below_minimum:
            outcome(self._too_few(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND))
        else:
            self._waiters.add(end_offset, timeout_ms, outcome)

    def committed(self, end_offset: int, timeout_ms: int) -> "asyncio.Future[None]":
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def settle(error: KafkaError | None) -> None:
            if future.done():
                return
            if error is None:
                future.set_result(None)
            else:
                future.set_exception(KafkaError(error.code, error.message))
                future.exception()  # nobody may be waiting any more

        self.when_committed(end_offset, timeout_ms, settle)
        return future

    async def delete_before(self, offset: int, timeout_ms: int) -> int:
        """Raise the log start offset, and return it once every live replica has followed."""
        self.check_active()
        self.log.advance_start(offset)
        self._tell_followers()
        self._tell_of_commit()
        reached = await self._low_watermark_moved.until(
            lambda: not self.active or self._low_watermark() >= offset, timeout_ms
        )
        self.check_active()
        if not reached:
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT)
        return self._low_watermark()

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

    def knows_latest_offset(self) -> bool:
        """Below its epoch's start, a new leader's high watermark may trail the old leader's."""
        return self.log.high_watermark >= self.isr.epoch_start_offset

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
        self, node: int, broker_epoch: int, start_offset: int, offset: int
    ) -> None:
        """Count a fetch that was made in this epoch and does not diverge."""
        isr = self.isr
        follower = isr.followers[node]
        if broker_epoch < follower.broker_epoch:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, "the follower has restarted since")
        follower.broker_epoch = broker_epoch
        isr.fetched(follower, offset, self.log.log_end_offset, self._context.clock.monotonic_ms())
        if start_offset != follower.start_offset:
            follower.start_offset = start_offset
            self._low_watermark_moved.notify()
        if node not in isr.state.isr:
            self.review_isr()
        self._advance_high_watermark()

    def review_isr(self, *, may_shrink: bool = False) -> None:
        context = self._context
        if self.isr.propose(
            high_watermark=self.log.high_watermark,
            end_offset=self.log.log_end_offset,
            lag_cutoff_ms=context.clock.monotonic_ms() - context.config().replica_lag_time_max_ms,
            live_epoch=context.live_epoch,
            may_shrink=may_shrink,
        ):
            context.submit(self)

    # Changes in the metadata

    def update(self, state: PartitionState) -> None:
        self.isr.update(state, self._context.clock.monotonic_ms())
        self._advance_high_watermark()
        if self.isr.below_minimum:
            self._waiters.fail(self._too_few(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND))
        self.brokers_changed()

    def brokers_changed(self) -> None:
        self._low_watermark_moved.notify()
        if len(self.isr.state.isr) < len(self.isr.state.replicas):
            self.review_isr()

    def configure(self, config: TopicConfig) -> None:
        self.rules = validation_rules(config)

    def resign(self) -> None:
        self.active = False
        self.log.on_settled = None
        self._waiters.fail(self._not_leader())
        self._low_watermark_moved.notify()
        self._tell_followers()
        self._tell_of_commit()

    def check_active(self) -> None:
        if not self.active:
            raise self._not_leader()

    def check_minimum_isr(self) -> None:
        if self.isr.below_minimum:
            raise self._too_few(ErrorCode.NOT_ENOUGH_REPLICAS)

    def _advance_high_watermark(self) -> None:
        log = self.log
        offset = self.isr.replicated_offset(log.settled_offset)
        if offset > log.high_watermark:
            log.high_watermark = offset
            self._waiters.release(offset)
            if self.commit_watchers:
                self._tell_of_commit()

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
        starts = [
            follower.start_offset
            for node, follower in self.isr.followers.items()
            if self._context.live_epoch(node) is not None and node not in self.isr.state.offline
        ]
        return min([self.log.log_start_offset, *starts])

    def _not_leader(self) -> KafkaError:
        return KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def _too_few(self, code: ErrorCode) -> KafkaError:
        state = self.isr.state
        return KafkaError(
            code,
            f"{self.log.topic}-{self.index} has the in-sync replicas {list(state.isr)},"
            f" and min.insync.replicas is {state.min_isr}",
        )
