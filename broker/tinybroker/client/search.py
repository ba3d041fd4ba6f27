"""Finding records: in which topics, from where, and which of them match."""

import contextlib
import heapq
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple

from tinybroker import real_time
from tinybroker.client import topics
from tinybroker.client.reader import Reader, Record, latest_record
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.errors import ArgumentError

_BATCH_RECORDS = 1000
_BATCH_BYTES = 256 << 10
_FOLLOW_WAIT, _LEAST_WAIT = 0.25, 0.002  # for all topics together, and for each
_LOOK_AGAIN_SECONDS = 1.0


class RecordFilter(NamedTuple):
    """A record matches if all that is given holds. The span of time includes only its start."""

    keys: Sequence[bytes] = ()  # it has one of them
    headers: Sequence[tuple[str, bytes | None]] = ()  # it has each; None stands for any value
    grep: re.Pattern[str] | None = None  # is found in its value
    since_ms: int | None = None
    until_ms: int | None = None
    decode: Callable[[Record], str | None] | None = None  # gives `grep` the value as text

    def matches(self, record: Record) -> bool:
        if self.keys and record.key not in self.keys:
            return False
        if self.since_ms is not None and record.timestamp_ms < self.since_ms:
            return False
        if self.until_ms is not None and record.timestamp_ms >= self.until_ms:
            return False
        for name, value in self.headers:
            if not any(k == name and value in (None, v) for k, v in record.headers):
                return False
        if self.grep is not None and self.decode is not None:
            return (text := self.decode(record)) is not None and bool(self.grep.search(text))
        return self.grep is None or (
            record.value is not None
            and self.grep.search(record.value.decode(errors="surrogateescape")) is not None
        )


class Query(NamedTuple):
    """What to read. `source` is a topic, or a pattern for the whole names of several."""

    source: str | re.Pattern[str]
    where: RecordFilter
    partition: int | None = None
    start: int | None = None  # an offset, in each partition
    latest: bool = False  # start at each partition's last record
    last: int | None = None  # only so many of the matches that are there, the newest
    limit: int | None = None
    follow: bool = False
    committed: bool = True


