"""Reading records by offset."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tinybroker.client import topics
from tinybroker.client.session import ClientSession
from tinybroker.config.address import Address
from tinybroker.errors import ArgumentError, BrokerError, check
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import FetchPartition, FetchRequest, FetchTopic
from tinybroker_protocol.messages.fetch_response import PartitionData

_PARTITION_BYTES = 1 << 20
_RESPONSE_BYTES = 8 << 20


class Record(NamedTuple):
    """One record of a log. `headers` are ordered pairs, in which a name may repeat."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp_ms: int
    headers: tuple[tuple[str, bytes | None], ...]

    def json(self) -> Any:
        """The value, read as JSON. A tombstone is None."""
        import json

        try:
            return None if self.value is None else json.loads(self.value)
        except (ValueError, RecursionError) as error:
            raise ArgumentError(
                f"offset {self.offset} of partition {self.partition} of {self.topic!r} is not "
                f"JSON ({error}): it starts with {(self.value or b'')[:40]!r}"
            ) from None


class Reader:
    """A consumer without a group, of some partitions of one topic.

    `positions` holds the next offset to read in each partition.
    """

    def __init__(
        self,
        session: ClientSession,
        topic: str,
        positions: Mapping[int, int],
        *,
        committed: bool = True,
    ) -> None:
        self.positions = dict(positions)
        self._session = session
        self._topic = topic
        self._committed = committed
        self._ends: dict[int, int] = {}

    def poll(self, wait: float = 0.0) -> list[Record]:
        """The next records of every partition, waiting about `wait` seconds if there are none."""
        found: list[Record] = []

        def attempt() -> None:
            leaders = topics.by_leader(self._session, self._topic, self.positions)
            for leader, partitions in leaders.items():
                share = 0 if found or self._is_behind() else wait / len(leaders)
                for answer in self.fetch(leader, partitions, share):
                    found.extend(self._take_records(answer))

        self._session.retry(f"read {self._topic!r}", attempt)
        return found

    def read_to_end(self) -> Iterator[Record]:
        """The records of one partition after another, at least up to where each ends now."""
        for partition, end in self._end_offsets(self.positions).items():
            start = {partition: self.positions[partition]}
            reader = Reader(self._session, self._topic, start, committed=self._committed)
            yield from reader.poll()
            while reader.positions[partition] < end:
                if not reader._is_behind():  # its leader is new, or it has lost records
                    end = min(end, self._end_offsets([partition])[partition])
                yield from reader.poll()
            self.positions |= reader.positions

    def _end_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        """Where the partitions end, by ListOffsets.

        A new leader's high watermark may still be too low. Fetch reports it as it is, but
        ListOffsets gives no answer until it has caught up.
        """
        return topics.offsets(
            self._session, self._topic, committed=self._committed, partitions=partitions
        )

    def _is_behind(self) -> bool:
        return any(self.positions[partition] < end for partition, end in self._ends.items())

    def fetch(self, leader: Address, partitions: list[int], wait: float) -> list[PartitionData]:
        """One attempt to get the batches at `positions`, which do not move."""
        asked = [
            FetchPartition(
                partition=each,
                fetch_offset=self.positions[each],
                partition_max_bytes=_PARTITION_BYTES,
            )
            for each in partitions
        ]
        topic_id = self._session.topic(self._topic).topic_id
        request = FetchRequest(
            max_wait_ms=int(wait * 1000),
            min_bytes=1,
            max_bytes=_RESPONSE_BYTES,
            isolation_level=int(self._committed),
            topics=[FetchTopic(topic=self._topic, topic_id=topic_id, partitions=asked)],
        )
        timeout = wait + self._session.broker_timeout_ms / 1000
        response = self._session.call(request, leader, timeout=timeout)
        check(response.error_code, f"read {self._topic!r}")
        return [answer for topic in response.responses for answer in topic.partitions]

    def _take_records(self, answer: PartitionData) -> list[Record]:
        partition = answer.partition_index
        position = self.positions[partition]
        what = f"read offset {position} of partition {partition} of {self._topic!r}"
        if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            check(answer.error_code, what, self._describe_bounds(partition))
        check(answer.error_code, what)
        try:
            found, self.positions[partition] = visible_records(answer, position, self._committed)
        except KafkaError as error:
            raise BrokerError(error.code, f"could not {what}: {error.message}") from None
        self._ends[partition] = (
            answer.last_stable_offset if self._committed else answer.high_watermark
        )
        topic = self._topic
        return [
            Record(topic, partition, r.offset, r.key, r.value, r.timestamp, tuple(r.headers))
            for r in found
        ]

    def _describe_bounds(self, partition: int) -> str:
        start, end = (
            topics.offsets(self._session, self._topic, at, committed=False, partitions=[partition])
            for at in (topics.EARLIEST, topics.LATEST)
        )
        return f"the log starts at offset {start[partition]} and ends at {end[partition]}"


def visible_records(
    answer: PartitionData, position: int, committed: bool
) -> tuple[list[records.Record], int]:
    """The records from `position` on that a consumer may see, and the position after them.

    The broker sends aborted records too, with the producer and first offset of each aborted
    transaction. From there to its abort marker, the consumer skips that producer's batches.
    """
    found: list[records.Record] = []
    aborted = (answer.aborted_transactions or []) if committed else []
    upcoming = sorted(((each.first_offset, each.producer_id) for each in aborted), reverse=True)
    aborting: set[int] = set()
    for header, batch in records.iter_batches(answer.records or b""):
        if not records.crc_matches(batch):
            message = f"the batch at offset {header.base_offset} fails its checksum"
            raise KafkaError(ErrorCode.CORRUPT_MESSAGE, message)
        while upcoming and upcoming[-1][0] <= header.last_offset:
            aborting.add(upcoming.pop()[1])
        if header.is_control:
            marker = records.read_marker(batch)
            if marker is not None and not marker.committed:
                aborting.discard(header.producer_id)
        elif not (header.is_transactional and header.producer_id in aborting):
            found += [each for each in records.read_records(batch) if each.offset >= position]
        position = max(position, header.next_offset)
    return found, position


def read_topic(session: ClientSession, topic: str, *, committed: bool = True) -> Iterator[Record]:
    """Every record that is there now, by partition and offset."""
    starts = topics.offsets(session, topic, topics.EARLIEST)
    return Reader(session, topic, starts, committed=committed).read_to_end()


def latest_record(
    session: ClientSession, topic: str, partition: int, *, committed: bool = True
) -> Record | None:
    """A partition's last visible record, if any."""
    return next(iter(last_records(session, topic, partition, 1, committed=committed)), None)


def last_records(
    session: ClientSession, topic: str, partition: int, count: int, *, committed: bool = True
) -> list[Record]:
    """A partition's last `count` visible records, or as many as it has.

    Markers and aborted records may end the log, so the search goes back in growing steps.
    """
    only = [partition]
    start = topics.offsets(session, topic, topics.EARLIEST, partitions=only)[partition]
    first = topics.offsets(session, topic, committed=committed, partitions=only)[partition]
    found: deque[Record] = deque()
    span = count
    while first > start and len(found) < count:
        first = max(start, first - span)
        reader = Reader(session, topic, {partition: first}, committed=committed)
        found = deque(reader.read_to_end(), count)
        span *= 4
    return list(found)
