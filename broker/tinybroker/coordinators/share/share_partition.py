"""Which of a partition's records a share group may be given next. It does no I/O.

                  acquire              accept, reject
      available ───────────► acquired ────────────────► done
          ▲                      │                        ▲
          └──────────────────────┴────────────────────────┘
         release, or the lock's end        ...for the last time that the limit allows

All before `start_offset` is done. From there to the last offset ever acquired, all is in flight.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

from tinybroker.config.group import GroupConfig
from tinybroker.coordinators.groups.share.records import DONE
from tinybroker.coordinators.share.acknowledgements import AcknowledgementBatch, AcknowledgeType
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.share_fetch_response import AcquiredRecords

# A batch is handed out whole, even past the most record locks: but by no more offsets than this.
MAX_OVERSHOOT = 10_000

_DONE = bytes([DONE])


class AcquisitionLock(NamedTuple):
    """A member's hold on the records of one fetch, or of one renewal."""

    member_id: str
    deadline_ms: int  # monotonic
    taken_ms: int  # by the calendar


class Acquisition:
    """What one fetch may still take, and the `ranges` that it has of one partition.

    Unless it is `exact`, it takes the whole of a batch that it has begun.
    """

    def __init__(self, lock: AcquisitionLock, room: int, batch_size: int, *, exact: bool) -> None:
        self.lock = lock
        self.room = room
        self.exact = exact
        self.ranges: list[AcquiredRecords] = []
        self._batch_size = batch_size

    def add(self, offsets: Sequence[int], delivery_counts: Iterable[int]) -> None:
        """The offsets of one batch. They extend a range that is still below the batch size."""
        self.room -= len(offsets)
        last = self.ranges[-1] if self.ranges else None
        if last and not self.exact and last.last_offset - last.first_offset + 1 >= self._batch_size:
            last = None
        for offset, count in zip(offsets, delivery_counts, strict=True):
            if last and last.last_offset + 1 == offset and last.delivery_count == count:
                last.last_offset = offset
            else:
                last = AcquiredRecords(
                    first_offset=offset, last_offset=offset, delivery_count=count
                )
                self.ranges.append(last)


