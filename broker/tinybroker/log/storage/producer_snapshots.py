"""Producer state at an offset, in the format of Kafka's `.snapshot` files.

Kafka stores a producer's last batch only, and so takes a retry of an earlier one for an error after
a restart. We store one entry for each remembered batch. After the entries, where Kafka does not
look, come each producer's time of writing and the transactions whose markers were not replicated.
"""

from bisect import bisect_left, bisect_right, insort
from struct import Struct

from tinybroker.log.storage.files import read_file, remove_file, write_atomically
from tinybroker.log.storage.producer_state import ProducerStateEntry, ProducerStateManager
from tinybroker.log.storage.segment import file_stem
from tinybroker.ports.disk import Disk
from tinybroker_protocol.records import crc32c

_VERSION = 1
_HEAD = Struct(">hI")  # version, CRC of the rest
_COUNT = Struct(">i")
_ENTRY = Struct(">qhiqiqiq")
_PAIR = Struct(">qq")


def encode_snapshot(producers: ProducerStateManager) -> bytes:
    """It takes one turn of the loop, for however many producers, so it keeps no object for each."""
    body, pairs = bytearray(_COUNT.size), bytearray()
    pack_entry, pack_pair = _ENTRY.pack, _PAIR.pack
    for producer in producers.by_id.values():
        for sequence, (base, end, timestamp) in producer.batches or [(-1, (-1, 0, -1))]:
            body += pack_entry(
                producer.producer_id,
                producer.epoch,
                sequence,
                end - 1,
                end - 1 - base,
                timestamp if end else producer.last_timestamp,
                producer.coordinator_epoch,
                producer.transaction_start,
            )
        pairs += pack_pair(producer.last_timestamp, producer.written_ms)
    _COUNT.pack_into(body, 0, (len(body) - _COUNT.size) // _ENTRY.size)
    body += pairs
    for completed in producers.completed:
        body += pack_pair(*completed)
    return _HEAD.pack(_VERSION, crc32c(body)) + body


def decode_snapshot(content: bytes) -> ProducerStateManager | None:
    """None if the content is not sound."""
    body = content[_HEAD.size :]
    if not body or content[: _HEAD.size] != _HEAD.pack(_VERSION, crc32c(body)):
        return None
    entries_end = _COUNT.size + _COUNT.unpack_from(body)[0] * _ENTRY.size
    by_id: dict[int, ProducerStateEntry] = {}
    for entry in _ENTRY.iter_unpack(body[_COUNT.size : entries_end]):
        producer_id, epoch, sequence, last_offset, delta, timestamp = entry[:6]
        if producer_id not in by_id:
            by_id[producer_id] = ProducerStateEntry(producer_id, epoch)
        producer = by_id[producer_id]
        producer.coordinator_epoch, producer.transaction_start = entry[6:]
        producer.last_sequence = sequence
        if last_offset >= 0:
            producer.batches.append((sequence, (last_offset - delta, last_offset + 1, timestamp)))
    pairs = _PAIR.iter_unpack(body[entries_end:])
    for producer in by_id.values():
        producer.last_timestamp, producer.written_ms = next(pairs)
    producers = ProducerStateManager()
    producers.restore(list(by_id.values()))
    producers.completed.extend(pairs)
    return producers


class ProducerSnapshots:
    """The snapshot files of one log. Each is named after the first offset that it leaves out."""

    __slots__ = ("_disk", "_folder", "offsets")

    def __init__(self, disk: Disk, folder: str) -> None:
        self._disk = disk
        self._folder = folder
        self.offsets: list[int] = []

    def copy(self) -> "ProducerSnapshots":
        twin = ProducerSnapshots(self._disk, self._folder)
        twin.offsets += self.offsets
        return twin

    def only(self, low: int, high: int) -> "ProducerSnapshots":
        """Those from `low` to `high`, both included, for a worker to remove."""
        some = ProducerSnapshots(self._disk, self._folder)
        some.offsets = self._between(low, high)
        return some

    def forget(self, offsets: list[int]) -> None:
        self.offsets = [offset for offset in self.offsets if offset not in offsets]

    def path(self, offset: int) -> str:
        return file_stem(self._folder, offset) + ".snapshot"

    def write(self, offset: int, producers: ProducerStateManager) -> None:
        if offset not in self.offsets[-1:]:
            content = encode_snapshot(producers)
            write_atomically(self._disk, self.path(offset), content, durable=False)
            insort(self.offsets, offset)

    def newest(self, low: int, high: int) -> tuple[int, ProducerStateManager] | None:
        """The newest sound snapshot from `low` to `high`, both included, with its offset."""
        for offset in reversed(self._between(low, high)):
            producers = decode_snapshot(read_file(self._disk, self.path(offset)) or b"")
            if producers is not None:
                return offset, producers
            self.remove(offset, offset)
        return None

    def remove(self, low: int, high: int = 2**63) -> bool:
        """Remove those from `low` to `high`, both included, and say whether there were any."""
        doomed = self._between(low, high)
        for offset in doomed:
            remove_file(self._disk, self.path(offset))
            self.offsets.remove(offset)
        return bool(doomed)

    def _between(self, low: int, high: int) -> list[int]:
        return self.offsets[bisect_left(self.offsets, low) : bisect_right(self.offsets, high)]
