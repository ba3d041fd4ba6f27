"""Everything that was ever committed to one partition, whatever the replicas have kept of it."""

from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from tinybroker_protocol import records


class Entry(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


def entries(batch):
    return _entries(bytes(batch))


@lru_cache(1024)
def _entries(batch):
    return tuple(Entry(each.offset, each.key, each.value) for each in records.read_records(batch))


class Ledger:
    """`epoch` is the highest leader epoch of any replica that has extended it.

    An election that may lose records begins a new ledger, at the leader epoch `first_epoch`.
    """

    def __init__(self, partition, first_epoch=0, predecessors=()):
        self.partition = partition
        self.first_epoch = first_epoch
        self.predecessors = predecessors
        self.batches = {}
        self.end_offset = 0
        self.epoch = -1
        self.start_offset = self.start_epoch = 0  # the highest start that a leader has shown
        self.deletable_offset = 0  # an operator has asked to delete all below it

    def __str__(self):
        return "{}-{}".format(*self.partition)

    @property
    def extent(self):
        return self.start_offset, self.end_offset

    def successor(self, first_epoch):
        ledger = Ledger(self.partition, first_epoch, (self, *self.predecessors))
        ledger.deletable_offset = self.deletable_offset
        return ledger

    def note_start(self, offset, epoch):
        if offset > self.start_offset:
            self.start_offset, self.start_epoch = offset, epoch

    def epoch_at(self, offset):
        """The leader epoch of the committed record at an offset, or None."""
        header = self._header_before(offset + 1)
        return header.leader_epoch if header and offset < header.next_offset else None

    def timestamp_before(self, offset):
        header = self._header_before(offset)
        return header.max_timestamp if header else -1

    def _header_before(self, offset):
        base = next((base for base in reversed(self.batches) if base < offset), None)
        return None if base is None else records.read_header(self.batches[base])

    def extend(self, header, batch):
        """What survived a loss is entered as it was before retention and compaction."""
        offsets = range(self.end_offset, header.next_offset)
        for before in self.predecessors:
            if before.agrees(header, batch, compacted=True):
                self.batches |= {n: old for n, old in before.batches.items() if n in offsets}
                break
        else:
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

    def is_held_by(self, log):
        """Whether a replica has all that is committed. Logs agree up to a batch that they share."""
        last = self.end_offset - 1
        return (
            log.log_start_offset >= self.start_offset
            and log.acknowledgeable_offset > last
            and log.epoch_cache.epoch_at(last) == self.epoch_at(last)
        )

    def compaction_fault(self, batches):
        """The kind and the detail of what is wrong with a compacted replica's batches, or None."""
        kept, due = fates(batches), fates(self.batches.values())
        for entry, visible in kept.items():
            if visible != due.get(entry, visible):
                kind = "hanging transaction" if visible is None else "aborted read"
                return kind, f"{entry} is visible={visible}, and should be {due[entry]}"
        table, due_table = table_of(kept), table_of(due)
        if returned := [entry for key, entry in table.items() if key not in due_table]:
            return "deleted key returned", f"it has {returned}"
        if lost := [entry for key, entry in due_table.items() if table.get(key) != entry]:
            return "compaction lost a value", f"it lacks {lost}"
        return None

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


def table_of(found):
    """The last visible record of each key that is not deleted."""
    last = {entry.key: entry for entry, visible in found.items() if visible}
    return {key: entry for key, entry in last.items() if entry.value is not None}


def stored_batches(log, offset, end_offset):
    """The header and the bytes of each batch in a replica's log between two offsets."""
    while offset < end_offset:
        with log.io.files.blocking():
            data, offset = log.read_span(offset, 1 << 20, end_offset)
        if not data:
            return
        yield from records.iter_batches(data)