class Search:
    """One run of a query. Of the records that are there, it reads none that came after it began."""

    def __init__(self, session: ClientSession, query: Query, *, but: str | None = None) -> None:
        """A pattern matches neither an internal topic, nor the one named by `but`."""
        self._session = session
        self._query = query
        self._but = but
        self._several = not isinstance(query.source, str)
        self.sources = self._find_sources()
        if isinstance(query.source, re.Pattern) and not (self.sources or query.follow):
            having = "" if query.partition is None else f" with a partition {query.partition}"
            raise ArgumentError(f"no topic{having} has a whole name like {query.source.pattern!r}")
        self._ends = {
            topic: topics.offsets(session, topic, committed=query.committed, partitions=partitions)
            for topic, partitions in self.sources.items()
        }

    def batches(self) -> Iterator[list[Record]]:
        """The matches, as soon as they are found: by topic, partition and offset."""
        left = self._query.limit
        batches = self._all_batches()
        while left != 0 and (batch := next(batches, None)) is not None:
            yield batch[:left]
            left = None if left is None else max(left - len(batch), 0)

    def _all_batches(self) -> Iterator[list[Record]]:
        query = self._query
        spans = (
            (topic, partition, start, ends[partition])
            for topic, ends in self._ends.items()
            for partition, start in self._starts(topic).items()
        )
        if query.last is not None:
            yield from _in_batches(self._newest(spans, query.last))
        else:
            for span in spans:
                yield from map(self._matching, _in_batches(self._read(*span)))
        if query.follow:
            yield from self._follow()

    def _find_sources(self) -> dict[str, list[int]]:
        """The partitions to read, by topic."""
        source, only = self._query.source, self._query.partition
        if isinstance(source, str):
            count = len(topics.describe_topic(self._session, source).partitions)
            return {source: [*range(count)] if only is None else [only]}
        found = {
            each.name: [n for n in range(len(each.partitions)) if only in (None, n)]
            for each in topics.list_topics(self._session)
            if source.fullmatch(each.name) and not each.internal and each.name != self._but
        }
        return {name: partitions for name, partitions in found.items() if partitions}

    def _starts(self, topic: str) -> dict[int, int]:
        query, ends = self._query, self._ends[topic]
        if query.latest:
            committed = query.committed
            last = {n: latest_record(self._session, topic, n, committed=committed) for n in ends}
            return {n: min(r.offset, ends[n]) if r else ends[n] for n, r in last.items()}
        if query.start is not None:
            if query.start > max(ends.values()) and not self._several:
                return dict.fromkeys(ends, query.start)  # reading then says where the logs end
            return {each: min(query.start, end) for each, end in ends.items()}
        at = topics.EARLIEST if query.where.since_ms is None else query.where.since_ms
        found = topics.offsets(self._session, topic, at, committed=query.committed, partitions=ends)
        return {n: ends[n] if offset < 0 else offset for n, offset in found.items()}

    def _read(self, topic: str, partition: int, start: int, end: int) -> Iterator[Record]:
        reader = Reader(self._session, topic, {partition: start}, committed=self._query.committed)
        return takewhile(lambda record: record.offset < end, reader.read_to_end())

    def _matching(self, records: list[Record]) -> list[Record]:
        where = self._query.where
        return records if where == RecordFilter() else [*filter(where.matches, records)]

    def _newest(self, spans: Iterable[tuple[str, int, int, int]], count: int) -> Iterator[Record]:
        """Oldest first. Time decides between partitions, and offsets decide within one."""
        newest: list[Record] = []
        for topic, partition, start, end in spans:
            found: list[Record] = []
            step = count
            while end > start and len(found) < count:  # back from the end, in growing steps
                first = max(start, end - step)
                records = self._read(topic, partition, first, end)
                found += reversed(deque(filter(self._query.where.matches, records), count))
                end, step = first, step * 4
            merged = heapq.merge(found, newest, key=attrgetter("timestamp_ms"), reverse=True)
            newest = list(islice(merged, count))
        return reversed(newest)

    def _follow(self) -> Iterator[list[Record]]:
        """With an end of the span of time, it stops once that has passed and all is read."""
        query, until_ms = self._query, self._query.where.until_ms
        readers = {
            topic: Reader(self._session, topic, ends, committed=query.committed)
            for topic, ends in self._ends.items()
        }
        looked = real_time.monotonic()
        while until_ms is None or real_time.wall_ms() < until_ms:
            if real_time.monotonic() - looked >= _LOOK_AGAIN_SECONDS:
                self._take_in_new_partitions(readers)
                looked = real_time.monotonic()
            if not readers:
                real_time.sleep(_FOLLOW_WAIT)
            for topic, reader in list(readers.items()):
                with self._unless_deleted(topic, readers):
                    yield self._matching(reader.poll(max(_FOLLOW_WAIT / len(readers), _LEAST_WAIT)))
        for reader in readers.values():
            yield from map(self._matching, _in_batches(reader.read_to_end()))

    def _take_in_new_partitions(self, readers: dict[str, Reader]) -> None:
        for topic, partitions in self._find_sources().items():
            blank = Reader(self._session, topic, {}, committed=self._query.committed)
            reader = readers.setdefault(topic, blank)
            if added := set(partitions) - reader.positions.keys():
                with self._unless_deleted(topic, readers):
                    at = topics.EARLIEST
                    reader.positions |= topics.offsets(self._session, topic, at, partitions=added)

    @contextlib.contextmanager
    def _unless_deleted(self, topic: str, readers: dict[str, Reader]) -> Iterator[None]:
        """A topic that a pattern matched may go away, and the others are still followed."""
        try:
            yield
        except UnknownTopicError:
            if not self._several:
                raise
            del readers[topic]


def _in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += len(record.value or b"")
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_RECORDS:
            yield batch
            batch, size = [], 0
    yield batch
