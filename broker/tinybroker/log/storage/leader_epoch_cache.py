"""Where each leader epoch starts in a log (KIP-101)."""

from bisect import bisect_right
from operator import itemgetter

NO_EPOCH = -1


class LeaderEpochCache:
    """Pairs of an epoch and its first offset, both rising."""

    __slots__ = ("_entries", "latest", "saved")

    def __init__(self) -> None:
        self._entries: list[tuple[int, int]] = []
        self.latest = NO_EPOCH
        self.saved = False

    def history(self) -> list[tuple[int, int]]:
        return list(self._entries)

    def assign(self, epoch: int, start_offset: int) -> int:
        """Begin `epoch`, unless it is the latest, and return the offset at which it began."""
        if epoch < 0:
            return start_offset
        entries = self._entries
        if epoch != self.latest:
            while entries and (entries[-1][0] > epoch or entries[-1][1] >= start_offset):
                entries.pop()
            if not entries or entries[-1][0] != epoch:
                entries.append((epoch, start_offset))
            self._changed()
        return entries[-1][1]

    def epoch_at(self, offset: int) -> int:
        count = bisect_right(self._entries, offset, key=itemgetter(1))
        return self._entries[count - 1][0] if count else NO_EPOCH

    def end_of(self, epoch: int, log_start_offset: int, log_end_offset: int) -> tuple[int, int]:
        """The largest epoch that is at most `epoch`, and the offset at which it ends."""
        if epoch < 0 or epoch > self.latest:
            return NO_EPOCH, -1
        if epoch == self.latest:
            return epoch, log_end_offset
        count = bisect_right(self._entries, epoch, key=itemgetter(0))
        end_offset = max(self._entries[count][1], log_start_offset)
        return self._entries[count - 1][0] if count else epoch, end_offset

    def cut_from(self, offset: int) -> None:
        """Forget the epochs that start at or after `offset`."""
        while self._entries and self._entries[-1][1] >= offset:
            self._entries.pop()
        self._changed()

    def cut_before(self, offset: int) -> None:
        """Forget the epochs that ended before `offset`. That of the record just below it stays."""
        count = bisect_right(self._entries, offset - 1, key=itemgetter(1))
        if count > 1:
            del self._entries[: count - 1]
            self._changed()

    def encode(self) -> bytes:
        """The content of Kafka's `leader-epoch-checkpoint`."""
        lines = [b"%d %d\n" % entry for entry in self._entries]
        return b"0\n%d\n%b" % (len(lines), b"".join(lines))

    @staticmethod
    def decode(content: bytes) -> "LeaderEpochCache":
        """No epochs at all, if the content is not sound."""
        epochs = LeaderEpochCache()
        try:
            for line in content.splitlines()[2:]:
                epoch, offset = map(int, line.split())
                epochs.assign(epoch, offset)
        except ValueError:
            return LeaderEpochCache()
        return epochs if epochs.encode() == content else LeaderEpochCache()

    def _changed(self) -> None:
        self.latest = self._entries[-1][0] if self._entries else NO_EPOCH
        self.saved = False