class SharePartition:
    """One group's progress in one partition.

    `deliveries` has a byte for each offset in flight: how often it has come back, or `DONE`. That
    and the start are what is stored. Locks are not, so they end with the leader, uncounted.
    """

    def __init__(self, start_offset: int, deliveries: bytes = b"") -> None:
        self.start_offset = start_offset
        self.deliveries = bytearray(deliveries)
        self.locks: dict[int, AcquisitionLock] = {}
        self._next_offset = start_offset  # none before it is available

    @property
    def end_offset(self) -> int:
        """The first offset that is not in flight."""
        return self.start_offset + len(self.deliveries)

    def next_offset(self, config: GroupConfig) -> int | None:
        """The first available offset. None if too many are in flight to go on."""
        start, end = self.start_offset, self.end_offset
        offset = max(self._next_offset, start)
        while offset < end and (offset in self.locks or self.deliveries[offset - start] == DONE):
            offset += 1
        self._next_offset = offset
        return offset if offset < self._window_end(config) else None

    def acquire(self, batch: range, acquisition: Acquisition, config: GroupConfig) -> bool:
        """Lock what is available of one batch of the log, and say whether there was any."""
        start, window_end = self.start_offset, self._window_end(config)
        if batch.start >= window_end:
            return False
        if not acquisition.exact:
            window_end = max(window_end, start + _most_in_flight(config))
        offsets = range(max(batch.start, start), min(batch.stop, window_end))
        free = self._available(offsets)[: acquisition.room if acquisition.exact else None]
        if not free:
            return False
        self._extend(free[-1] + 1)
        counts = [self.deliveries[offset - start] for offset in free]
        if most := _throttled(counts, len(batch), config.share_delivery_count_limit):
            acquisition.room = 0
            if acquisition.ranges:
                return False
            del free[most:], counts[most:]
        self.locks.update(dict.fromkeys(free, acquisition.lock))
        acquisition.add(free, (count + 1 for count in counts))
        return True

    def skip(self, offsets: range, config: GroupConfig) -> None:
        """These hold nothing to deliver: they are markers, aborted, or compacted away."""
        if offsets.start <= self.start_offset < offsets.stop:
            held = min((each for each in self.locks if each < offsets.stop), default=offsets.stop)
            self.move_start(held)
        start, stop = self.start_offset, min(offsets.stop, self._window_end(config))
        if free := self._available(range(max(offsets.start, start), stop)):
            self._extend(free[-1] + 1)
            for offset in free:
                self.deliveries[offset - start] = DONE
            self.move_start(start)

    def acknowledge(
        self, batches: Sequence[AcknowledgementBatch], renewal: AcquisitionLock, config: GroupConfig
    ) -> None:
        """All or nothing, for the member of `renewal`. What is before the start is ignored."""
        verdicts: list[tuple[int, int]] = []
        for batch in batches:
            verdicts += self._verdicts(batch, renewal.member_id)
            renews = AcknowledgeType.RENEW in batch.acknowledge_types
            if renews and not config.share_renew_acknowledge_enable:
                message = "The group's share.renew.acknowledge.enable is false."
                raise KafkaError(ErrorCode.INVALID_RECORD_STATE, message)
        renew, release = int(AcknowledgeType.RENEW), int(AcknowledgeType.RELEASE)
        for offset, verdict in verdicts:
            if verdict == renew:
                self.locks[offset] = renewal
            elif verdict == release:
                self._release(offset, config)
            else:
                del self.locks[offset]
                self.deliveries[offset - self.start_offset] = DONE
        self.move_start(self.start_offset)

    def release(self, ends: Callable[[AcquisitionLock], bool], config: GroupConfig) -> bool:
        """End some locks, which counts as a delivery. Says whether there were any."""
        offsets = [offset for offset, lock in self.locks.items() if ends(lock)]
        for offset in offsets:
            self._release(offset, config)
        self.move_start(self.start_offset)
        return bool(offsets)

    def take_back(self, ends: Callable[[AcquisitionLock], bool]) -> None:
        """End some locks as if they had never been taken."""
        self.locks = {offset: lock for offset, lock in self.locks.items() if not ends(lock)}
        self._next_offset = self.start_offset

    def move_start(self, offset: int) -> None:
        """Be done with all before `offset`, and pass whatever is done after it."""
        if offset > self.start_offset:
            self.locks = {each: lock for each, lock in self.locks.items() if each >= offset}
            del self.deliveries[: offset - self.start_offset]
            self.start_offset = offset
        rest = self.deliveries.lstrip(_DONE)
        self.start_offset, self.deliveries = self.end_offset - len(rest), rest

    def _window_end(self, config: GroupConfig) -> int:
        return max(self.end_offset, self.start_offset + config.share_partition_max_record_locks)

    def _available(self, offsets: range) -> list[int]:
        start, end, deliveries = self.start_offset, self.end_offset, self.deliveries
        seen = range(offsets.start, min(offsets.stop, end))
        again = [n for n in seen if n not in self.locks and deliveries[n - start] != DONE]
        return [*again, *range(max(offsets.start, end), offsets.stop)]

    def _extend(self, end_offset: int) -> None:
        self.deliveries += bytes(max(0, end_offset - self.end_offset))

    def _release(self, offset: int, config: GroupConfig) -> None:
        del self.locks[offset]
        count = self.deliveries[offset - self.start_offset] + 1
        gives_up = count >= config.share_delivery_count_limit
        self.deliveries[offset - self.start_offset] = DONE if gives_up else count
        self._next_offset = min(self._next_offset, offset)

    def _verdicts(self, batch: AcknowledgementBatch, member_id: str) -> Iterable[tuple[int, int]]:
        offsets = range(max(batch.first_offset, self.start_offset), batch.last_offset + 1)
        if self.deliveries and batch.last_offset >= self.end_offset:
            message = f"Offset {batch.last_offset} is past all that have been acquired."
            raise KafkaError(ErrorCode.INVALID_REQUEST, message)
        for offset in offsets:
            lock = self.locks.get(offset)
            if lock is None or lock.member_id != member_id:
                message = f"The member has no lock on offset {offset}. It may have run out."
                raise KafkaError(ErrorCode.INVALID_RECORD_STATE, message)
        types = batch.acknowledge_types
        each = repeat(types[0]) if len(types) == 1 else types[offsets.start - batch.first_offset :]
        return zip(offsets, each, strict=False)


def _most_in_flight(config: GroupConfig) -> int:
    return config.share_partition_max_record_locks + MAX_OVERSHOOT


def _throttled(counts: list[int], batch_size: int, limit: int) -> int:
    """How many of a batch's records may go out, with no others. 0 if there is no such bound.

    One record that crashes its reader must not take its neighbours along. So from half of the limit
    on, each delivery is half as large, and a record's last is of it alone.
    """
    threshold = max(2, -(-limit // 2))
    if max(counts) < threshold:
        return 0
    first = next(position for position, count in enumerate(counts) if count >= threshold)
    most = max(first + 1, batch_size >> (counts[first] - threshold + 1))
    last_chance = next((n for n, count in enumerate(counts) if count >= limit - 1), most)
    return max(1, min(most, last_chance))
