"""What was removed stays removed, whichever replica was away, and nothing else is removed."""

import re

import pytest

from tests.simulation.admin import TABLE
from tests.simulation.ledger import entries, stored_batches
from tests.simulation.plan import Plan
from tests.simulation.producers import Write
from tests.simulation.readers import Consumer, ask_offset
from tests.simulation.stage import play
from tests.simulation.transactions import Transaction, TransactionalProducer
from tinybroker.log.storage.files import read_file, write_atomically
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import delete_records_request as deletion

EARLIEST = -2
EAGER_CLEANER = Plan().having({"log.cleaner.delete.retention.ms": 100})
# With five voters, the quorum outlives both followers of a partition.
FIVE_VOTERS = Plan(nodes=5).having({"controller.quorum.target.voters": 5})


def followers(world, partition):
    state = world.state(partition)
    return [world.machine(node) for node in state.replicas if node != state.leader]


async def hand_over(stage, partition, machine):
    """Make `machine` the leader, as soon as it is in sync, by killing each other one that leads."""
    world = stage.world
    await stage.wait_until(lambda: machine.id in world.state(partition).isr)
    order = [machine, *(world.machine(n) for n in world.state(partition).replicas)]
    await stage.admin.reassign(partition, list(dict.fromkeys(order)))
    await stage.wait_until(lambda: world.state(partition).replicas[0] == machine.id)
    if (old := world.leader(partition)) is not machine:
        old.kill()
        await stage.wait_until(lambda: world.leader(partition) is machine)
        old.start()


async def on(machine, work):
    """Run `work(components)` in a node's process."""
    await machine.process.spawn(work(machine.components))


async def put(stage, key, value):
    batch = records.build_batch([records.Record(key, value, stage.world.clock.wall_ms())])
    write = Write(TABLE, [(key, value)], batch)
    while await stage.producer.send(await stage.producer.leader(TABLE), write):
        await stage.producer.back_off(TABLE)


async def clean(world):
    """Give every running replica the time and the passes that it needs to remove a tombstone."""
    for _ in range(3):
        await world.clock.sleep(1000)
        for machine in world.members:
            if machine.components:
                await on(machine, lambda components: components.store.compact(TABLE[0]))


def stored(world, machine):
    """The keys and values in a replica, with a marker's as they are."""
    log = world.log(machine, TABLE)
    batches = stored_batches(log, log.log_start_offset, log.log_end_offset)
    return [(entry.key, entry.value) for _, batch in batches for entry in entries(batch)]


async def table(world):
    """What a new `read_committed` consumer makes of the whole log."""
    consumer = Consumer(world, "reader", TABLE, committed_only=True)
    for _ in range(50):
        await consumer.poll()
        if consumer.position == world.replicas.ledger(TABLE).end_offset:
            latest = {entry.key: entry.value for entry in consumer.seen}
            return {key: value for key, value in latest.items() if value is not None}
        await consumer.back_off(TABLE)
    pytest.fail(f"the consumer is stuck at offset {consumer.position}")


@pytest.mark.parametrize("ending", ["tombstone", "abort", "commit"])
def test_a_tombstone_or_marker_waits_for_an_absent_replica_and_then_goes(ending):
    async def scenario(world, stage):
        away = followers(world, TABLE)[0]
        transactor = TransactionalProducer(world, "t", [TABLE], kip_890=True)
        transaction = Transaction(1)
        if ending == "tombstone":
            keys = [b"key"]
            await put(stage, b"key", b"deleted")
        else:
            await transactor.initialise()
            assert await transactor._write(transaction, TABLE, 10)
            keys = [key for key, _ in transaction.writes[0].pairs]
        away.kill()
        if transaction.writes:
            await transactor._end(transaction, commit=ending == "commit")
            log = world.log(world.leader(TABLE), TABLE)
            await stage.wait_until(lambda: log.last_stable_offset == log.log_end_offset)
        for key in keys if ending != "abort" else ():
            await put(stage, key, None)
        await put(stage, b"kept", b"1")
        await clean(world)
        assert len(stored(world, world.leader(TABLE))) > 1

        away.start()
        await hand_over(stage, TABLE, away)
        assert await table(world) == {b"kept": b"1"}

        await stage.admin.await_health()
        await clean(world)
        assert [stored(world, each) for each in world.members] == [[(b"kept", b"1")]] * 3

    play(scenario, EAGER_CLEANER, seeds=[0])


def test_a_replica_that_is_assigned_again_with_its_old_folder_copies_the_log_anew():
    async def scenario(world, stage):
        await put(stage, b"key", b"deleted")
        leader, (away, other) = world.leader(TABLE), followers(world, TABLE)
        away.kill()
        await stage.wait_until(lambda: away.id not in world.state(TABLE).isr)
        stage.admin.any_node = lambda: leader
        await stage.admin.reassign(TABLE, [leader, other])
        await stage.wait_until(lambda: away.id not in world.state(TABLE).replicas)
        await put(stage, b"key", None)
        await put(stage, b"kept", b"1")
        await clean(world)
        assert stored(world, leader) == [(b"kept", b"1")]
        await stage.admin.reassign(TABLE, [leader, other, away])

        away.start()
        await hand_over(stage, TABLE, away)

        assert await table(world) == {b"kept": b"1"}

    play(scenario, EAGER_CLEANER, seeds=[0])


