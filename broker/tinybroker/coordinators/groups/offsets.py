"""Committed offsets, and those that wait for their transaction to end."""

from typing import NamedTuple

from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker_protocol.messages import OffsetCommitKey, OffsetCommitValue
from tinybroker_protocol.records import NO_PRODUCER_ID

Partition = tuple[str, int]


_OFFSET_BYTES = 450  # about what one takes in memory, beside its text


class StoredOffset(NamedTuple):
    value: OffsetCommitValue
    log_offset: int  # of its record. The later record wins, whichever transaction ends first.


def offset_bytes(partition: Partition, value: OffsetCommitValue) -> int:
    return _OFFSET_BYTES + len(partition[0]) + len(value.metadata)


def offset_key(group_id: str, partition: Partition) -> OffsetCommitKey:
    return OffsetCommitKey(group=group_id, topic=partition[0], partition=partition[1])


def tombstone(group_id: str, partition: Partition) -> CoordinatorRecord:
    return CoordinatorRecord(offset_key(group_id, partition), None)


class OffsetStore:
    """The offsets of one shard's groups. Only replaying a record or a marker changes them."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self._committed: dict[str, dict[Partition, StoredOffset]] = {}
        self._pending: dict[str, dict[Partition, dict[int, StoredOffset]]] = {}  # by producer id
        self._transactions: dict[int, dict[tuple[str, Partition], None]] = {}

    def replay(
        self, key: OffsetCommitKey, value: OffsetCommitValue | None, offset: int, producer_id: int
    ) -> None:
        group_id, partition = key.group, (key.topic, key.partition)
        if value is None:
            self._delete(group_id, partition)
        elif producer_id == NO_PRODUCER_ID:
            self._commit(group_id, partition, StoredOffset(value, offset))
        else:
            by_producer = self._pending.setdefault(group_id, {}).setdefault(partition, {})
            self._count(partition, by_producer.get(producer_id), value)
            by_producer[producer_id] = StoredOffset(value, offset)
            self._transactions.setdefault(producer_id, {})[group_id, partition] = None

    def end_transaction(self, producer_id: int, committed: bool) -> None:
        for group_id, partition in list(self._transactions.get(producer_id, ())):
            pending = self._take_pending(group_id, partition, producer_id)
            current = self._committed.get(group_id, {}).get(partition)
            if committed and (current is None or current.log_offset < pending.log_offset):
                self._commit(group_id, partition, pending)

    def committed(self, group_id: str) -> dict[Partition, StoredOffset]:
        return self._committed.get(group_id, {})

    def is_pending(self, group_id: str, partition: Partition) -> bool:
        return partition in self._pending.get(group_id, ())

    def everything(self, group_id: str) -> dict[Partition, OffsetCommitValue]:
        """An offset for each partition that has one: the committed one, or else a pending one."""
        pending = {
            partition: stored.value
            for partition, by_producer in self._pending.get(group_id, {}).items()
            for stored in by_producer.values()
        }
        return pending | {key: stored.value for key, stored in self.committed(group_id).items()}

    def tombstones(self, group_id: str) -> list[CoordinatorRecord]:
        return [tombstone(group_id, key) for key in self.everything(group_id)]

    def _commit(self, group_id: str, partition: Partition, stored: StoredOffset) -> None:
        committed = self._committed.setdefault(group_id, {})
        self._count(partition, committed.get(partition), stored.value)
        committed[partition] = stored

    def _count(
        self, partition: Partition, old: StoredOffset | None, new: OffsetCommitValue | None
    ) -> None:
        if old is not None:
            self.held_bytes -= offset_bytes(partition, old.value)
        if new is not None:
            self.held_bytes += offset_bytes(partition, new)

    def _delete(self, group_id: str, partition: Partition) -> None:
        committed = self.committed(group_id)
        self._count(partition, committed.get(partition), None)
        if committed.pop(partition, None) and not committed:
            del self._committed[group_id]
        # Compaction will drop the pending records before this tombstone, so they must not count.
        for producer_id in list(self._pending.get(group_id, {}).get(partition, ())):
            self._take_pending(group_id, partition, producer_id)

    def _take_pending(self, group_id: str, partition: Partition, producer_id: int) -> StoredOffset:
        of_group, transaction = self._pending[group_id], self._transactions[producer_id]
        stored = of_group[partition].pop(producer_id)
        self._count(partition, stored, None)
        del transaction[group_id, partition]
        if not of_group[partition]:
            del of_group[partition]
        if not of_group:
            del self._pending[group_id]
        if not transaction:
            del self._transactions[producer_id]
        return stored
