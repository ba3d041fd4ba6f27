"""The partitions of one reader's fetches. A request costs only as much as what has changed."""

from collections.abc import Callable
from typing import NamedTuple

from mypy_extensions import mypyc_attr

from tinybroker.log.fetch.replica_selector import NO_PREFERENCE
from tinybroker.log.replication.follower_partition import (
    NO_ROOM,
    FollowerPartition,
    awaits_metadata,
)
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.log.storage.directory_io import ColdRead
from tinybroker.log.storage.segments import LogSegments
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import FetchPartition, FetchRequest
from tinybroker_protocol.messages.fetch_response import (
    AbortedTransaction,
    EpochEndOffset,
    FetchableTopicResponse,
    LeaderIdAndEpoch,
    PartitionData,
    SnapshotId,
)
from tinybroker_protocol.records import read_header

# Only a consumer is ever given a follower.
Replica = LeaderPartition | FollowerPartition
# A topic's name or its id, the partition, and the reader's leader epoch or -1.
FindReplica = Callable[[str | bytes, int, int], Replica]

URGENT = 1 << 40  # more bytes than any fetch waits for
_FIRST_VERSION_WITH_TOPIC_IDS = 13
_READ_COMMITTED = 1
_LOOKED, _LOOK_AGAIN, _SKIP_COLD = range(3)
_new = object.__new__
_NO_DIVERGENCE, _NO_HINT, _NO_SNAPSHOT = EpochEndOffset(), LeaderIdAndEpoch(), SnapshotId()


# The high watermark and the last stable, start, copied and purged offsets.
_Offsets = tuple[int, int, int, int, int]


def uses_topic_ids(version: int) -> bool:
    return version >= _FIRST_VERSION_WITH_TOPIC_IDS


class Unanswered(NamedTuple):
    """The rest of an answer, whose first partition has to be read from the disk."""

    partitions: "list[CachedPartition]"
    max_bytes: int
    first: bool  # no partition has given records yet


class _ReadFromDisk(NamedTuple):
    """What a worker has read for one position: the records and their aborted transactions."""

    replica: Replica
    offset: int
    outcome: tuple[Buffer, list[tuple[int, int]]] | KafkaError


