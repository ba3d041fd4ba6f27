"""How long to wait before trying again."""


class ExponentialBackoff:
    """Pauses that grow with each failure, from `first_ms` up to `longest_ms`.

    Each is the one before times `multiplier`, plus `plus_ms`, which lets them start from 0. It
    only counts: the caller does the waiting, and so can be woken early by news.
    """

    def __init__(
        self, first_ms: int, longest_ms: int, *, multiplier: float = 2, plus_ms: int = 0
    ) -> None:
        self._first_ms = first_ms
        self._longest_ms = longest_ms
        self._multiplier = multiplier
        self._plus_ms = plus_ms
        self._next_ms: float = first_ms

    def next_ms(self) -> float:
        pause_ms = self._next_ms
        self._next_ms = min(pause_ms * self._multiplier + self._plus_ms, self._longest_ms)
        return pause_ms

    def reset(self) -> None:
        """After a success, the next pause is the first again."""
        self._next_ms = self._first_ms
