"""Disks that are full for every file. The monitors watch throughout."""

import pytest

from tests.simulation.admin import MIXED, TRIMMED
from tests.simulation.client import NO_ANSWER, OFFSETS
from tests.simulation.plan import FIRST_DIRECTORY, SECOND_DIRECTORY, Plan
from tests.simulation.producers import CarelessProducer
from tests.simulation.stage import play
from tests.support.topics import Topic, creatable, fetch_request, produce_request
from tinybroker.log.storage.reserve import RESERVE_FILE
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import offset_commit_request as commit
from tinybroker_protocol.messages.create_topics_request import (
    CreatableReplicaAssignment,
    CreateTopicsRequest,
)
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest

RESERVE = f"{FIRST_DIRECTORY}/{RESERVE_FILE}"
BULK = ("bulk", 0)


async def fill_with_a_topic(world, stage, machine, settings=None):
    """Write to a topic that only this machine holds, until not a byte is left."""
    only_here = [CreatableReplicaAssignment(partition_index=0, broker_ids=[machine.id])]
    settings = {"internal.segment.bytes": "50000", **(settings or {})}
    request = CreateTopicsRequest(topics=[creatable("bulk", -1, -1, settings, only_here)])
    assert not (await stage.admin.call(machine, request)).topics[0].error_code
    machine.fill_disk(300_000)
    topic = Topic("bulk", world.image.topics["bulk"].id)
    batch = records.build_batch([records.Record(None, bytes(20_000), world.clock.wall_ms())])
    code = ErrorCode.NONE
    while not code:
        response = await stage.admin.call(machine, produce_request(topic, {0: batch}))
        code = response.responses[0].partition_responses[0].error_code
    assert code == ErrorCode.KAFKA_STORAGE_ERROR
    machine.fill_disk(0)
    return topic


async def delete_bulk(stage, through):
    request = DeleteTopicsRequest(topic_names=["bulk"], timeout_ms=5000)
    assert not (await stage.admin.call(through, request, 5)).responses[0].error_code


async def try_write(world, machine, partition=TRIMMED):
    careless = CarelessProducer(world, "careless")
    return await careless.send(machine, careless.draft(partition), acks=1)


def test_a_full_node_follows_the_metadata_and_deletes_the_topic_that_filled_it():
    async def scenario(world, stage):
        values = await stage.write()
        full = world.others(world.controller)[0]
        await fill_with_a_topic(world, stage, full)

        await delete_bulk(stage, world.controller)

        assert "bulk" not in full.components.metadata.image.topics
        await stage.wait_until(lambda: not any("bulk" in path for path in full.disk.files()))
        values += await stage.write(3)
        assert await stage.read() == values

    play(scenario, seeds=[0])


@pytest.mark.parametrize("is_controller", [True, False])
def test_a_node_that_cannot_store_metadata_is_fenced_and_serves_nobody(is_controller):
    async def scenario(world, stage):
        values = await stage.write()
        full = world.controller if is_controller else world.others(world.controller)[0]
        free = full.fill_disk()

        request = CreateTopicsRequest(topics=[creatable("news", 1, 2)], timeout_ms=5000)
        await stage.admin.insist(None, request, code_of=lambda r: r.topics[0].error_code)

        assert await stage.admin.call(full, MetadataRequest(topics=None)) is None
        assert await try_write(world, full) == NO_ANSWER
        assert await world.until(lambda: not world.image.is_live(full.id), 2000)
        assert full.process.node.obstacle() == "the node cannot store metadata"
        values += await stage.write(3)
        free()
        assert await stage.read() == values
        assert await stage.admin.call(full, MetadataRequest(topics=None))

    play(scenario, seeds=[0])


@pytest.mark.parametrize("remedy", ["delete the topic", "delete records", "retention"])
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_sole_node_starts_on_a_full_disk_and_frees_it(end, remedy):
    async def scenario(world, stage):
        node, values = world.machine(1), await stage.write()
        expiring = {"retention.ms": "60000"} if remedy == "retention" else None
        topic = await fill_with_a_topic(world, stage, node, expiring)
        for _ in range(3):
            getattr(node, end)()
            await stage.wait_until(lambda: node.process is None)
            node.fill_disk(0)
            node.start()
            await stage.wait_until(lambda: node.process.ready)

        response = await stage.admin.call(node, fetch_request(topic, {0: 0}))
        assert response.responses[0].partitions[0].records
        assert await try_write(world, node) == ErrorCode.KAFKA_STORAGE_ERROR
        if remedy == "delete the topic":
            await delete_bulk(stage, node)
        elif remedy == "delete records":
            await stage.admin.delete_before(BULK, -1)
        values += await stage.write(3)
        assert await stage.read() == values

    play(scenario, Plan(nodes=1).having({"log.retention.check.interval.ms": 10_000}), seeds=[0])