@mypyc_attr(weakrefs=True)
class FetchSession:
    """The partitions that a reader fetches, and which of them have news for it (KIP-227).

    A fetch without a session gets one too, with id 0, which lasts for that request.
    """

    def __init__(self, find_replica: FindReplica, replica_id: int, by_topic_id: bool) -> None:
        self.id = 0
        self.epoch = 0
        self.used_ms = 0
        self.owner: object = None  # only it may go on with the session, or end it
        self.find_replica = find_replica
        # From the leader and the offset to the node that the consumer should read from instead.
        self.select_replica: Callable[[LeaderPartition, int], int] | None = None
        self.by_topic_id = by_topic_id
        self.replica_id = replica_id
        self.replica_epoch = -1
        self.committed_only = False
        self.min_bytes = 0
        self.largest_batch: int | None = None  # that the next answer may carry
        self.partitions: dict[tuple[str | bytes, int], CachedPartition] = {}
        self.on_change: Callable[[], None] | None = None  # set by a request that waits
        self._changed: dict[CachedPartition, None] = {}  # in the order in which they are served
        self._awaiting_metadata: dict[CachedPartition, None] = {}

    def update(self, request: FetchRequest) -> None:
        self.replica_epoch = request.replica_state.replica_epoch
        self.committed_only = request.isolation_level == _READ_COMMITTED and self.replica_id < 0
        self.min_bytes = request.min_bytes
        for topic in request.topics:
            name = topic.topic_id if self.by_topic_id else topic.topic
            for position in topic.partitions:
                cached = self.partitions.get((name, position.partition))
                if cached is None:
                    cached = self.partitions[name, position.partition] = CachedPartition(
                        self, name, position
                    )
                else:
                    cached.move(position)
                self._changed[cached] = None
        for forgotten in request.forgotten_topics_data:
            name = forgotten.topic_id if self.by_topic_id else forgotten.topic
            for index in forgotten.partitions:
                if (cached := self.partitions.pop((name, index), None)) is not None:
                    cached.forget()
                    self._changed.pop(cached, None)
                    self._awaiting_metadata.pop(cached, None)

    def mark(self, cached: "CachedPartition", *, wake: bool) -> None:
        self._changed[cached] = None
        if wake and self.on_change is not None:
            self.on_change()

    def metadata_changed(self) -> None:
        awaiting, self._awaiting_metadata = self._awaiting_metadata, {}
        for cached in awaiting:
            self.mark(cached, wake=True)

    def look(self) -> bool:
        """Whether there is enough to answer with. This is also when followers are counted."""
        size = 0
        looked: dict[CachedPartition, int | None] = {}
        # Counting a follower can commit records, and so change further partitions meanwhile.
        while unseen := [cached for cached in self._changed if cached not in looked]:
            for cached in unseen:
                available = looked[cached] = cached.look()
                if available is None:
                    del self._changed[cached], looked[cached]
                    continue
                size += available
                if cached.error and cached.awaits_metadata:
                    self._awaiting_metadata[cached] = None
        return size >= min(self.min_bytes, URGENT)

    def answer(self, max_bytes: int, topics: list[FetchableTopicResponse]) -> "Unanswered | None":
        """Fill `topics`, up to a partition whose records are not in memory. Call `look` first."""
        return self._answer(list(self._changed), max_bytes, True, topics, _LOOKED)

    def answer_more(
        self, rest: "Unanswered", topics: list[FetchableTopicResponse], *, skip_cold: bool
    ) -> "Unanswered | None":
        """Go on from there, after its `load`; or to the end, with only what is in memory."""
        try:
            return self._answer(*rest, topics, _SKIP_COLD if skip_cold else _LOOK_AGAIN)
        finally:
            rest.partitions[0].loaded = None

    def _answer(
        self,
        partitions: "list[CachedPartition]",
        max_bytes: int,
        first: bool,
        topics: list[FetchableTopicResponse],
        mode: int,
    ) -> "Unanswered | None":
        last_topic: str | bytes | None = None
        if topics:
            last_topic = topics[-1].topic_id if self.by_topic_id else topics[-1].topic
        for cached in partitions:
            if mode and not self._look_again(cached):
                continue
            try:
                answer = cached.answer(max_bytes, at_least_one=first)
            except ColdRead:
                if mode != _SKIP_COLD:
                    return Unanswered(partitions[partitions.index(cached) :], max_bytes, first)
                answer = cached.answer(0, at_least_one=False)
            if answer is None:
                continue
            if answer.records:
                max_bytes -= len(answer.records)
                first = False
                del self._changed[cached]  # to the back, so that no partition starves
                self._changed[cached] = None
            elif cached.error and cached.awaits_metadata:
                del self._changed[cached]
            if cached.topic != last_topic:
                last_topic = cached.topic
                topics.append(
                    FetchableTopicResponse(topic=last_topic)
                    if isinstance(last_topic, str)
                    else FetchableTopicResponse(topic_id=last_topic)
                )
            topics[-1].partitions.append(answer)
        return None

    def _look_again(self, cached: "CachedPartition") -> bool:
        """After a wait: whether there is still something to tell of a partition."""
        if cached not in self._changed or cached.look() is None:
            return False
        if cached.error and cached.awaits_metadata:
            self._awaiting_metadata[cached] = None
        return True

    def close(self) -> None:
        for cached in self.partitions.values():
            cached.forget()
        self.partitions.clear()
        self._changed.clear()
        self._awaiting_metadata.clear()


def failed_partition(index: int, code: int) -> PartitionData:
    return PartitionData(
        partition_index=index,
        error_code=code,
        high_watermark=-1,
        aborted_transactions=[],
        records=b"",
    )


def _without_records(index: int, offsets: _Offsets, committed_only: bool) -> PartitionData:
    """The constructor would make three structures anew, which only errors fill."""
    answer = _new(PartitionData)
    answer.partition_index, answer.error_code, answer.records = index, 0, b""
    answer.high_watermark, answer.last_stable_offset, answer.log_start_offset = offsets[:3]
    answer.copied_offset, answer.purged_offset = offsets[3], offsets[4]
    answer.aborted_transactions = [] if committed_only else None
    answer.diverging_epoch, answer.current_leader = _NO_DIVERGENCE, _NO_HINT
    answer.snapshot_id, answer.preferred_read_replica = _NO_SNAPSHOT, NO_PREFERENCE
    return answer


