"""Committed offsets, and those that wait for their transaction to end."""

from typing import NamedTuple

from tinybroker.coordination.records import Record
from tinybroker_protocol.messages.offset_commit_key import OffsetCommitKey
from tinybroker_protocol.messages.offset_commit_value import OffsetCommitValue
from tinybroker_protocol.records import NO_PRODUCER_ID

Partition = tuple[str, int]


class StoredOffset(NamedTuple):
    value: OffsetCommitValue
    log_offset: int  # of its record. The later record wins, whichever transaction ends first.


def offset_key(group_id: str, partition: Partition) -> OffsetCommitKey:
    return OffsetCommitKey(group=group_id, topic=partition[0], partition=partition[1])


class Offsets:
    def __init__(self) -> None:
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
            self._committed.setdefault(group_id, {})[partition] = StoredOffset(value, offset)
        else:
            by_producer = self._pending.setdefault(group_id, {}).setdefault(partition, {})
            by_producer[producer_id] = StoredOffset(value, offset)
            self._transactions.setdefault(producer_id, {})[group_id, partition] = None

    def end_transaction(self, producer_id: int, committed: bool) -> None:
        for group_id, partition in list(self._transactions.get(producer_id, ())):
            pending = self._take_pending(group_id, partition, producer_id)
            current = self._committed.get(group_id, {}).get(partition)
            if committed and (current is None or current.log_offset < pending.log_offset):
                self._committed.setdefault(group_id, {})[partition] = pending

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

    def tombstones(self, group_id: str) -> list[Record]:
        return [Record(offset_key(group_id, key), None) for key in self.everything(group_id)]

    def _delete(self, group_id: str, partition: Partition) -> None:
        committed = self.committed(group_id)
        if committed.pop(partition, None) and not committed:
            del self._committed[group_id]
        # Compaction will drop the pending records before this tombstone, so they must not count.
        for producer_id in list(self._pending.get(group_id, {}).get(partition, ())):
            self._take_pending(group_id, partition, producer_id)

    def _take_pending(self, group_id: str, partition: Partition, producer_id: int) -> StoredOffset:
        of_group, transaction = self._pending[group_id], self._transactions[producer_id]
        stored = of_group[partition].pop(producer_id)
        del transaction[group_id, partition]
        if not of_group[partition]:
            del of_group[partition]
        if not of_group:
            del self._pending[group_id]
        if not transaction:
            del self._transactions[producer_id]
        return stored
