"""One partition, for as long as this node follows one leader epoch."""

import logging

from tinybroker.storage.log import Log
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import FetchPartition
from tinybroker_protocol.messages.fetch_response import PartitionData

logger = logging.getLogger(__name__)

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


class Follower:
    __slots__ = ("failing", "leader_epoch", "leader_id", "log")

    def __init__(self, log: Log, leader_id: int, leader_epoch: int) -> None:
        self.log = log
        self.leader_id = leader_id
        self.leader_epoch = leader_epoch
        self.failing = False

    def position(self, max_bytes: int) -> FetchPartition:
        log = self.log
        return FetchPartition(
            partition=log.index,
            current_leader_epoch=self.leader_epoch,
            fetch_offset=log.log_end_offset,
            last_fetched_epoch=log.last_batch_epoch,
            log_start_offset=log.log_start_offset,
            partition_max_bytes=max_bytes,
        )

    def take(self, answer: PartitionData) -> bool:
        """Act on the leader's answer, and say whether the position has changed."""
        log = self.log
        before = (log.log_start_offset, log.log_end_offset)
        if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            self._restart_at(answer.log_start_offset)
        elif answer.error_code:
            if not awaits_metadata(answer.error_code):
                raise KafkaError(ErrorCode(answer.error_code))
        elif answer.diverging_epoch.end_offset >= 0:
            self.truncate(answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset)
            if log.log_end_offset == before[1]:  # they diverge below our start, where no cut goes
                self._restart_at(answer.log_start_offset)
        else:
            if answer.records:
                log.append_replicated(answer.records)
            log.high_watermark = max(
                log.high_watermark, min(answer.high_watermark, log.log_end_offset)
            )
            if answer.log_start_offset > log.log_start_offset:
                log.advance_start(min(answer.log_start_offset, log.high_watermark))
        return before != (log.log_start_offset, log.log_end_offset)

    def truncate(self, epoch: int, leader_end_offset: int) -> None:
        """The logs can agree only up to where `epoch` ends in both. The next fetch checks again."""
        log = self.log
        _, own_end_offset = log.end_offset_for_epoch(epoch)
        offset = leader_end_offset if own_end_offset < 0 else min(own_end_offset, leader_end_offset)
        logger.log(
            logging.WARNING if offset < log.high_watermark else logging.INFO,
            "Truncating %s-%d from %d to %d, where it diverges from node %d; %d were committed",
            log.topic,
            log.index,
            log.log_end_offset,
            offset,
            self.leader_id,
            max(0, log.high_watermark - offset),
        )
        log.truncate_to(offset)

    def _restart_at(self, offset: int) -> None:
        log = self.log
        logger.info(
            "Restarting %s-%d at offset %d, where the log of node %d starts",
            log.topic,
            log.index,
            offset,
            self.leader_id,
        )
        log.restart_at(offset)