class CachedPartition:
    """One partition of a session: where the reader stands, and what it has been told."""

    __slots__ = (
        "_checked",
        "_diverging",
        "_position",
        "_preferred",
        "_replica",
        "_session",
        "_told",
        "error",
        "loaded",
        "topic",
    )

    def __init__(self, session: FetchSession, topic: str | bytes, position: FetchPartition) -> None:
        self.topic = topic
        self.error = 0
        self.loaded: _ReadFromDisk | None = None
        self._session = session
        self._position = position
        self._replica: Replica | None = None
        self._preferred = NO_PREFERENCE
        self._checked = False
        self._diverging: tuple[int, int] | None = None
        self._told: _Offsets | None = None

    def move(self, position: FetchPartition) -> None:
        if position.current_leader_epoch != self._position.current_leader_epoch:
            self._told = None  # a follower discards an answer to an epoch that it has left
        self._position = position
        self._checked = False

    def recheck(self) -> None:
        self._checked = False
        self.changed(wake=True)

    def changed(self, *, wake: bool) -> None:
        self._session.mark(self, wake=wake)

    def forget(self) -> None:
        if self._replica is not None:
            self._replica.commit_watchers.pop(self, None)
        if isinstance(self._replica, LeaderPartition):
            self._replica.append_watchers.pop(self, None)

    @property
    def awaits_metadata(self) -> bool:
        """A follower is not told of such an error early: the fetch is looked at again."""
        return self._session.replica_id >= 0 and awaits_metadata(self.error)

    def look(self) -> int | None:
        """How many bytes there are to send, or None if the reader knows all there is to know."""
        try:
            replica = self._locate()
        except KafkaError as error:
            self.error = error.code
            self._checked = False
            return 0 if self.awaits_metadata else URGENT
        self.error = 0
        if self._diverging is not None:
            return URGENT
        log, session, offset = replica.log, self._session, self._position.fetch_offset
        if session.replica_id >= 0:
            assert isinstance(replica, LeaderPartition)
            if self._watch_for_follower(replica):
                return URGENT
        else:
            replica.commit_watchers[self] = True
            self._preferred = NO_PREFERENCE
            if session.select_replica is not None and isinstance(replica, LeaderPartition):
                self._preferred = session.select_replica(replica, offset)
                if self._preferred != NO_PREFERENCE:
                    return URGENT
        end_offset = self._end_offset(replica)
        if offset < end_offset:
            wanted = session.min_bytes
            try:
                return 1 if wanted <= 1 else log.bytes_between(offset, end_offset, wanted)
            except ColdRead:
                return wanted  # they are not the latest records, so there is no call to wait
        return None if self._told is not None and self._offsets(replica) == self._told else 0

    def answer(self, max_bytes: int, *, at_least_one: bool) -> PartitionData | None:
        """Call this in the same turn as `look`. None: no records fit, and nothing else is new."""
        if not self.error:
            told = self._told
            try:
                answer = self._read(max_bytes, at_least_one)
                is_news = self._diverging or told != self._told or self._preferred != NO_PREFERENCE
                return answer if answer.records or is_news else None
            except KafkaError as error:
                self.error = error.code
            except ColdRead:
                self._told = told
                raise
        self._told = None
        answer = failed_partition(self._position.partition, self.error)
        if self.error == ErrorCode.OFFSET_OUT_OF_RANGE and self._session.replica_id >= 0:
            assert self._replica is not None
            answer.log_start_offset = self._replica.log.log_start_offset
        return answer

    async def load(self, max_bytes: int, *, at_least_one: bool) -> None:
        """Read off the loop what `answer` could not. It is used if the position still holds."""
        replica = self._replica
        assert replica is not None
        offset, end_offset = self._position.fetch_offset, self._end_offset(replica)
        max_bytes = self._max_bytes(replica, max_bytes)
        committed_only, largest = self._session.committed_only, self._session.largest_batch

        def read(segments: LogSegments) -> tuple[Buffer, list[tuple[int, int]]]:
            data, next_offset = _read_span(
                segments, offset, max_bytes, end_offset, at_least_one, largest
            )
            aborts = segments.aborts(offset, next_offset) if committed_only and data else []
            return data, [(abort.producer_id, abort.first_offset) for abort in aborts]

        try:
            self.loaded = _ReadFromDisk(replica, offset, await replica.log.consult(read))
        except KafkaError as error:
            self.loaded = _ReadFromDisk(replica, offset, error)

    def _watch_for_follower(self, leader: LeaderPartition) -> bool:
        """Ask to be told of changes, and say whether the follower must hear of one at once.

        As a rule it hears of a new high watermark with its next records, or when its wait ends.
        """
        leader.commit_watchers[self] = leader.announces_commits
        leader.append_watchers[self] = None
        told, start_offset = self._told, leader.wanted_start_offset
        if leader.announces_commits and (told is None or told[0] < leader.log.high_watermark):
            return True
        is_untold = told is None or told[2] < start_offset
        return is_untold and self._position.log_start_offset < start_offset

    def _locate(self) -> Replica:
        position, session, replica = self._position, self._session, self._replica
        offset = position.fetch_offset
        if self._checked and replica is not None and replica.active:
            _check_range(replica, offset)
            return replica
        self.forget()
        self._checked = False
        replica = self._replica = session.find_replica(
            self.topic, position.partition, position.current_leader_epoch
        )
        if isinstance(replica, FollowerPartition):
            self._diverging = None
            _check_follower(replica, position)  # each time, since its log may be cut
            return replica
        leader = replica
        is_follower = session.replica_id >= 0
        if is_follower and session.replica_id not in leader.isr.followers:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        self._diverging = leader.divergence(offset, position.last_fetched_epoch)
        if self._diverging is None:
            _check_range(leader, offset)
            if is_follower and position.current_leader_epoch == leader.leader_epoch:
                leader.follower_fetched(
                    session.replica_id,
                    session.replica_epoch,
                    position.log_start_offset,
                    offset,
                    has_room=position.partition_max_bytes != NO_ROOM,
                )
            self._checked = True
        return leader

    def _end_offset(self, replica: Replica) -> int:
        """Where this reader's records end."""
        session, position = self._session, self._position
        if session.replica_id >= 0:
            assert isinstance(replica, LeaderPartition)
            is_held = replica.throttle is not None and replica.holds_back(session.replica_id)
            if is_held or position.partition_max_bytes == NO_ROOM:
                return position.fetch_offset
            return replica.log.log_end_offset
        if self._preferred != NO_PREFERENCE:
            return position.fetch_offset
        if session.committed_only:
            return replica.log.last_stable_offset
        return replica.log.high_watermark

    def _max_bytes(self, replica: Replica, left_bytes: int) -> int:
        most = max(0, min(left_bytes, self._position.partition_max_bytes))
        node = self._session.replica_id
        if node >= 0 and isinstance(replica, LeaderPartition) and replica.throttle is not None:
            return (
                most if node in replica.isr.maximal() else min(most, replica.throttle.most_bytes())
            )
        return most

    def _offsets(self, replica: Replica) -> _Offsets:
        """What an answer tells this reader besides records."""
        log = replica.log
        if self._session.replica_id < 0:
            return log.high_watermark, log.last_stable_offset, log.log_start_offset, 0, 0
        assert isinstance(replica, LeaderPartition)
        return (
            log.high_watermark,
            log.last_stable_offset,
            replica.wanted_start_offset,
            log.copied_offset,
            log.purged_offset,
        )

    def _read(self, max_bytes: int, at_least_one: bool) -> PartitionData:
        replica, position = self._replica, self._position
        assert replica is not None
        log, offset = replica.log, position.fetch_offset
        told = self._told = self._offsets(replica)
        answer = _without_records(position.partition, told, self._session.committed_only)
        answer.preferred_read_replica = self._preferred
        end_offset = self._end_offset(replica)
        if self._diverging is not None:
            epoch, epoch_end_offset = self._diverging
            answer.diverging_epoch = EpochEndOffset(epoch=epoch, end_offset=epoch_end_offset)
            self._told = None  # a follower takes no high watermark from such an answer
        elif offset < end_offset and (max_bytes > 0 or at_least_one):
            max_bytes = self._max_bytes(replica, max_bytes)
            largest, loaded, aborted = self._session.largest_batch, self.loaded, None
            if loaded is None or loaded[:2] != (replica, offset):
                answer.records, next_offset = _read_span(
                    log, offset, max_bytes, end_offset, at_least_one, largest
                )
                if self._session.committed_only and answer.records:
                    aborted = log.aborted_transactions(offset, next_offset)
            elif isinstance(loaded.outcome, KafkaError):
                raise loaded.outcome
            elif largest is None or len(loaded.outcome[0]) <= max(max_bytes, largest):
                answer.records, aborted = loaded.outcome  # others may have taken the room since
            is_copy = self._session.replica_id >= 0
            if is_copy and isinstance(replica, LeaderPartition) and replica.throttle is not None:
                replica.throttle.record(len(answer.records or b""))
            if aborted:
                answer.aborted_transactions = [
                    AbortedTransaction(producer_id=producer_id, first_offset=first_offset)
                    for producer_id, first_offset in aborted
                ]
        return answer


