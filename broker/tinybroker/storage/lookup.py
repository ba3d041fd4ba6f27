"""Finding records in a log by offset and by time."""

from typing import NamedTuple

from tinybroker.storage.segment import Segment
from tinybroker.storage.segments import Segments
from tinybroker_protocol.records import find_timestamp, read_records


class TimedOffset(NamedTuple):
    timestamp: int
    offset: int
    leader_epoch: int


def read_span(
    segments: Segments, offset: int, max_bytes: int, end_offset: int, at_least_one: bool
) -> tuple[bytes, int]:
    for number in range(segments.number_at(offset), len(segments.all)):
        segment = segments.all[number]
        if not segment.indexes_checked:
            segments.indexed(segment)
        if offset < segment.next_offset and segment.size:
            data, next_offset = segment.read(
                segment.find(offset), max_bytes, end_offset, at_least_one
            )
            return data, next_offset if data else offset
    return b"", offset


def bytes_between(segments: Segments, offset: int, end_offset: int, enough: int) -> int:
    first, last = segments.number_at(offset), segments.number_at(end_offset)
    size = -segments.indexed(segments.all[first]).find(offset).position
    for number in range(first, last):
        size += segments.all[number].size
        if size >= enough:
            return size
    return size + segments.indexed(segments.all[last]).find(end_offset).position


def offset_for_time(segments: Segments, start_offset: int, timestamp: int) -> TimedOffset | None:
    """The first record from `start_offset` on whose timestamp is at least `timestamp`."""
    for segment in segments.starting_at(start_offset):
        if segment.max_timestamp >= timestamp:
            found = _first_in(segments.indexed(segment), start_offset, timestamp)
            if found is not None:
                return found
    return None


def max_timestamp(segments: Segments, start_offset: int) -> TimedOffset | None:
    """The first of the records with the highest timestamp, from `start_offset` on."""
    best = None
    for segment in sorted(segments.starting_at(start_offset), key=lambda s: -s.max_timestamp):
        if segment.max_timestamp < (best.timestamp if best else 0):
            break
        segments.indexed(segment)
        found = _first_in(segment, start_offset, segment.max_timestamp)
        found = found or _highest_in(segment, start_offset)
        if found and (not best or (found.timestamp, best.offset) > (best.timestamp, found.offset)):
            best = found
    return best


def _first_in(segment: Segment, start_offset: int, timestamp: int) -> TimedOffset | None:
    start = segment.find(max(start_offset, segment.offset_before_time(timestamp)))
    for _, header, batch in segment.batches(start, segment.size):
        if header.max_timestamp >= timestamp:
            found = find_timestamp(batch, timestamp, start_offset)
            if found is not None:
                return TimedOffset(found[1], found[0], header.leader_epoch)
    return None


def _highest_in(segment: Segment, start_offset: int) -> TimedOffset | None:
    """The slow way, for when the record that the segment knows as its newest has been deleted."""
    best = TimedOffset(-1, -1, -1)
    for _, header, batch in segment.batches(segment.find(start_offset), segment.size):
        if header.max_timestamp > best.timestamp:
            for record in read_records(batch):
                if record.timestamp > best.timestamp and record.offset >= start_offset:
                    best = TimedOffset(record.timestamp, record.offset, header.leader_epoch)
    return best if best.offset >= 0 else None
