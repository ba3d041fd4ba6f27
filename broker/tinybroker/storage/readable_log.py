"""The state of a log, and all that reads it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from tinybroker.storage import lookup
from tinybroker.storage.epochs import Epochs
from tinybroker.storage.lookup import TimedOffset
from tinybroker.storage.producers import Producers
from tinybroker.storage.scanning import Damage
from tinybroker.storage.segments import Segments, Unrecoverable
from tinybroker.storage.volume import Volume
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

L = TypeVar("L", bound="ReadableLog")
P = ParamSpec("P")
T = TypeVar("T")


class Marks(NamedTuple):
    """What is checkpointed of a log. An older checkpoint is safe unless the log was truncated."""

    recovery_point: int = 0
    high_watermark: int = 0
    cleaned_offset: int = 0
    delete_horizon_ms: int = -1


def guarded(method: Callable[Concatenate[L, P], T]) -> Callable[Concatenate[L, P], T]:
    """Refuse calls on a log that is offline, and turn trouble with the disk into `KafkaError`."""

    @wraps(method)
    def call(log: L, /, *arguments: P.args, **options: P.kwargs) -> T:
        if log.error is not None:
            log.check_usable()
        try:
            return method(log, *arguments, **options)
        except (OSError, Damage, Unrecoverable) as error:
            raise log.refusal(error) from None

    return call


class ReadableLog(ABC):
    def __init__(self, volume: Volume, path: str) -> None:
        self.volume = volume
        self.path = path
        self.error: str | None = None
        """Why the log is offline, deleted or closed."""
        self.log_start_offset = self.log_end_offset = self.flushed_offset = 0
        self.high_watermark = 0
        """Set by replication. Retention and compaction never pass it."""
        self.cleaned_offset = 0
        """Everything below has been compacted."""
        self.delete_horizon_ms = -1
        """When the next of the tombstones and markers that compaction has kept may go."""
        self.segments = Segments(volume, path)
        self.epochs = Epochs()
        self.producers = Producers()
        self._reported_damage = ""

    @property
    def marks(self) -> Marks:
        return Marks(
            self.flushed_offset, self.high_watermark, self.cleaned_offset, self.delete_horizon_ms
        )

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.segments.all)

    @property
    def last_stable_offset(self) -> int:
        return max(self.producers.stable_offset(self.high_watermark), self.log_start_offset)

    @property
    def last_batch_epoch(self) -> int:
        return self.epochs.epoch_at(self.log_end_offset - 1)

    def end_offset_for_epoch(self, epoch: int) -> tuple[int, int]:
        return self.epochs.end_of(epoch, self.log_start_offset, self.log_end_offset)

    def read(
        self, offset: int, max_bytes: int, end_offset: int | None = None, at_least_one: bool = True
    ) -> bytes:
        return self.read_span(offset, max_bytes, end_offset, at_least_one)[0]

    @guarded
    def read_span(
        self, offset: int, max_bytes: int, end_offset: int | None = None, at_least_one: bool = True
    ) -> tuple[bytes, int]:
        """Whole batches of one segment, all below `end_offset`, and the offset after them."""
        if not self.log_start_offset <= offset <= self.log_end_offset:
            raise KafkaError(
                ErrorCode.OFFSET_OUT_OF_RANGE,
                f"Offset {offset} is not in the log, which runs from {self.log_start_offset} "
                f"to {self.log_end_offset}",
            )
        if end_offset is None:
            end_offset = self.log_end_offset
        if offset >= end_offset:
            return b"", offset
        return lookup.read_span(self.segments, offset, max_bytes, end_offset, at_least_one)

    @guarded
    def bytes_between(self, offset: int, end_offset: int, enough: int = 1 << 62) -> int:
        """The count may stop once it has reached `enough`."""
        if offset >= end_offset:
            return 0
        return lookup.bytes_between(self.segments, offset, end_offset, enough)

    @guarded
    def aborted_transactions(self, start_offset: int, end_offset: int) -> list[tuple[int, int]]:
        """The producer id and first offset of each aborted transaction that overlaps the range."""
        aborts = self.segments.aborts(start_offset, end_offset)
        return [(abort.producer_id, abort.first_offset) for abort in aborts]

    @guarded
    def offset_for_time(self, timestamp: int) -> TimedOffset | None:
        return lookup.offset_for_time(self.segments, self.log_start_offset, timestamp)

    @guarded
    def max_timestamp(self) -> TimedOffset | None:
        return lookup.max_timestamp(self.segments, self.log_start_offset)

    def close(self, reason: str) -> None:
        """Refuse every further call. Nothing is written."""
        self.error = self.error or reason

    def check_usable(self) -> None:
        if self.error is not None:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, self.error)

    def refusal(self, error: OSError | Damage | Unrecoverable) -> KafkaError:
        """Report trouble with this log's files, and return the answer for the caller."""
        if isinstance(error, OSError):
            return self.volume.refusal(error)
        message = str(error)
        if isinstance(error, Unrecoverable):
            self.close(message)
            self._went_offline()
            return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message)
        if message != self._reported_damage:
            self._reported_damage = message
            logger.error("%s", message)
        return KafkaError(ErrorCode.CORRUPT_MESSAGE, message)

    @abstractmethod
    def _went_offline(self) -> None: ...