def _read_span(
    source: UnifiedLog | LogSegments,
    offset: int,
    max_bytes: int,
    end_offset: int,
    at_least_one: bool,
    largest: int | None,
) -> tuple[Buffer, int]:
    """`at_least_one` holds only for a batch of at most `largest` bytes."""
    span = source.read_span(offset, max_bytes, end_offset, at_least_one and largest is None)
    if largest is None or span[0] or not at_least_one:
        return span
    data, _ = source.read_span(offset, largest, end_offset, False)
    if not data:
        return data, offset
    header = read_header(data)
    return data[: header.size], header.next_offset


def _check_range(replica: Replica, offset: int) -> None:
    if replica.log.error is not None:
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR)
    if not replica.log.log_start_offset <= offset <= replica.log.log_end_offset:
        raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)


def _check_follower(follower: FollowerPartition, position: FetchPartition) -> None:
    """A follower cannot say where a reader's log diverges, so it sends that one to the leader."""
    log, last_epoch = follower.log, position.last_fetched_epoch
    if log.cuts_pending:
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
    _check_range(follower, position.fetch_offset)
    if last_epoch >= 0:
        epoch, end_offset = log.end_offset_for_epoch(last_epoch)
        if epoch != last_epoch or end_offset < position.fetch_offset:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
