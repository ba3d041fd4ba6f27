"""Browsing and searching a topic's records, one short step at a time.

A step returns what is still unread, and the page passes that to the next. So the server keeps
nothing of a search, and a search stops when the page stops asking.
"""

import heapq
from collections.abc import Callable
from itertools import islice

from tinybroker import real_time
from tinybroker.client import topics
from tinybroker.client.topics import EARLIEST, LATEST, check_range
from tinybroker.config.setting import INT_MAX, LONG_MAX
from tinybroker.console.calls import ConsoleCall, Json
from tinybroker.console.contents import ContentReader
from tinybroker.console.offsets import known_offsets
from tinybroker.console.scanning import FoundRecord, PartitionScan, beyond
from tinybroker.errors import ArgumentError
from tinybroker_protocol.records import Record

STEP_RECORDS = 50
STEP_PARTITIONS = 64
STEP_S = 0.2
LIVE_STEP_S = 0.03  # since a page that follows takes one every second, for good
PREVIEW_CHARACTERS = 2000
WHOLE_CHARACTERS = 1 << 20

Spans = dict[int, range]


def step(call: ConsoleCall) -> Json:
    """`from` is newest, oldest, offset or time; or live, for what has come since `ends`."""
    name = call.text("topic")
    origin = call.choice("from", ("newest", "oldest", "offset", "time", "live"))
    backwards = origin in ("newest", "live")
    answer: Json = {}
    if call.given.get("unread") is None:
        spans, answer = _first_spans(call, name, origin)
    else:
        spans = {row[0]: range(*row[1:]) for row in _rows(call, "unread", 3)}
    before = sum(map(len, spans.values()))
    reader = ContentReader(call)
    count = call.optional_number("count", least=1, most=STEP_RECORDS) or STEP_RECORDS
    seconds = LIVE_STEP_S if origin == "live" else STEP_S
    matches = _filter(call, reader)
    found = _advance(call, name, spans, matches, backwards=backwards, count=count, seconds=seconds)
    left = sum(map(len, spans.values()))
    return answer | {
        "records": [_shown(reader, each, PREVIEW_CHARACTERS) for each in found],
        "unread": [(partition, span.start, span.stop) for partition, span in spans.items() if span],
        "passed": before - left,
        "left": left,
    }


def whole_record(call: ConsoleCall) -> Json:
    return _shown(ContentReader(call), find_record(call), WHOLE_CHARACTERS)


def find_record(call: ConsoleCall) -> FoundRecord:
    name, offset = call.text("topic"), call.number("offset", most=LONG_MAX - 1)
    scan = PartitionScan(call.session, name, call.number("partition"))
    found = next(scan.read(range(offset, offset + 1))[0], None)
    if found is None:
        raise ArgumentError(f"the record at offset {offset} of {name!r} is no longer there")
    return found


def _first_spans(call: ConsoleCall, name: str, origin: str) -> tuple[Spans, Json]:
    """Partitions without a leader are left out, and named."""
    session, only = call.session, call.optional_number("partition")
    topic = topics.describe_topic(session, name)
    count = len(topic.partitions)
    if only is not None:
        if only >= count:
            raise ArgumentError(f"{name!r} has no partition {only}, only 0 to {count - 1}")
        topic = topic._replace(partitions=[topic.partitions[only]])

    def at(timestamp: int) -> dict[int, int]:
        return {
            key[1]: offset for key, offset in known_offsets(session, [topic], timestamp).items()
        }

    starts, ends = at(EARLIEST), at(LATEST)
    wanted = dict.fromkeys(ends, 0)
    if origin == "offset":
        wanted = dict.fromkeys(ends, call.number("offset", most=LONG_MAX))
    elif origin == "time":
        found = at(call.number("time_ms", most=LONG_MAX))
        wanted = {n: end if found[n] < 0 else found[n] for n, end in ends.items() if n in found}
    seen = {row[0]: row[1] for row in _rows(call, "ends", 2)} if origin == "live" else {}
    wanted |= {n: end for n, end in seen.items() if n in ends}
    spans = {n: range(max(starts[n], first), ends[n]) for n, first in wanted.items() if n in starts}
    return spans, {
        "partitions": count,
        "ends": list((seen | {n: ends[n] for n in spans}).items()),
        "unreachable": [p.partition for p in topic.partitions if p.partition not in spans],
    }


def _advance(
    call: ConsoleCall,
    name: str,
    spans: Spans,
    matches: Callable[[Record], bool],
    *,
    backwards: bool,
    count: int,
    seconds: float,
) -> list[FoundRecord]:
    """The next matches, by time. `spans` loses what is done with, and those read go to its end."""
    chosen = list(islice((n for n, span in spans.items() if span), STEP_PARTITIONS))
    started_s, scans = real_time.monotonic(), {}
    for place, partition in enumerate(chosen, 1):
        until_s = started_s + seconds * place / len(chosen)
        scans[partition] = PartitionScan(call.session, name, partition).search(
            spans[partition], matches, backwards=backwards, count=count, until_s=until_s
        )
    merged = heapq.merge(
        *(found for found, _ in scans.values()),
        key=lambda each: each.record.timestamp,
        reverse=backwards,
    )
    taken = list(islice(merged, count))
    last = {each.partition: each for each in taken}
    for partition, (found, unread) in scans.items():
        span = spans.pop(partition)
        if not found or last.get(partition) is found[-1]:
            span = unread
        elif partition in last:
            span = beyond(span, last[partition].record.offset, backwards=backwards)
        else:  # nothing before its first match need be read again
            offset = found[0].record.offset
            span = range(span.start, offset + 1) if backwards else range(offset, span.stop)
        spans[partition] = span
    return taken


def _filter(call: ConsoleCall, reader: ContentReader) -> Callable[[Record], bool]:
    key, text = call.text("key", "").casefold(), call.text("text", "").casefold()
    name, equals, value = call.text("header", "").casefold().partition("=")
    name, value = name.strip(), value.strip()

    def matches(record: Record) -> bool:
        if (name or equals) and not any(
            name in ("", k.casefold()) and value in (v or b"").decode(errors="replace").casefold()
            for k, v in record.headers
        ):
            return False
        if key and key not in reader.searchable(record, "key"):
            return False
        return not text or text in reader.searchable(record, "value")

    return matches


def _rows(call: ConsoleCall, name: str, width: int) -> list[list[int]]:
    """A list that an earlier step gave: of a partition and its offsets."""
    rows = call.given.get(name)
    if not isinstance(rows, list) or not all(isinstance(r, list) and len(r) == width for r in rows):
        raise ArgumentError(f"{name} must be as the last step gave it")
    for partition, *offsets in rows:
        check_range("a partition", partition, 0, INT_MAX)
        for offset in offsets:
            check_range("an offset", offset, 0, LONG_MAX)
    return rows


def _shown(reader: ContentReader, found: FoundRecord, most: int) -> Json:
    return reader.show(found.record, most) | {"partition": found.partition, "fate": found.fate}