def test_a_full_directory_without_a_reserve_gives_up_indexes_to_start():
    async def scenario(world, stage):
        node, values = world.machine(1), await stage.write()
        settings = {"index.interval.bytes": "0"}
        topic = await fill_with_a_topic(world, stage, node, settings)
        node.kill()
        node.disk.remove(RESERVE)
        for path in node.disk.files():  # on a real disk, each file takes a block at least
            if path.endswith("index"):
                node.disk.overwrite(path, node.disk.content(path).ljust(4096, b"\0"))
        node.fill_disk(0)

        node.start()

        await stage.wait_until(lambda: node.process.ready)
        response = await stage.admin.call(node, fetch_request(topic, {0: 1}))
        assert response.responses[0].partitions[0].records
        await delete_bulk(stage, node)
        assert await stage.read() == values

    play(scenario, Plan(nodes=1), seeds=[0])


def test_a_group_commits_on_a_full_disk_and_the_reserve_is_whole_again_afterwards():
    async def scenario(world, stage):
        node = world.machine(1)
        await fill_with_a_topic(world, stage, node)
        whole = node.disk.file_size(RESERVE)
        position = commit.OffsetCommitRequestPartition(partition_index=0, committed_offset=1)
        topics = [commit.OffsetCommitRequestTopic(name="bulk", partitions=[position])]

        response = await stage.admin.call(
            node, commit.OffsetCommitRequest(group_id="readers", topics=topics), 8
        )

        assert not response.topics[0].partitions[0].error_code
        assert world.log(node, OFFSETS).high_watermark and node.disk.file_size(RESERVE) < whole
        node.disk.capacity = None
        await stage.wait_until(lambda: node.disk.file_size(RESERVE) >= whole)

    play(scenario, Plan(nodes=1), seeds=[0])


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_full_replica_leaves_the_isr_within_seconds_and_returns_once_it_has_room(role):
    async def scenario(world, stage):
        values = await stage.write()
        full = stage.leader if role == "leader" else world.others(stage.leader)[0]
        free, began_ms = full.fill_disk(0), world.loop.now_ms

        values += await stage.write()

        assert world.loop.now_ms - began_ms < 3000
        assert full.id not in stage.state.isr and world.image.is_live(full.id)
        free()
        assert await stage.read() == values

    play(scenario)


@pytest.mark.parametrize("min_isr", [1, 2])
def test_when_every_disk_is_full_the_partition_stays_readable_and_comes_to_rest(min_isr):
    async def scenario(world, stage):
        values = await stage.write()
        await stage.admin.configure(MIXED[0], "min.insync.replicas", min_isr)
        undos = [machine.fill_disk(0) for machine in world.machines]
        writing = world.tasks.spawn(stage.write())
        await world.clock.sleep(10_000)
        state = stage.state

        await world.clock.sleep(10_000)

        assert stage.state == state and len(state.isr) >= min_isr and not writing.done()
        for free in undos:
            free()
        values += await writing
        assert await stage.read() == values

    play(scenario, Plan().having({"leader.imbalance.check.interval.seconds": 1}), seeds=[0])


@pytest.mark.parametrize("room_bytes", [0, None])
def test_a_new_directory_on_a_full_disk_does_not_go_offline(room_bytes):
    async def scenario(world, stage):
        values, machine = await stage.write(), stage.leader
        machine.swap_second_disk()
        free = machine.fill_disk(room_bytes)

        machine.start()

        await stage.wait_until(lambda: machine.process is None or machine.process.ready)
        assert (machine.process is None) == (room_bytes is None), "it starts if it can free room"
        free()
        machine.start()
        assert await stage.read() == values
        assert [each.error for each in machine.components.store.describe()] == [None, None]

    play(scenario, Plan().having({"log.dirs": f"{FIRST_DIRECTORY},{SECOND_DIRECTORY}"}), seeds=[0])
