"""Everything that was ever committed to one partition, whatever the replicas have kept of it."""

from bisect import bisect_right
from typing import NamedTuple

from tinybroker_protocol import records


class Entry(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


def entries(batch):
    return [Entry(each.offset, each.key, each.value) for each in records.read_records(batch)]


class Ledger:
    """`epoch` is the highest leader epoch of any replica that has extended it."""

    def __init__(self, partition):
        self.partition = partition
        self.batches = {}
        self.end_offset = 0
        self.epoch = -1

    def __str__(self):
        return "{}-{}".format(*self.partition)

    def extend(self, header, batch):
        self.batches[header.base_offset] = bytes(batch)
        self.end_offset = header.next_offset

    def agrees(self, header, batch, *, compacted):
        """Whether a replica's batch is the committed one, or what compaction may leave of it."""
        original = self.batches.get(header.base_offset)
        if original == batch:
            return True
        if original is None or not compacted:
            return False
        kept = ("leader_epoch", "last_offset_delta", "producer_id", "producer_epoch")
        first = records.read_header(original)
        return all(getattr(header, name) == getattr(first, name) for name in kept) and set(
            entries(batch)
        ) <= set(entries(original))

    def forget_from(self, offset):
        """Accept a loss that is outside the promise."""
        bases = list(self.batches)
        for base in bases[bisect_right(bases, offset - 1) :]:
            del self.batches[base]
        self.end_offset = min(self.end_offset, offset)


def fates(batches):
    """Each data record of a log, and whether it is visible: None while its transaction is open."""
    found, open_transactions = {}, {}
    for batch in batches:
        header = records.read_header(batch)
        if header.is_control:
            marker = records.read_marker(batch)
            for entry in open_transactions.pop(header.producer_id, ()) if marker else ():
                found[entry] = marker.committed
        elif header.is_transactional:
            found.update(dict.fromkeys(batch_entries := entries(batch)))
            open_transactions.setdefault(header.producer_id, []).extend(batch_entries)
        else:
            found.update(dict.fromkeys(entries(batch), True))
    return found


def stored_batches(log, offset, end_offset):
    """The header and the bytes of each batch in a replica's log between two offsets."""
    while offset < end_offset:
        data, offset = log.read_span(offset, 1 << 20, end_offset)
        if not data:
            return
        yield from records.iter_batches(data)
