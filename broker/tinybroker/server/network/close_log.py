"""Saying why connections were closed, without letting a flood of them fill the log."""

import logging
from collections import Counter

from tinybroker.ports.meter import Meter
from tinybroker.ports.tasks import Tasks

logger = logging.getLogger(__name__)

LINES_PER_CAUSE = 20
PERIOD_MS = 10_000


class CloseLog:
    """Logs and counts the connections that the node closed.

    The first few of each cause in a period get a line each, and the rest share one.
    """

    def __init__(self, tasks: Tasks, meter: Meter | None) -> None:
        self._tasks = tasks
        self._meter = meter
        self._counts: Counter[str] = Counter()

    def closed(self, host: str, cause: str, reason: str, level: int = logging.WARNING) -> None:
        """`cause` is one of a fixed few: a setting's name, or a kind of fault."""
        if self._meter is not None:
            self._meter.count("connections_dropped", cause)
        if not self._counts:
            self._tasks.later(PERIOD_MS, self._sum_up)
        self._counts[cause] += 1
        if self._counts[cause] <= LINES_PER_CAUSE:
            logger.log(level, "Closed the connection from %s: %s (%s)", host, reason, cause)

    def _sum_up(self) -> None:
        for cause, count in self._counts.items():
            if count > LINES_PER_CAUSE:
                more, seconds = count - LINES_PER_CAUSE, PERIOD_MS // 1000
                logger.warning("Closed %d more connections in %d s (%s)", more, seconds, cause)
        self._counts.clear()
