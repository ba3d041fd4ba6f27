"""What a topic asks of the records produced to it, and which records fall short."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records.header import NO_TIMESTAMP, BatchHeader, Compression
from tinybroker_protocol.records.reading import parse_records

MAX_RECORD_ERRORS = 10_000


class Rules(NamedTuple):
    max_batch_bytes: int = 2**31 - 1
    compacted: bool = False
    log_append_time: bool = False
    timestamp_before_max_ms: int = 2**63 - 1
    timestamp_after_max_ms: int = 2**63 - 1
    compression: Compression | None = None  # None keeps the producer's.
    compression_level: int | None = None
    max_record_bytes: int = 2**31 - 1  # Of each record in a compressed batch, once inflated.


class RecordsError(KafkaError):
    """A batch is refused for some of its records: `record_errors` has their indexes and faults."""

    def __init__(self, code: int, message: str, record_errors: list[tuple[int, str]]) -> None:
        super().__init__(code, message)
        self.record_errors = record_errors


def check_each_record(header: BatchHeader, plain: Buffer, rules: Rules, now_ms: int) -> None:
    """Raise a `RecordsError` if any record breaks the rules. This is slow, so call it on doubt."""
    faults = list(islice(_faults(header, plain, rules, now_ms), MAX_RECORD_ERRORS))
    if faults:
        # As in Kafka, a bad timestamp decides the code, wherever it is in the batch.
        index, code, problem = min(faults, key=lambda f: f[1] != ErrorCode.INVALID_TIMESTAMP)
        record_errors = [(index, problem) for index, _, problem in faults]
        raise RecordsError(code, f"record {index} of the batch: {problem}", record_errors)


def _faults(
    header: BatchHeader, plain: Buffer, rules: Rules, now_ms: int
) -> Iterator[tuple[int, ErrorCode, str]]:
    earliest = now_ms - rules.timestamp_before_max_ms
    latest = now_ms + rules.timestamp_after_max_ms
    # Kafka overlooks, and clears, this flag where it has a create time to check instead.
    claims_log_append_time = header.has_log_append_time and (
        rules.log_append_time or header.max_timestamp == NO_TIMESTAMP
    )
    for index, record in enumerate(parse_records(header, plain)):
        timestamp = record.timestamp
        if rules.compacted and record.key is None:
            yield index, ErrorCode.INVALID_RECORD, "a compacted topic needs a key on every record"
        elif claims_log_append_time:
            yield index, ErrorCode.INVALID_TIMESTAMP, "only a broker may set LogAppendTime"
        elif not (
            rules.log_append_time or timestamp == NO_TIMESTAMP or earliest <= timestamp <= latest
        ):
            problem = f"timestamp {timestamp} is outside the topic's range [{earliest}, {latest}]"
            yield index, ErrorCode.INVALID_TIMESTAMP, problem
