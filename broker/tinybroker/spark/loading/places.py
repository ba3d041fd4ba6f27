"""Sets of a file's rows, and fingerprints of what they hold. Both are built block by block."""

import bisect
from collections.abc import Callable, Iterable
from typing import NamedTuple

_PRIME = 0xFFFFFFFE_00000000_75A30D1B_9038A115


class Places(NamedTuple):
    """Ranges of places. `bounds` has where each begins, and where it has ended, in turn."""

    bounds: tuple[int, ...] = ()

    @classmethod
    def of(cls, ranges: Iterable[tuple[int, int]]) -> "Places":
        """The ranges come in order."""
        bounds: list[int] = []
        for start, stop in ranges:
            if bounds and start <= bounds[-1]:
                bounds[-1] = max(stop, bounds[-1])
            else:
                bounds += [start, stop]
        return cls(tuple(bounds))

    def has(self, place: int) -> bool:
        return bisect.bisect_right(self.bounds, place) % 2 == 1

    def alike(self, first: int, last: int) -> bool:
        """Whether all places from `first` to `last` are in, or all are out."""
        return bisect.bisect_right(self.bounds, first) == bisect.bisect_right(self.bounds, last)

    def union(self, other: "Places") -> "Places":
        return self._combined(other, lambda place: self.has(place) or other.has(place))

    def without(self, other: "Places") -> "Places":
        return self._combined(other, lambda place: self.has(place) and not other.has(place))

    def _combined(self, other: "Places", has: Callable[[int], bool]) -> "Places":
        candidates = sorted({*self.bounds, *other.bounds})
        return Places(tuple(each for each in candidates if has(each) != has(each - 1)))


class Fingerprint(NamedTuple):
    """Some bytes as one number, modulo a prime, so that those of two pieces give that of the whole.

    It does not depend on where blocks end. The bytes are hashes, one for each row.
    """

    residue: int = 0
    length: int = 0

    @classmethod
    def of(cls, data: bytes) -> "Fingerprint":
        return cls(int.from_bytes(data) % _PRIME, len(data))

    def then(self, later: "Fingerprint") -> "Fingerprint":
        shifted = self.residue * pow(256, later.length, _PRIME)
        return Fingerprint((shifted + later.residue) % _PRIME, self.length + later.length)

    def __str__(self) -> str:
        return f"{self.residue:x}.{self.length:x}"
