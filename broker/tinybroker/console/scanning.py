"""Reading a span of one partition in either direction, with the fate of each record."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from tinybroker import real_time
from tinybroker.client.topics import EARLIEST, offsets
from tinybroker.console.sessions import ConsoleSession
from tinybroker.errors import BrokerError, check
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import FetchPartition, FetchRequest, FetchTopic
from tinybroker_protocol.messages.fetch_response import PartitionData

# Aborted, or written in a transaction whose end consumers cannot know yet.
Fate = Literal["aborted", "pending"] | None

_FETCH_BYTES = 512 << 10
_READ_RECORDS = 5000  # since one compressed fetch may hold enough for many seconds of searching


class FoundRecord(NamedTuple):
    partition: int
    record: records.Record
    fate: Fate


class PartitionScan:
    """It holds one fetch at a time, so its memory does not depend on the span or the records."""

    def __init__(self, session: ConsoleSession, topic: str, partition: int) -> None:
        self._session = session
        self._topic = topic
        self._partition = partition

    def search(
        self,
        span: range,
        matches: Callable[[records.Record], bool],
        *,
        backwards: bool,
        count: int,
        until_s: float,
    ) -> tuple[list[FoundRecord], range]:
        """Up to `count` matches from one end of the span, and the part that is still unread.

        It stops at `until_s`, once it has advanced at all.
        """
        found: list[FoundRecord] = []
        width, whole = count, span
        while span and len(found) < count:
            if span != whole and (real_time.monotonic() > until_s or _size(found) > _FETCH_BYTES):
                break
            window = span[-width:] if backwards else span
            read, first, reached = self.read(window, back_to=span.start if backwards else None)
            if backwards and reached < window.stop:  # its far end did not fit in the fetch
                width = min(reached - window.start, len(window) // 2) or 1
                continue
            span = range(span.start, first) if backwards else range(reached, span.stop)
            width *= 4
            for each in reversed(list(read)) if backwards else read:
                if matches(each.record):
                    found.append(each)
                    if len(found) == count:
                        return found, beyond(whole, each.record.offset, backwards=backwards)
        return found, span

    def read(
        self, window: range, *, back_to: int | None = None
    ) -> tuple[Iterator[FoundRecord], int, int]:
        """The window's first records, and the offsets where they start and end. It always advances.

        A backward scan takes all of the first batch from `back_to` on, which is parsed anyway.
        """
        what = f"read partition {self._partition} of {self._topic!r}"
        answer = self._session.retry(what, lambda: self._fetch(window.start, what))
        if answer.error_code:  # retention or a cut has taken the offset since the span was made
            start = self._session.retry(what, self._start)
            reached = min(start, window.stop) if start > window.start else window.stop
            return iter(()), window.start, reached
        first, reached, held = window.start, window.stop, 0
        for header, _ in records.iter_batches(answer.records or b""):
            reached, held = header.next_offset, held + header.record_count
            if back_to is not None:
                first = min(first, max(back_to, answer.log_start_offset, header.base_offset))
            elif held >= _READ_RECORDS:
                break
        reached = min(max(reached, window.start + 1), window.stop)
        return self._records(answer, range(first, reached)), first, reached

    def _start(self) -> int:
        only = [self._partition]
        return offsets(self._session, self._topic, EARLIEST, partitions=only)[self._partition]

    def _fetch(self, offset: int, what: str) -> PartitionData:
        """Only read_committed tells what was aborted, and only the other reads on to the end."""
        session = self._session
        asked = FetchPartition(
            partition=self._partition, fetch_offset=offset, partition_max_bytes=_FETCH_BYTES
        )
        topic_id = session.topic(self._topic).topic_id
        topic = FetchTopic(topic=self._topic, topic_id=topic_id, partitions=[asked])
        for committed in (1, 0):
            request = FetchRequest(
                max_bytes=_FETCH_BYTES, isolation_level=committed, topics=[topic]
            )
            response = session.call(request, session.leader(self._topic, self._partition))
            check(response.error_code, what)
            answer = response.responses[0].partitions[0]
            if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
                return answer
            check(answer.error_code, what)
            if not committed:
                answer.last_stable_offset = offset  # what it was, if it has just moved
            if answer.records:
                return answer
        if offset < answer.high_watermark:
            raise BrokerError(ErrorCode.OFFSET_NOT_AVAILABLE, "its leader has no room to send it")
        return answer

    def _records(self, answer: PartitionData, window: range) -> Iterator[FoundRecord]:
        aborted = answer.aborted_transactions or []
        upcoming = sorted(((each.first_offset, each.producer_id) for each in aborted), reverse=True)
        aborting: set[int] = set()
        for header, batch in records.iter_batches(answer.records or b""):
            if header.base_offset >= window.stop:
                return
            while upcoming and upcoming[-1][0] <= header.last_offset:
                aborting.add(upcoming.pop()[1])
            if header.is_control:
                aborting.discard(header.producer_id)
                continue
            fate: Fate = None
            if header.is_transactional and header.base_offset >= answer.last_stable_offset:
                fate = "pending"
            elif header.is_transactional and header.producer_id in aborting:
                fate = "aborted"
            try:
                if not records.crc_matches(batch):
                    raise KafkaError(ErrorCode.CORRUPT_MESSAGE, "it fails its checksum")
                for record in records.iter_records(batch):
                    if record.offset in window:
                        yield FoundRecord(self._partition, record, fate)
            except KafkaError as error:
                place = f"offset {header.base_offset} of partition {self._partition}"
                message = f"could not read the batch at {place}: {error.message}"
                raise BrokerError(error.code, message) from None


def beyond(span: range, offset: int, *, backwards: bool) -> range:
    """What is left of a span once a scan has passed this offset."""
    return range(span.start, offset) if backwards else range(offset + 1, span.stop)


def _size(found: list[FoundRecord]) -> int:
    return sum(len(each.record.key or b"") + len(each.record.value or b"") for each in found)
