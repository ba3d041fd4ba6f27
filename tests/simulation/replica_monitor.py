"""Checks the replicas from inside the nodes, after every instant in which one acted.

The first replica whose high watermark passes a batch enters it in the ledger. From then on every
replica must agree, and whoever may lead must hold it.
"""

from tests.simulation import events
from tests.simulation.ledger import Ledger, stored_batches


class ReplicaMonitor:
    def __init__(self, world):
        self.ledgers = {}
        self.latest_epochs = {}
        self._world = world
        self._checked = {}  # for each open log, its high watermark at the last look
        self._leaders = {}
        self._proposals = {}

    def ledger(self, partition):
        if partition not in self.ledgers:
            self.ledgers[partition] = Ledger(partition)
        return self.ledgers[partition]

    def observe(self, machine, services):
        checked, proposals = self._checked, self._proposals
        for log in services.store.logs():
            if log.high_watermark != checked.get(log) and log.error is None:
                with machine.inspected():
                    self._check_committed(machine, log)
        for leader in services.replicas.leaders.values():
            if leader not in proposals:
                self._check_new_leader(machine, leader)
            if leader.isr.proposal is not proposals.get(leader):
                self._announce_proposal(machine, leader)
            proposals[leader] = leader.isr.proposal

    def note_image(self, image):
        for topic, index, state in image.partitions():
            partition = (topic.name, index)
            if state.leader >= 0:
                self._note_leader(partition, state.leader_epoch, state.leader)
            self._check_electable(self.ledger(partition))

    def _check_committed(self, machine, log):
        fail, ledger = self._world.fail, self.ledger((log.topic, log.index))
        before, high_watermark = self._checked.get(log, 0), log.high_watermark
        self._checked[log] = high_watermark
        if high_watermark < before:
            detail = f"{ledger} on {machine}, from {before} to {high_watermark}"
            return fail("high watermark went back", detail)
        if high_watermark == before:
            return None
        compacted = "compact" in self._world.image.topics[log.topic].config.get(
            "cleanup.policy", ""
        )
        known_offset, offset = ledger.end_offset, max(before, log.log_start_offset)
        for header, batch in stored_batches(log, offset, high_watermark):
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
        if offset < high_watermark and not compacted:
            return fail("lost record", f"{machine} lacks offset {offset} of {ledger}")
        if ledger.end_offset > known_offset:
            ledger.epoch = max(ledger.epoch, log.epochs.latest)
            self._check_electable(ledger)
        return None

    def _check_new_leader(self, machine, leader):
        log = leader.log
        partition = (log.topic, log.index)
        ledger = self.ledger(partition)
        self._note_leader(partition, leader.leader_epoch, machine.id)
        if leader.leader_epoch >= ledger.epoch and log.log_end_offset < ledger.end_offset:
            self._world.fail(
                "lost record",
                f"{machine} leads {ledger} in epoch {leader.leader_epoch} with a log that ends at"
                f" {log.log_end_offset}, and {ledger.end_offset} was committed",
            )
        self._world.events.emit(events.LEADER, machine, partition)

    def _note_leader(self, partition, epoch, node_id):
        self.latest_epochs[partition] = max(epoch, self.latest_epochs.get(partition, -1))
        first = self._leaders.setdefault((partition, epoch), node_id)
        if first != node_id:
            self._world.fail("two leaders", f"{first} and {node_id} in {epoch} of {partition}")

    def _check_electable(self, ledger):
        """A node that has restarted, or lost a disk, is excused until the controller knows."""
        world = self._world
        if not ledger.end_offset:
            return
        state, (topic, index) = world.state(ledger.partition), ledger.partition
        for node_id in state.isr + state.elr:
            machine, broker = world.machine(node_id), world.image.brokers.get(node_id)
            services = machine.services
            if (
                broker
                and services
                and services.replicas.broker_epoch == broker.epoch
                and services.quorum.cluster == world.quorum.cluster  # a wiped founder's is not
                and (world.image.topics[topic].id, index) not in services.replicas.offline()
            ):
                log = world.log(machine, ledger.partition)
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
        partition = (leader.log.topic, leader.index)
        for node_id in isr.state.replicas:
            if (node_id in isr.proposal) != (node_id in isr.state.isr):
                kind = events.EXPANSION if node_id in isr.proposal else events.EVICTION
                world.events.emit(kind, machine, partition, world.machine(node_id))