async def earliest(stage):
    client, partition = stage.producer, stage.partition
    while not (
        answer := await ask_offset(client, await client.leader(partition), partition, EARLIEST)
    ):
        await client.back_off(partition)
    return answer.offset


async def delete_before(stage, offset):
    name, index = stage.partition
    cut = deletion.DeleteRecordsPartition(partition_index=index, offset=offset)
    request = deletion.DeleteRecordsRequest(
        timeout_ms=5000, topics=[deletion.DeleteRecordsTopic(name=name, partitions=[cut])]
    )
    return (await stage.admin.call(stage.leader, request)).topics[0].partitions[0].error_code


@pytest.mark.parametrize("away", [0, 1, 2])
def test_records_that_the_leader_has_expired_do_not_return_after_it_fails(away):
    async def scenario(world, stage):
        count = len(await stage.write(3))
        leader, others = stage.leader, followers(world, stage.partition)
        for machine in others[:away]:
            machine.kill()
            await stage.wait_until(lambda: len(stage.state.isr) < 3)
        await world.clock.sleep(3000)
        await on(leader, lambda components: components.catch_up())
        shown = await earliest(stage)
        assert shown == (0 if away == 2 else count)

        leader.kill()
        for machine in others:
            machine.start()
        await stage.wait_until(lambda: stage.leader in others)
        assert await earliest(stage) >= shown

    play(scenario, FIVE_VOTERS.having({"log.retention.ms": 1000}), seeds=[0])


def test_deleting_records_is_not_acknowledged_while_an_eligible_replica_is_down():
    async def scenario(world, stage):
        count = len(await stage.write(3))
        leader, others = stage.leader, followers(world, stage.partition)
        for machine in others:
            machine.kill()
        await stage.wait_until(lambda: stage.state.isr == (leader.id,))
        assert await delete_before(stage, count) == ErrorCode.REQUEST_TIMED_OUT
        assert await earliest(stage) == 0

        for machine in others:
            machine.start()
        await stage.wait_until(lambda: len(stage.state.isr) > 1)
        assert await delete_before(stage, count) == ErrorCode.NONE
        leader.kill()
        await stage.wait_until(lambda: stage.leader in others)
        assert await earliest(stage) == count

    play(scenario, FIVE_VOTERS, seeds=[0])


@pytest.mark.parametrize("slow", ["old leader", "new leader"])
def test_a_start_that_is_still_being_stored_when_the_leader_changes_becomes_known(slow):
    async def scenario(world, stage):
        await stage.write(5)
        old, (new, other) = stage.leader, followers(world, stage.partition)
        machine = old if slow == "old leader" else new
        log = stage.log(machine)

        async def outlast_the_election():
            await stage.wait_until(lambda: stage.leader is new)
            await world.clock.sleep(450)  # between the first fetch and its answer
            assert (log.log_start_offset, log.coming_start_offset) == (0, 3)

        async def hold_up_the_disk(_):
            held.append(log.changes.add(outlast_the_election))

        held = []
        await on(machine, hold_up_the_disk)
        await stage.admin.delete_before(stage.partition, 3)
        world.delay([new], [old], 300)
        await stage.admin.reassign(stage.partition, [new, old, other])
        await held[0]

        await world.clock.sleep(3000)
        answer = await ask_offset(stage.admin, new, stage.partition, EARLIEST)
        assert answer and answer.offset == 3

    play(scenario, Plan().having({"leader.imbalance.check.interval.seconds": 2}))


def test_a_follower_whose_own_check_comes_first_deletes_nothing():
    async def scenario(world, stage):
        await stage.write(3)
        await world.clock.sleep(3000)
        follower = followers(world, stage.partition)[0]

        await on(follower, lambda components: components.catch_up())

        assert stage.log(follower).log_start_offset == 0

    play(scenario, Plan().having({"log.retention.ms": 1000}), seeds=[0])


@pytest.mark.parametrize("damage", ["a flipped bit", "empty"])
def test_a_sole_replica_outlives_damage_to_the_file_with_its_topic_id(damage):
    async def scenario(world, stage):
        values = await stage.write(3)
        machine = stage.leader
        path = f"{stage.log(machine).path}/partition.metadata"
        machine.stop()
        await stage.wait_until(lambda: machine.process is None)
        content = read_file(machine.disk, path)
        at = re.search(rb"[a-zA-Z]", content[21:]).start() + 21
        flipped = content[:at] + content[at : at + 1].swapcase() + content[at + 1 :]
        write_atomically(machine.disk, path, b"" if damage == "empty" else flipped)

        machine.start()

        values += await stage.write()
        assert await stage.read() == values
        assert read_file(machine.disk, path) == content

    play(scenario, Plan(nodes=1), seeds=[0])
