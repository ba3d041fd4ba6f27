"""A group's time-outs, behind one timer."""

from enum import Enum, auto


class Wait(Enum):
    SESSION = auto()  # for a member's next sign of life
    JOIN = auto()
    SYNC = auto()
    REVOCATION = auto()


class Deadlines:
    """Deadlines of the whole group, or of one member. Putting one off takes constant time."""

    __slots__ = ("_deadlines_ms", "next_ms")

    def __init__(self) -> None:
        self._deadlines_ms: dict[tuple[Wait, str], int] = {}
        self.next_ms: int | None = None  # nothing is due before this

    def set(self, wait: Wait, deadline_ms: int, member_id: str = "") -> None:
        self._deadlines_ms[wait, member_id] = deadline_ms
        if self.next_ms is None or deadline_ms < self.next_ms:
            self.next_ms = deadline_ms

    def has(self, wait: Wait, member_id: str = "") -> bool:
        return (wait, member_id) in self._deadlines_ms

    def cancel(self, wait: Wait, member_id: str = "") -> None:
        self._deadlines_ms.pop((wait, member_id), None)

    def forget(self, member_id: str) -> None:
        for wait in Wait:
            self.cancel(wait, member_id)

    def pop_due(self, now_ms: int) -> tuple[Wait, str] | None:
        """Take the most overdue one. Acting on it may cancel others, so they come one by one."""
        if not self._deadlines_ms:
            self.next_ms = None
            return None
        key = min(self._deadlines_ms, key=self._deadlines_ms.__getitem__)
        self.next_ms = self._deadlines_ms[key]
        if self.next_ms > now_ms:
            return None
        del self._deadlines_ms[key]
        return key
