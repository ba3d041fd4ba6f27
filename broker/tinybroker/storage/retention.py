"""Deleting a log's oldest segments, by age and by size."""

import logging

from tinybroker.ports.clock import Clock
from tinybroker.storage.log import Log
from tinybroker.storage.readable_log import guarded
from tinybroker.storage.segment import Segment

logger = logging.getLogger(__name__)


def age_ms(clock: Clock, segment: Segment) -> int:
    """The age of a segment's newest record, or of its last write if no record has a timestamp."""
    timestamp = segment.max_timestamp if segment.max_timestamp >= 0 else segment.written_ms
    return clock.age_ms(timestamp, segment.written_ms)


@guarded
def apply_retention(log: Log) -> None:
    """Only whole segments go, and only those that lie below the high watermark."""
    config, segments, clock = log.config, log.segments, log.volume.clock
    if not config.delete:
        return
    ends = [*(segment.base_offset for segment in segments.all[1:]), log.log_end_offset]
    spare_bytes = log.size - config.retention_bytes if config.retention_bytes >= 0 else -1
    count = 0
    for segment, end_offset in zip(segments.all, ends, strict=True):
        if end_offset > log.high_watermark or end_offset == segment.base_offset:
            break
        spare_bytes -= segment.size
        if spare_bytes < 0 and not (
            0 <= config.retention_ms < age_ms(clock, segments.described(segment))
        ):
            break
        count += 1
    if count:
        log.delete_oldest(count)
        logger.info("Retention moved the start of %r to %d", log.path, log.log_start_offset)
