"""Checks the replicas from inside the nodes, after every instant in which one acted.

The first replica whose high watermark passes a batch enters it in the ledger. From then on every
replica must agree, none may cut it, and whoever may lead must hold it.
"""

from collections import Counter
from typing import NamedTuple

from tests.simulation import events
from tests.simulation.ledger import Ledger, stored_batches
from tests.simulation.plan import MOST_SKEW_MS
from tests.support.clock import START_MS


class _Sight(NamedTuple):
    """An open log at the last look. Up to its high watermark it agreed with `ledger`, if any."""

    high_watermark: int
    end_offset: int
    epochs: list
    ledger: Ledger | None


class ReplicaMonitor:
    def __init__(self, world):
        self.ledgers = {}
        self.latest_epochs = {}
        self._world = world
        self._sights = {}
        self._cut_in = {}  # for each log that is being cut, the leader epoch in which that began
        self._furthest = Counter()  # the highest end that a machine's log of a partition has had
        self._always_replicas = {}
        self._leaders = {}
        self._proposals = {}
        self._starts = {}  # for each leader, its ledger, and its log's start when it took over
        self._unsafe = {}  # for a partition that may lose records, whom the last image trusted
        self._left = {}  # for a machine, the ledgers that it held whole when its process ended

    def ledger(self, partition):
        if partition not in self.ledgers:
            self.ledgers[partition] = Ledger(partition)
        return self.ledgers[partition]

    def accept_losses(self, partitions):
        """From now on, a leader may lack records if the controller knew that as it elected it."""
        for partition in partitions:
            self._unsafe[partition] = self._trusted(self._world.state(partition))

    def at_risk(self, partition):
        return partition in self._unsafe

    def holds(self, machine, ledger):
        """Whether a machine has all that is committed, unless its disk has lost some since."""
        if not machine.components:
            return self._left.get(machine, {}).get(ledger) == ledger.extent
        log = self._world.log(machine, ledger.partition)
        return bool(log) and ledger.is_held_by(log)

    def note_end(self, machine):
        if machine.components:
            ledgers = [e for e in self.ledgers.values() if e.batches and self.holds(machine, e)]
            self._left[machine] = {ledger: ledger.extent for ledger in ledgers}

    def note_deletion(self, request):
        for topic in request.topics:
            for each in topic.partitions:
                ledger = self.ledger((topic.name, each.partition_index))
                offset = ledger.end_offset if each.offset < 0 else each.offset
                ledger.deletable_offset = max(offset, ledger.deletable_offset)

    def observe(self, machine, components):
        sights, proposals = self._sights, self._proposals
        for log in components.store.logs():
            sight = sights.get(log)
            if log.cuts_pending:
                self._cut_in.setdefault(log, machine.leader_epoch((log.topic, log.partition)))
                continue
            if (
                sight is None or sight[0] != log.high_watermark or sight[1] != log.log_end_offset
            ) and not (log.error or log.is_swapping):
                self._check_log(machine, log, sight)
            self._cut_in.pop(log, None)
        for leader in components.replicas.leaders.values():
            if leader not in proposals:
                if leader.log.is_swapping:
                    continue
                self._check_new_leader(machine, leader)
            if leader.isr.proposal is not proposals[leader]:
                proposals[leader] = leader.isr.proposal
                self._announce_proposal(machine, leader)
            ledger, first_offset = self._starts[leader]
            if leader.log.log_start_offset != ledger.start_offset:
                self._check_start(machine, leader, ledger, first_offset)

    def note_image(self, image):
        for topic, index, state in image.partitions():
            partition = (topic.name, index)
            always = self._always_replicas.get(partition, state.replicas)
            self._always_replicas[partition] = [node for node in always if node in state.replicas]
            if state.leader >= 0:
                self._note_leader(partition, state.leader_epoch, state.leader)
            if partition in self._unsafe:
                self._note_unsafe_state(partition, state)
            self._check_electable(self.ledger(partition))

    def _trusted(self, state):
        """The leader epoch, and the broker epoch of each replica that has all that is committed."""
        brokers = self._world.image.brokers
        nodes = [node for node in state.isr + state.elr if node in brokers]
        return state.leader_epoch, {node: brokers[node].epoch for node in nodes}

    def _note_unsafe_state(self, partition, state):
        last_epoch, trusted = self._unsafe[partition]
        epoch, now_trusted = self._unsafe[partition] = self._trusted(state)
        if epoch == last_epoch or state.leader < 0:
            return
        if state.clean_since_epoch <= self.ledger(partition).first_epoch:
            return
        if trusted.get(state.leader) != now_trusted[state.leader] or epoch > last_epoch + 1:
            self._world.note("%s may have lost records in epoch %d", partition, epoch)
            self.ledgers[partition] = self.ledger(partition).successor(epoch)

    def _check_log(self, machine, log, sight, led_epoch=0):
        if log.topic_id not in self._world.image.topics_by_id:
            return
        ledger = self.ledger((log.topic, log.partition))
        high_watermark = log.high_watermark
        if log.log_end_offset > self._furthest[machine, ledger.partition]:
            self._furthest[machine, ledger.partition] = log.log_end_offset
        known = sight is not None and sight.ledger is ledger
        # A log from before a loss counts once it leads, or has copied from a later leader.
        counts = known or max(led_epoch, log.last_batch_epoch) >= ledger.first_epoch
        self._sights[log] = _Sight(
            high_watermark, log.log_end_offset, log.epoch_cache.history(), counts and ledger
        )
        before = sight.high_watermark if known else 0
        if known and log.log_end_offset < sight.end_offset:
            self._check_cut(machine, log, sight, ledger)
        elif high_watermark < before:
            detail = f"{ledger} on {machine}, from {before} to {high_watermark}"
            self._world.fail("high watermark went back", detail)
        elif counts and high_watermark > before:
            with machine.inspected():
                self._check_committed(machine, log, ledger, before)

    def _check_cut(self, machine, log, sight, ledger):
        """A follower of a deposed leader may cut what only a later one has committed."""
        offset = log.log_end_offset
        epochs = [epoch for epoch, start_offset in sight.epochs if start_offset <= offset]
        was_committed = offset < sight.high_watermark or (
            epochs[-1:] == [ledger.epoch_at(offset)]
            and self._cut_in.get(log, machine.leader_epoch(ledger.partition)) >= ledger.epoch
        )
        if was_committed and (log.size or not self._must_copy_anew(machine, sight, ledger)):
            detail = f"{machine} has cut {ledger} from {sight.end_offset} to {offset}"
            self._world.fail("committed records cut", f"{detail}, of {ledger.end_offset}")

    def _must_copy_anew(self, machine, sight, ledger):
        """Whether it ended before a removed tombstone, which its leader had no cause to keep."""
        partition, state = ledger.partition, self._world.state(ledger.partition)
        logs = (log for log in self._sights if (log.topic, log.partition) == partition)
        purged_offset = max(log.purged_offset for log in logs)
        was_added = machine.id not in self._always_replicas[partition]
        return (
            sight.end_offset < purged_offset
            and machine.id not in state.isr + state.elr
            and (was_added or self._furthest[machine, partition] >= purged_offset)
        )

    def _check_committed(self, machine, log, ledger, checked_offset):
        fail, compacted = self._world.fail, self._is_compacted(log)
        known_offset, offset = ledger.end_offset, max(checked_offset, log.log_start_offset)
        for header, batch in stored_batches(log, offset, log.high_watermark):
            if header.base_offset > offset and not compacted:
                break
            offset = header.next_offset
            if header.base_offset >= ledger.end_offset:
                ledger.extend(header, batch)
            elif not ledger.agrees(header, batch, compacted=compacted):
                detail = (
                    f"{machine} has committed another batch at {header.base_offset} of {ledger}"
                )
                return fail("two values at one offset", detail)
        if offset < log.high_watermark and not compacted:
            return fail("lost record", f"{machine} lacks offset {offset} of {ledger}")
        if ledger.first_epoch:  # its first leader's log may have been empty, though not new
            ledger.end_offset = max(ledger.end_offset, log.log_start_offset)
        if ledger.end_offset > known_offset:
            ledger.epoch = max(ledger.epoch, log.epoch_cache.latest)
            self._check_electable(ledger)
        return None

    def _is_compacted(self, log):
        """A log does not know its topic's settings until its node has caught up."""
        return "compact" in self._world.image.topics[log.topic].config.get("cleanup.policy", "")

    def _check_new_leader(self, machine, leader):
        log, world = leader.log, self._world
        partition = (log.topic, log.partition)
        self._check_log(machine, log, self._sights.get(log), leader.leader_epoch)
        ledger = self.ledger(partition)
        self._starts[leader], self._proposals[leader] = (ledger, log.log_start_offset), None
        self._note_leader(partition, leader.leader_epoch, machine.id)
        if leader.leader_epoch >= max(ledger.epoch, ledger.first_epoch):
            who = f"{machine} leads {ledger} in epoch {leader.leader_epoch}"
            if log.log_end_offset < ledger.end_offset:
                ends = f"ends at {log.log_end_offset}, and {ledger.end_offset} was committed"
                world.fail("lost record", f"{who} with a log that {ends}")
            elif log.config.compact and log.error is None and not ledger.first_epoch:
                with machine.inspected():
                    stored = stored_batches(log, log.log_start_offset, ledger.end_offset)
                    if fault := ledger.compaction_fault([batch for _, batch in stored]):
                        world.fail(fault[0], f"{who}: {fault[1]}")
        world.events.emit(events.LEADER, machine, partition)

    def _check_start(self, machine, leader, ledger, first_offset):
        """A leader's start binds its successors, unless it is inherited and the ISR too small."""
        log, epoch, world = leader.log, leader.leader_epoch, self._world
        offset = log.log_start_offset
        has_moved = offset > first_offset
        if epoch < ledger.first_epoch or not (has_moved or leader.knows_start_offset()):
            return
        if offset < ledger.start_offset and epoch >= ledger.start_epoch:
            detail = f"{ledger} starts at {offset} on {machine}, after {ledger.start_offset}"
            world.fail("start went back", detail)
        if offset > max(ledger.start_offset, ledger.deletable_offset):
            self._check_retention(machine, log, ledger, has_moved)
        if has_moved or not leader.isr.below_minimum:
            ledger.note_start(offset, epoch)

    def _check_retention(self, machine, log, ledger, has_moved):
        """The size that counts is that of the leader which moved the start, tail included."""
        config, world, offset = log.config, self._world, log.log_start_offset
        oldest_ms = START_MS + world.loop.now_ms + MOST_SKEW_MS - config.retention_ms
        if ledger.timestamp_before(offset) <= oldest_ms:
            return
        if config.retention_bytes >= 0:
            if not has_moved:
                return
            with machine.inspected():
                kept = stored_batches(log, offset, log.log_end_offset)
                if sum(len(batch) for _, batch in kept) >= config.retention_bytes:
                    return
        world.fail("deleted too early", f"{ledger} starts at {offset} on {machine}")

    def _note_leader(self, partition, epoch, node_id):
        self.latest_epochs[partition] = max(epoch, self.latest_epochs.get(partition, -1))
        first = self._leaders.setdefault((partition, epoch), node_id)
        if first != node_id:
            self._world.fail("two leaders", f"{first} and {node_id} in {epoch} of {partition}")

    def _check_electable(self, ledger):
        """The metadata speaks of one run of a node. What a later run lacks counts if it leads."""
        world = self._world
        if not ledger.end_offset:
            return
        state = world.state(ledger.partition)
        for node_id in state.isr + state.elr:
            machine, broker = world.machine(node_id), world.image.brokers.get(node_id)
            components = machine.components
            if (
                broker
                and components
                and components.replicas.broker_epoch == broker.epoch
                and components.quorum.cluster == world.quorum.cluster
            ):
                log = world.log(machine, ledger.partition)
                key = world.image.topics[ledger.partition[0]].id, ledger.partition[1]
                if log is None and key in components.replicas.offline():
                    continue  # its directory cannot be read, so this counts only if it leads
                end_offset = log.log_end_offset if log else 0
                if end_offset < ledger.end_offset:
                    world.fail(
                        "electable replica lacks records",
                        f"{ledger} ends at {end_offset} on {machine}, and {ledger.end_offset} is"
                        f" committed; {state}",
                    )

    def _announce_proposal(self, machine, leader):
        isr, world = leader.isr, self._world
        if isr.proposal is None:
            return
        partition = (leader.log.topic, leader.partition)
        for node_id in isr.state.replicas:
            if (node_id in isr.proposal) != (node_id in isr.state.isr):
                kind = events.EXPANSION if node_id in isr.proposal else events.EVICTION
                world.events.emit(kind, machine, partition, world.machine(node_id))
