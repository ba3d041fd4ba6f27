"""One partition, for as long as this node follows one leader epoch."""

import asyncio
import logging

from tinybroker.log.replication.leader_partition import Watcher
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import FetchPartition
from tinybroker_protocol.messages.fetch_response import PartitionData

logger = logging.getLogger(__name__)

NO_ROOM = -1
"""As a follower's `partition_max_bytes`: its disk is full, so it wants only the log's offsets."""

# One side's metadata is behind. The leader looks again when its own changes, and when ours does,
# this follower is replaced. So there is nothing to retry.
_METADATA_ERRORS = (
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
)


def awaits_metadata(error_code: int) -> bool:
    return error_code in _METADATA_ERRORS


class FollowerPartition:
    """Says where this replica's log ends, and makes it a prefix of the leader's.

    It cuts committed records only after an election that was known to risk them. Consumers may
    read it up to its own high watermark, which is never ahead of the leader's.
    """

    __slots__ = (
        "_agrees",
        "_clean_since_epoch",
        "_copying_below",
        "_stated_start_offset",
        "active",
        "change",
        "commit_watchers",
        "failing",
        "is_behind",
        "leader_epoch",
        "leader_id",
        "log",
    )

    def __init__(
        self, log: UnifiedLog, leader_id: int, leader_epoch: int, clean_since_epoch: int
    ) -> None:
        self.log = log
        self.leader_id = leader_id
        self.leader_epoch = leader_epoch
        self.is_behind = False
        """Whether it may lack committed records, which no replica in the ISR does."""
        self.active = True
        self.commit_watchers: dict[Watcher, bool] = {}  # the fetches of consumers
        self.failing = False
        self.change: asyncio.Future[None] | None = None
        """What `take` has begun on the disk. The position changes when it is done."""
        self._agrees = log.last_batch_epoch == leader_epoch  # known to be the leader's prefix
        self._clean_since_epoch = clean_since_epoch
        self._copying_below = 0  # the leader's purged offset, when this replica had nothing
        self._stated_start_offset = log.log_start_offset

    def resign(self) -> None:
        self.active = False
        self._tell_consumers()

    def position(self, max_bytes: int) -> FetchPartition:
        log = self.log
        self._stated_start_offset = log.log_start_offset
        return FetchPartition(
            partition=log.partition,
            current_leader_epoch=self.leader_epoch,
            fetch_offset=log.log_end_offset,
            last_fetched_epoch=log.last_batch_epoch,
            log_start_offset=log.log_start_offset,
            partition_max_bytes=max_bytes if log.io.ports.has_room(log.path) else NO_ROOM,
        )

    def take(self, answer: PartitionData) -> bool:
        """Act on the leader's answer, and say whether the position has changed."""
        log = self.log
        before = log.log_end_offset
        if self.commit_watchers:
            self._tell_consumers()  # they look in a later turn
        if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            self._restart_at(answer.log_start_offset)
        elif answer.error_code:
            if not awaits_metadata(answer.error_code):
                raise KafkaError(ErrorCode(answer.error_code))
        elif answer.diverging_epoch.end_offset >= 0:
            if not self.truncate(answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset):
                self._restart_at(answer.log_start_offset)  # they diverge below our start
        elif not self._agrees and self._cannot_be_compared(answer.log_start_offset):
            self._restart_at(answer.log_start_offset)
        elif self._lacks_purged(answer.purged_offset):
            logger.warning(
                "%s-%d ends at offset %d, and node %d has removed tombstones or markers up to %d, "
                "so it is copied anew",
                log.topic,
                log.partition,
                log.log_end_offset,
                self.leader_id,
                answer.purged_offset,
            )
            self.change = log.restart_at(max(answer.log_start_offset, log.coming_start_offset))
        elif answer.records and (rebasing := log.rebase_for(answer.records)):
            self.change = rebasing  # the records are fetched again
        else:
            self._agrees, self._copying_below = True, answer.purged_offset
            try:
                if answer.records:
                    log.append_replicated(answer.records)
            finally:  # on a full disk, it is the new start that makes room
                self._take_offsets(answer)
        # A move of the start may have begun in an earlier epoch, and so not be in `change`.
        start_moved = self._stated_start_offset != log.log_start_offset
        return before != log.log_end_offset or log.cuts_pending > 0 or start_moved

    def truncate(self, epoch: int, leader_end_offset: int) -> bool:
        """The logs can agree only up to where `epoch` ends in both. The next fetch checks again.

        Says whether that leaves anything to cut.
        """
        log = self.log
        _, own_end_offset = log.end_offset_for_epoch(epoch)
        offset = leader_end_offset if own_end_offset < 0 else min(own_end_offset, leader_end_offset)
        self._check_cut(offset)
        committed = max(0, log.high_watermark - offset)
        if offset < log.log_end_offset:
            log.last_divergence = log.log_end_offset, offset, committed, log.io.clock.wall_ms()
        logger.log(
            logging.WARNING if committed else logging.INFO,
            "Truncating %s-%d from %d to %d, where it diverges from node %d; %d were committed",
            log.topic,
            log.partition,
            log.log_end_offset,
            offset,
            self.leader_id,
            committed,
        )
        self.change = log.truncate_to(offset)
        return offset < log.log_end_offset

    def _check_cut(self, offset: int) -> None:
        """Refuse a leader that was trusted by mistake, as on a restored image of its disk."""
        log = self.log
        committed = log.high_watermark
        if max(offset, log.log_start_offset) >= committed:
            return
        if 0 <= self._clean_since_epoch <= log.epoch_cache.epoch_at(committed - 1):
            raise KafkaError(
                ErrorCode.INVALID_REPLICA_ASSIGNMENT,
                f"node {self.leader_id} lacks records that were committed below offset {committed},"
                " though its election was clean. To keep them, stop the other replicas and elect"
                f" this one. To give them up, stop this node and remove {log.path!r}",
            )

    def _cannot_be_compared(self, leader_start_offset: int) -> bool:
        """Whether this log ends in uncommitted records just where the leader's starts.

        The leader has deleted the epochs below its start, so it finds no divergence there.
        """
        return self.log.high_watermark < self.log.log_end_offset == leader_start_offset

    def _lacks_purged(self, purged_offset: int) -> bool:
        """Whether this replica may hold what a tombstone or marker ended that it can never get.

        The leader waits for every replica that it knows, so this one was added or lost its end.
        What it has copied from this leader since the removal is free of such records.
        """
        log = self.log
        return log.log_end_offset < purged_offset != self._copying_below and (
            log.log_end_offset > log.log_start_offset or bool(log.producer_state.by_id)
        )

    def _take_offsets(self, answer: PartitionData) -> None:
        log = self.log
        self.is_behind = log.log_end_offset < answer.high_watermark
        log.high_watermark = max(log.high_watermark, min(answer.high_watermark, log.log_end_offset))
        start_offset = min(answer.log_start_offset, log.high_watermark)
        if start_offset > log.log_start_offset:
            self.change = log.advance_start(start_offset)
        log.copied_offset = answer.copied_offset
        if (purged_offset := min(answer.purged_offset, log.log_end_offset)) > log.purged_offset:
            log.mark_purged(purged_offset)

    def _tell_consumers(self) -> None:
        watchers, self.commit_watchers = self.commit_watchers, {}
        for watcher in watchers:
            watcher.changed(wake=True)

    def _restart_at(self, offset: int) -> None:
        log = self.log
        self._check_cut(offset)
        logger.info(
            "Restarting %s-%d at offset %d, where the log of node %d starts",
            log.topic,
            log.partition,
            offset,
            self.leader_id,
        )
        self.change = log.restart_at(offset)
