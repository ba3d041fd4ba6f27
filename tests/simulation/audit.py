"""The checks on a cluster at rest, at the end of a run: clients' notes against the ledger."""

from collections import Counter

from tests.simulation.admin import TABLE
from tests.simulation.ledger import Entry, fates, stored_batches
from tests.simulation.readers import Consumer, committed_offset
from tests.simulation.violation import Violation


def ledger_fates(world, partition):
    return fates(world.replicas.ledger(partition).batches.values())


async def audit(world, workload):
    committed = {partition: ledger_fates(world, partition) for partition in workload.partitions}
    check_writes(workload.writers, committed)
    for producer in workload.producers:
        check_order(producer)
    for transactor in workload.transactors:
        allowed = check_transactions(transactor, committed)
        offset = await committed_offset(transactor, transactor.name, transactor.partitions[0])
        if offset != allowed:
            raise Violation("torn transaction", f"{transactor.name} has {offset}, not {allowed}")
    for keeper in workload.keepers:
        while await keeper.check() is None:
            await keeper.back_off(None)
    for group in workload.groups:
        await group.check_offsets()
    for registrar in workload.registrars:
        await registrar.audit()
    for group in workload.share_groups:
        await group.audit()
    newcomers = [Consumer(world, "newcomer", each, committed_only=True) for each in committed]
    for consumer in workload.consumers + newcomers:
        await read_to_end(consumer)
        check_reading(consumer, committed[consumer.partition])
    await check_replicas(world)


async def read_to_end(consumer):
    world = consumer.world
    while consumer.position < world.replicas.ledger(consumer.partition).end_offset:
        position = consumer.position
        await consumer.poll()
        if consumer.position == position:
            await consumer.back_off(consumer.partition)


def check_writes(writers, committed):
    """Every value was written by someone, is there once at most, and where it was acknowledged."""
    for partition, found in committed.items():
        writes = [w for writer in writers for w in writer.writes if w.partition == partition]
        values = Counter(entry.value for entry in found if entry.value is not None)
        if twice := [value for value, count in values.items() if count > 1]:
            raise Violation("duplicated record", f"{twice} in {partition}")
        if strange := values.keys() - {value for write in writes for _, value in write.pairs}:
            raise Violation("invented record", f"{sorted(strange)} in {partition}")
        first_epoch = writers[0].world.replicas.ledger(partition).first_epoch
        for write in writes:
            for entry in _acknowledged(write) if write.leader_epoch >= first_epoch else ():
                if entry not in found:
                    kind = "moved record" if entry.value in values else "lost record"
                    raise Violation(kind, f"{entry} was acknowledged, and is not in {partition}")


def check_order(producer):
    offsets = [write.offset for write in producer.writes if write.offset is not None]
    if offsets != sorted(offsets):
        raise Violation("reordered records", f"{producer.name} has written at {offsets}")


def check_transactions(transactor, committed):
    """Return the offset that the last committed transaction gave its group."""
    visible = {e.value: fate for found in committed.values() for e, fate in found.items()}
    last_offset = -1
    for transaction in transactor.transactions:
        values = [value for write in transaction.writes for _, value in write.pairs]
        outcomes = {visible.get(value, False) for value in values}
        name = f"transaction {transaction.number} of {transactor.name}"
        if None in outcomes:
            raise Violation("hanging transaction", name)
        if transaction.committed is not None:
            outcomes.add(transaction.committed)
        if len(outcomes) > 1:
            found = {value: visible.get(value) for value in values}
            raise Violation(
                "torn transaction", f"{name}, committed={transaction.committed}: {found}"
            )
        if transaction.has_offset and outcomes == {True}:
            last_offset = transaction.number
    return last_offset


def check_reading(consumer, found):
    name, seen = f"{consumer.name} of {consumer.partition}", consumer.seen
    offsets = [entry.offset for entry in seen]
    if offsets != sorted(set(offsets)):
        raise Violation("reordered records", f"{name} has read the offsets {offsets}")
    for entry in seen:
        if entry not in found:
            raise Violation("two values at one offset", f"{name} has read {entry}, never committed")
        if consumer.committed_only and not found[entry]:
            raise Violation("aborted read", f"{name} has read {entry}")
    due = [entry for entry, visible in found.items() if visible or not consumer.committed_only]
    if consumer.partition == TABLE:
        due = {entry.key: entry for entry in due}.values()
        if consumer.world.plan.expires_tombstones:  # which a slow reader may then miss
            due = [entry for entry in due if entry.value is not None]
    deleted = {offset for skipped in consumer.skipped for offset in skipped}
    if missed := [entry for entry in due if entry.offset not in deleted and entry not in seen]:
        raise Violation("lost record", f"{name} has missed {missed}")


async def check_replicas(world):
    """Read every replica from its start: byte for byte the ledger, or a fair compaction of it."""

    def logs():
        return (log for machine in world.members for log in machine.components.store.logs())

    await world.until(lambda: not any(log.is_swapping or log.cuts_pending for log in logs()))
    for topic, index, state in world.image.partitions():
        partition = (topic.name, index)
        ledger = world.replicas.ledger(partition)
        for machine in map(world.machine, state.replicas):
            log = world.log(machine, partition)
            start = log.log_start_offset
            stored = list(stored_batches(log, start, log.log_end_offset))
            batches = [bytes(batch) for _, batch in stored]
            if not log.config.compact:
                if batches != [batch for base, batch in ledger.batches.items() if base >= start]:
                    raise Violation("replicas differ", f"{ledger} on {machine}")
            elif not all(ledger.agrees(*each, compacted=True) for each in stored):
                raise Violation("replicas differ", f"{ledger} on {machine}")
            elif fault := ledger.compaction_fault(batches):
                raise Violation(fault[0], f"{ledger} on {machine}: {fault[1]}")


def _acknowledged(write):
    if write.offset is None:
        return []
    return [Entry(write.offset + delta, *pair) for delta, pair in enumerate(write.pairs)]
