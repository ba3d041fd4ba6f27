"""How long a leader's appends take to be replicated and committed."""

from collections import deque
from collections.abc import Callable

from tinybroker.ports.meter import Meter

_MAX_REMEMBERED = 256


class AppendLatency:
    """Reports to the meter the time from each append to its replication and its commit."""

    def __init__(self, meter: Meter, now_s: Callable[[], float]) -> None:
        self._meter = meter
        self._now_s = now_s
        self._appends: deque[tuple[int, float]] = deque(maxlen=_MAX_REMEMBERED)
        self._reached: dict[int | None, int] = {}  # by follower, and None for the commit offset

    def appended(self, end_offset: int) -> None:
        self._appends.append((end_offset, self._now_s()))

    def committed(self, end_offset: int) -> None:
        self._advance(None, "quorum_commit", end_offset)

    def replicated(self, node_id: int, end_offset: int) -> None:
        """A follower's first fetch says where it stands, and not how long that took."""
        self._reached.setdefault(node_id, end_offset)
        self._advance(node_id, "quorum_replication", end_offset)

    def forget(self) -> None:
        """The next leader may reuse the offsets."""
        self._appends.clear()
        self._reached.clear()

    def _advance(self, who: int | None, activity: str, end_offset: int) -> None:
        before = self._reached.get(who, -1)
        self._reached[who] = max(before, end_offset)
        for offset, appended_s in reversed(self._appends):
            if offset <= before:
                return
            if offset <= end_offset:
                self._meter.took(activity, self._now_s() - appended_s)
