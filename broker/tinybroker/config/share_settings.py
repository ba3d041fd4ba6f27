"""The broker's settings for share groups, and the values of `share.auto.offset.reset`."""

import re

from tinybroker.config.setting import ConfigType, Setting, integer, strings

EARLIEST, LATEST = "earliest", "latest"

_DURATION = r"by_duration:P(?!$)(?:(\d+)D)?(?:T(?!$)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d*)?)S)?)?"
_UNITS_MS = (86_400_000, 3_600_000, 60_000, 1000)
_LONGEST_TEXT = 100


class ShareSettings:
    """Share groups"""

    group_share_session_timeout_ms = integer(45_000, 1)
    group_share_min_session_timeout_ms = integer(45_000, 1)
    group_share_max_session_timeout_ms = integer(60_000, 1)
    group_share_heartbeat_interval_ms = integer(5000, 1)
    group_share_min_heartbeat_interval_ms = integer(5000, 1)
    group_share_max_heartbeat_interval_ms = integer(15_000, 1)
    group_share_record_lock_duration_ms = integer(30_000, 1000, 3_600_000)
    group_share_min_record_lock_duration_ms = integer(15_000, 1000, 30_000)
    group_share_max_record_lock_duration_ms = integer(60_000, 30_000, 3_600_000)
    group_share_delivery_count_limit = integer(5, 2, 10)
    group_share_min_delivery_count_limit = integer(2, 2, 5)
    group_share_max_delivery_count_limit = integer(10, 5, 25)
    group_share_partition_max_record_locks = integer(2000, 100, 10_000)
    group_share_min_partition_max_record_locks = integer(100, 100, 2000)
    group_share_max_partition_max_record_locks = integer(4000, 2000, 10_000)
    group_share_max_size = integer(200, 1, 1000)
    group_share_max_share_sessions = integer(2000, 1)
    group_share_assignors = strings("simple", among=("simple",), empty=False)


def offset_reset() -> Setting[str]:
    return Setting(
        ConfigType.STRING,
        LATEST,
        str,
        f"{EARLIEST}, {LATEST}, or by_duration: and an ISO 8601 duration, as in by_duration:PT1H",
        lambda text: text in (EARLIEST, LATEST) or duration_ms(text) is not None,
    )


def duration_ms(reset: str) -> int | None:
    """How far back a `by_duration` goes. None for any other text."""
    match = re.fullmatch(_DURATION, reset, re.IGNORECASE | re.ASCII)
    if match is None or len(reset) > _LONGEST_TEXT:
        return None
    return int(sum(float(n or 0) * ms for n, ms in zip(match.groups(), _UNITS_MS, strict=True)))
