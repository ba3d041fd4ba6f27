"""Counting elections and ISR changes. Each is counted once, by the partition's leader."""

from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.ports.meter import Meter


class PartitionChangeCounter:
    """Compares each change to a partition with the state that it saw last."""

    def __init__(self, metadata: MetadataCache, meter: Meter) -> None:
        self.metadata = metadata
        self._meter = meter
        self._states = {(t.id, index): state for t, index, state in metadata.image.partitions()}
        metadata.subscribe(self._compare)

    def _compare(self, delta: MetadataDelta) -> None:
        for topic in delta.removed_topics:
            for index in range(len(topic.partitions)):
                self._states.pop((topic.id, index), None)
        for key in delta.partitions:
            old, new = self._states.get(key), self.metadata.image.partition(*key)
            assert new is not None
            self._states[key] = new
            if old is None or new.leader != self.metadata.node_id:
                continue
            if new.leader != old.leader:
                clean = new.leader in old.isr or new.leader in old.elr
                self._meter.count("leader_elections", "clean" if clean else "unclean")
            if set(old.isr) - set(new.isr):
                self._meter.count("isr_changes", "shrink")
            if set(new.isr) - set(old.isr):
                self._meter.count("isr_changes", "expand")
