"""One partition of one fetch: where the reader stands, and what it has been told."""

from collections.abc import Callable
from typing import Protocol

from tinybroker.replication.follower import awaits_metadata
from tinybroker.replication.leader import Leader
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import FetchPartition
from tinybroker_protocol.messages.fetch_response import (
    AbortedTransaction,
    EpochEndOffset,
    PartitionData,
)

# A topic's name or its id, the partition, and the reader's leader epoch or -1.
FindLeader = Callable[[str | bytes, int, int], Leader]

URGENT = 1 << 40  # more bytes than any fetch waits for


class Reader(Protocol):
    """The fetch session."""

    replica_id: int
    replica_epoch: int
    committed_only: bool
    min_bytes: int
    find_leader: FindLeader

    def mark(self, reading: "Reading", *, wake: bool) -> None: ...


def failed_partition(index: int, code: int) -> PartitionData:
    return PartitionData(
        partition_index=index,
        error_code=code,
        high_watermark=-1,
        aborted_transactions=[],
        records=b"",
    )


class Reading:
    __slots__ = (
        "_checked",
        "_diverging",
        "_leader",
        "_position",
        "_reader",
        "_told",
        "error",
        "topic",
    )

    def __init__(self, reader: Reader, topic: str | bytes, position: FetchPartition) -> None:
        self.topic = topic
        self.error = 0
        self._reader = reader
        self._position = position
        self._leader: Leader | None = None
        self._checked = False
        self._diverging: tuple[int, int] | None = None
        self._told: tuple[int, int, int] | None = None

    def move(self, position: FetchPartition) -> None:
        if position.current_leader_epoch != self._position.current_leader_epoch:
            self._told = None  # a follower discards an answer to an epoch that it has left
        self._position = position
        self._checked = False

    def recheck(self) -> None:
        self._checked = False
        self.changed(wake=True)

    def changed(self, *, wake: bool) -> None:
        self._reader.mark(self, wake=wake)

    def forget(self) -> None:
        if self._leader is not None:
            self._leader.append_watchers.pop(self, None)
            self._leader.commit_watchers.pop(self, None)

    @property
    def awaits_metadata(self) -> bool:
        """A follower is not hurried over such an error: the fetch is looked at again instead."""
        return self._reader.replica_id >= 0 and awaits_metadata(self.error)

    def look(self) -> int | None:
        """How many bytes there are to send, or None if the reader knows all there is to know."""
        try:
            leader = self._locate()
        except KafkaError as error:
            self.error = error.code
            self._checked = False
            return 0 if self.awaits_metadata else URGENT
        self.error = 0
        if self._diverging is not None:
            return URGENT
        log, reader, offset = leader.log, self._reader, self._position.fetch_offset
        is_follower = reader.replica_id >= 0
        # A follower hears of a new high watermark with its next records, or when its wait ends.
        leader.commit_watchers[self] = not is_follower
        if is_follower:
            leader.append_watchers[self] = None
            if self._position.log_start_offset < log.log_start_offset and (
                self._told is None or self._told[2] < log.log_start_offset
            ):
                return URGENT
        end_offset = self._end_offset(leader)
        if offset < end_offset:
            wanted = reader.min_bytes
            return 1 if wanted <= 1 else log.bytes_between(offset, end_offset, wanted)
        known = (log.high_watermark, log.last_stable_offset, log.log_start_offset)
        return None if known == self._told else 0

    def answer(self, max_bytes: int, *, at_least_one: bool) -> PartitionData | None:
        """Call this in the same turn as `look`. None: no records fit, and nothing else is new."""
        if not self.error:
            told = self._told
            try:
                answer = self._read(max_bytes, at_least_one)
                return answer if answer.records or self._diverging or told != self._told else None
            except KafkaError as error:
                self.error = error.code
        self._told = None
        answer = failed_partition(self._position.partition, self.error)
        if self.error == ErrorCode.OFFSET_OUT_OF_RANGE and self._reader.replica_id >= 0:
            assert self._leader is not None
            answer.log_start_offset = self._leader.log_start_offset
        return answer

    def _locate(self) -> Leader:
        position, reader, leader = self._position, self._reader, self._leader
        offset = position.fetch_offset
        if self._checked and leader is not None and leader.active:
            _check_range(leader, offset)
            return leader
        self.forget()
        leader = self._leader = reader.find_leader(
            self.topic, position.partition, position.current_leader_epoch
        )
        is_follower = reader.replica_id >= 0
        if is_follower and reader.replica_id not in leader.isr.followers:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        self._diverging = leader.divergence(offset, position.last_fetched_epoch)
        if self._diverging is None:
            _check_range(leader, offset)
            if is_follower and position.current_leader_epoch == leader.leader_epoch:
                leader.follower_fetched(
                    reader.replica_id, reader.replica_epoch, position.log_start_offset, offset
                )
            self._checked = True
        return leader

    def _end_offset(self, leader: Leader) -> int:
        if self._reader.replica_id >= 0:
            return leader.log.log_end_offset
        if self._reader.committed_only:
            return leader.log.last_stable_offset
        return leader.log.high_watermark

    def _read(self, max_bytes: int, at_least_one: bool) -> PartitionData:
        leader, position = self._leader, self._position
        assert leader is not None
        log, offset = leader.log, position.fetch_offset
        told = self._told = (log.high_watermark, log.last_stable_offset, log.log_start_offset)
        answer = PartitionData(
            partition_index=position.partition,
            high_watermark=told[0],
            last_stable_offset=told[1],
            log_start_offset=told[2],
            aborted_transactions=[] if self._reader.committed_only else None,
            records=b"",
        )
        end_offset = self._end_offset(leader)
        if self._diverging is not None:
            epoch, epoch_end_offset = self._diverging
            answer.diverging_epoch = EpochEndOffset(epoch=epoch, end_offset=epoch_end_offset)
            self._told = None  # a follower takes no high watermark from such an answer
        elif offset < end_offset and (max_bytes > 0 or at_least_one):
            max_bytes = max(0, min(max_bytes, position.partition_max_bytes))
            answer.records, next_offset = log.read_span(offset, max_bytes, end_offset, at_least_one)
            if self._reader.committed_only and answer.records:
                answer.aborted_transactions = [
                    AbortedTransaction(producer_id=producer_id, first_offset=first_offset)
                    for producer_id, first_offset in log.aborted_transactions(offset, next_offset)
                ]
        return answer


def _check_range(leader: Leader, offset: int) -> None:
    if leader.log.error is not None:
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR)
    if not leader.log.log_start_offset <= offset <= leader.log.log_end_offset:
        raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
