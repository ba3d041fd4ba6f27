"""Who a node is, whose data it holds, and what it is known to have lost."""

import pytest

from tests.simulation.plan import FIRST_DIRECTORY, SECOND_DIRECTORY, Plan
from tests.simulation.producers import IdempotentProducer
from tests.simulation.stage import play
from tinybroker.config.address import Address
from tinybroker.rpc.channel import Refused, Unreachable
from tinybroker_protocol.messages.create_topics_request import CreatableTopic, CreateTopicsRequest
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest
from tinybroker_protocol.messages.node_state_request import NodeStateRequest

ONE_SEED = [0]
TWO_DIRECTORIES = Plan().having({"log.dirs": f"{FIRST_DIRECTORY},{SECOND_DIRECTORY}"})


def ready(*machines):
    return lambda: all(m.process and m.process.ready and m.process.node.serving for m in machines)


def cluster_of(machine):
    return machine.components and machine.components.cluster_id


def contents(disk, directory):
    return {path: disk.content(path) for path in disk.files() if path.startswith(directory + "/")}


def copy_files(files, disk, old, new):
    for path, content in files.items():
        path = new + path.removeprefix(old)
        disk.make_dirs(path.rpartition("/")[0])
        file = disk.open(path, create=True)
        file.write(0, [content])
        file.close()


async def stop(stage, *machines):
    for machine in machines:
        machine.stop()
        await stage.wait_until(lambda machine=machine: machine.process is None)


async def create_topic(stage, machine, name):
    topic = CreatableTopic(name=name, num_partitions=1, replication_factor=-1)
    response = await stage.admin.call(machine, CreateTopicsRequest(topics=[topic], timeout_ms=5000))
    assert not response.topics[0].error_code


async def second_cluster(world, stage, *joiners):
    """All nodes go down. The founder and `joiners` start first, empty, with their old commands."""
    founder = world.machine(1)
    for machine in world.machines:
        machine.kill()
    for machine in (founder, *joiners):
        machine.wipe()
        machine.join, machine.may_refuse = [founder], True
        machine.start()
    await stage.wait_until(ready(founder, *joiners))
    return founder


def start_all(world):
    for machine in world.machines:
        machine.start()


def test_a_producer_id_from_a_wiped_founder_is_not_one_that_the_real_cluster_has_used():
    async def scenario(world, stage):
        values = await stage.write(3)
        founder = await second_cluster(world, stage)
        late = IdempotentProducer(world, "late", stage.partition)
        granted = await late.call(founder, InitProducerIdRequest(transactional_id=None))
        assert granted.producer_id >= 0
        late._producer_id = granted.producer_id
        late.writes = stage.producer.writes  # so that the audit covers both
        start_all(world)
        await stage.admin.await_health()

        for _ in range(3):
            values += [value for write in await late.write() for _, value in write.pairs]

        assert await stage.read() == values

    play(scenario, seeds=ONE_SEED)


def test_a_node_sends_no_request_to_another_cluster_at_a_members_address():
    async def scenario(world, stage):
        founder, other = world.machine(1), world.machine(2)
        heal = world.isolate(founder)
        founder.wipe()
        founder.settings = {"listeners": "PLAINTEXT://n1:9000"}  # where nobody looks for it
        founder.start()
        await stage.wait_until(ready(founder))
        heal()

        async def ask():
            with pytest.raises(Refused, match="not in this cluster"):
                await other.components.dialer.call_once(
                    Address("n1", 9000), NodeStateRequest(), 1000
                )

        await other.process.spawn(ask())

    play(scenario, seeds=ONE_SEED)


def test_a_node_does_not_stay_connected_to_the_wrong_node_that_a_stale_name_led_to():
    async def scenario(world, stage):
        values = await stage.write(3)
        controller, hosts = world.controller, world.wires.machines
        wrong, late = world.others(controller)[:2]
        await stop(stage, late)
        hosts[controller.host] = wrong
        late.start()
        await world.until(lambda: False, 300)
        hosts[controller.host] = controller

        assert await world.until(ready(late), 5000)
        assert await stage.read() == values

    play(scenario, seeds=ONE_SEED)


def test_a_node_sends_no_request_to_another_member_at_the_name_of_the_one_it_wants():
    async def scenario(world, stage):
        asker, wanted, wrong = map(world.machine, (1, 2, 3))

        async def ask():
            with pytest.raises(Unreachable, match="leads to node 3"):
                await asker.components.dialer.call_once(wanted.address, NodeStateRequest(), 1000)

        world.wires.machines[wanted.host] = wrong
        await asker.process.spawn(ask())

    play(scenario, seeds=ONE_SEED)


@pytest.mark.parametrize("newcomers", [0, 2])
def test_a_second_cluster_with_nothing_of_a_users_yields_whatever_its_size(newcomers):
    async def scenario(world, stage):
        values = await stage.write(3)
        real = cluster_of(world.machine(1))
        joiners = [world.machine(4), *(world.add_machine() for _ in range(newcomers))]
        assert not any(
            m.components and m.components.quorum.member_set.is_voter(m.components.quorum.me)
            for m in joiners
        )
        founder = await second_cluster(world, stage, *joiners)
        await stage.admin.call(founder, FindCoordinatorRequest(key="any", key_type=0), 3)
        await stage.wait_until(lambda: founder.components.metadata.image.topics)

        start_all(world)

        await stage.wait_until(lambda: all(cluster_of(m) == real for m in world.machines))
        values += await stage.write(3)
        assert await stage.read() == values

    play(scenario, Plan(nodes=4), seeds=ONE_SEED)


def test_a_second_cluster_that_holds_a_topic_stops_whole_and_names_both():
    async def scenario(world, stage):
        values = await stage.write(3)
        real = cluster_of(world.machine(1))
        joiners = [world.machine(4), world.add_machine()]
        founder = await second_cluster(world, stage, *joiners)
        await create_topic(stage, founder, "misplaced")
        second, wrong = cluster_of(founder), [founder, *joiners]

        start_all(world)

        await stage.wait_until(lambda: all(machine.refusal for machine in wrong))
        for machine in wrong:
            assert real in str(machine.refusal) and second in str(machine.refusal)
            machine.wipe()
            machine.start()
        assert await stage.read() == values

    play(scenario, Plan(nodes=4), seeds=ONE_SEED)


def test_an_older_cluster_with_nothing_of_a_users_yields_to_one_that_holds_a_topic():
    async def scenario(world, stage):
        request = DeleteTopicsRequest(topic_names=["events", "table"], timeout_ms=5000)
        await stage.admin.call(world.controller, request, 5)
        founder = world.machine(1)
        heal = world.isolate(founder)
        founder.wipe()
        founder.start()
        await stage.wait_until(ready(founder))
        await create_topic(stage, founder, "kept")
        second = cluster_of(founder)

        heal()

        await stage.wait_until(lambda: all(cluster_of(m) == second for m in world.machines))
        await stage.wait_until(ready(*world.machines))
        assert all("kept" in m.components.metadata.image.topics for m in world.machines)

    play(scenario, seeds=ONE_SEED)


@pytest.mark.parametrize("whose", ["controller", "follower", "sole voter", "same address"])
def test_a_copy_of_a_running_nodes_directory_is_refused_and_changes_nothing(whose):
    async def scenario(world, stage):
        values = await stage.write(3)
        original = world.others(world.controller)[0] if whose == "follower" else world.controller
        before = world.controller.components.quorum.epoch, world.image.offset
        copy = world.add_copy(original)
        copy.may_refuse = True
        if whose == "same address":
            copy.settings = {"advertised.listeners": f"PLAINTEXT://{original.address}"}

        copy.start()

        await stage.wait_until(lambda: copy.refusal)
        assert f"is running at {original.address}, and '/data' is a copy" in str(copy.refusal)
        values += await stage.write(3)
        assert await stage.read() == values
        assert original.components.quorum.epoch == before[0]
        assert world.image.brokers[original.id].epoch < before[1]

    play(scenario, Plan(nodes=2 if whose == "sole voter" else 3), seeds=ONE_SEED)


def test_a_copy_of_a_sole_node_is_refused_if_it_is_to_join_the_original():
    async def scenario(world, stage):
        original = world.machine(1)
        copy = world.add_copy(original)
        copy.founder, copy.may_refuse = False, True
        copy.settings = {"controller.quorum.voters": f"1@{copy.address},2@{original.address}"}

        copy.start()

        await stage.wait_until(lambda: copy.refusal)
        assert "is a copy" in str(copy.refusal)

    play(scenario, Plan(nodes=1), seeds=ONE_SEED)


def test_a_copy_that_cannot_reach_the_original_waits_while_the_others_can():
    async def scenario(world, stage):
        original = world.controller
        copy = world.add_copy(original)
        copy.may_refuse = True
        heal = world.cut([copy], [original])
        copy.start()
        await world.clock.sleep(5000)
        assert copy.components is None and world.controller is original

        heal()

        await stage.wait_until(lambda: copy.refusal)

    play(scenario, seeds=ONE_SEED)


@pytest.mark.parametrize("is_controller", [True, False])
def test_a_frozen_node_whose_copy_took_its_place_stops_when_it_wakes(is_controller):
    async def scenario(world, stage):
        await stage.write(3)
        original = world.controller if is_controller else world.others(world.controller)[0]
        copy = world.add_copy(original)
        original.may_refuse = True
        resume = original.pause()
        await stage.wait_until(lambda: not world.image.is_live(original.id))
        copy.start()
        await stage.wait_until(ready(copy))
        epoch = world.image.brokers[original.id].epoch

        resume()

        await stage.wait_until(lambda: original.refusal)
        assert f"is running at {copy.address}" in str(original.refusal)
        assert ready(copy)() and world.image.brokers[original.id].epoch == epoch

    play(scenario, seeds=ONE_SEED)


@pytest.mark.parametrize("which", [FIRST_DIRECTORY, SECOND_DIRECTORY])
@pytest.mark.parametrize("whose", ["another cluster's", "another node's"])
def test_a_directory_of_another_owner_is_refused_untouched(whose, which):
    async def scenario(world, stage):
        await stage.write(3)
        owner, node = world.machine(2), world.machine(3 if whose == "another node's" else 1)
        names = [cluster_of(owner), "node 2", f"node {node.id}"]
        await stop(stage, owner)
        if whose == "another cluster's":
            for machine in world.others(node):
                machine.kill()
            node.wipe()
            node.start()
            await stage.wait_until(ready(node))
        names.append(cluster_of(node))
        await stop(stage, node)
        copy_files(contents(owner.disk, which), node.disk, which, "/theirs")
        before = contents(node.disk, "/theirs")
        node.settings = {"log.dirs": f"{FIRST_DIRECTORY},{SECOND_DIRECTORY},/theirs"}
        node.may_refuse = True

        node.start()

        await stage.wait_until(lambda: node.refusal)
        assert all(name in str(node.refusal) for name in names)
        assert contents(node.disk, "/theirs") == before

    play(scenario, TWO_DIRECTORIES, seeds=ONE_SEED)


def test_a_directory_that_names_no_owner_is_adopted_only_by_the_node_that_used_it():
    async def scenario(world, stage):
        values = await stage.write(3)
        owner, node = world.machine(2), world.machine(3)
        await stage.admin.move(stage.partition, owner, SECOND_DIRECTORY)
        await stage.wait_until(lambda: stage.log(owner).path.startswith(SECOND_DIRECTORY))
        await stop(stage, owner, node)
        owner.disk.remove(f"{SECOND_DIRECTORY}/owner")  # as an earlier release left it
        copy_files(contents(owner.disk, SECOND_DIRECTORY), node.disk, SECOND_DIRECTORY, "/theirs")
        before = contents(node.disk, "/theirs")
        node.settings = {"log.dirs": f"{FIRST_DIRECTORY},{SECOND_DIRECTORY},/theirs"}
        node.may_refuse = True

        node.start()
        owner.start()

        await stage.wait_until(lambda: node.refusal)
        assert "'/theirs' was last used beside other directories" in str(node.refusal)
        assert contents(node.disk, "/theirs") == before
        node.settings = {}
        node.start()
        await stage.wait_until(ready(owner, node))
        assert await stage.read() == values

    play(scenario, TWO_DIRECTORIES, seeds=ONE_SEED)


def test_a_node_that_lost_only_its_first_directory_is_known_by_its_second():
    async def scenario(world, stage):
        values = await stage.write(3)
        founder = world.machine(1)
        await stage.admin.move(stage.partition, founder, SECOND_DIRECTORY)
        await stage.wait_until(lambda: stage.log(founder).path.startswith(SECOND_DIRECTORY))
        await stop(stage, founder)
        founder.remove_folder(FIRST_DIRECTORY)

        founder.start()

        assert await stage.read() == values
        assert not [path for path in founder.disk.files() if "stray" in path]

    play(scenario, TWO_DIRECTORIES, seeds=ONE_SEED)


@pytest.mark.parametrize("snapshots", [False, True])
def test_a_log_is_deleted_with_its_topic_and_set_aside_if_the_metadata_never_knew_it(snapshots):
    async def scenario(world, stage):
        await stage.write(3)
        node = world.machine(2)
        await stop(stage, node)
        folder = f"{FIRST_DIRECTORY}/events-0"
        unknown = contents(node.disk, folder)
        unknown[f"{folder}/partition.metadata"] = b"version: 0\ntopic_id: " + b"A" * 21 + b"Q"
        copy_files(unknown, node.disk, folder, f"{FIRST_DIRECTORY}/unknown-0")
        request = DeleteTopicsRequest(topic_names=["events"], timeout_ms=5000)
        await stage.admin.call(world.controller, request, 5)
        for _ in range(40 * snapshots):
            await stage.admin.create_or_delete("scratch")

        node.start()

        await stage.wait_until(ready(node))
        names = node.disk.list_dir(FIRST_DIRECTORY)
        (stray,) = [name for name in names if name.startswith(("events-0", "unknown"))]
        assert stray.startswith("unknown-0.") and stray.endswith("-stray")
        segment = f"{0:020}.log"
        kept = node.disk.content(f"{FIRST_DIRECTORY}/{stray}/{segment}")
        assert kept == unknown[f"{folder}/{segment}"] != b""

    settings = {"metadata.log.max.record.bytes.between.snapshots": 2500} if snapshots else {}
    play(scenario, Plan().having(settings), seeds=ONE_SEED)


@pytest.mark.parametrize(
    ("end", "starts", "lost"),
    [
        ("stop", 2, "folder"),
        ("kill", 2, "folder"),
        ("kill", 1, "folder"),
        ("kill", 2, "segment"),
        ("kill", 1, "segment"),
    ],
)
def test_a_node_that_lost_a_log_is_not_trusted_however_often_it_starts(end, starts, lost):
    async def scenario(world, stage):
        first, second, third = world.machines
        await stop(stage, third)
        values = await stage.write(3)
        folder = stage.log(second).path
        first.kill()
        getattr(second, end)()
        await stage.wait_until(lambda: second.process is None)
        if lost == "folder":
            second.remove_folder(folder)
        else:
            second.disk.remove(f"{folder}/{0:020}.log")
        for _ in range(starts - 1):
            second.start()
            await world.clock.sleep(6000)  # past the next checkpoint
            second.kill()

        second.start()
        third.start()
        await stage.wait_until(ready(second, third))
        await world.clock.sleep(3000)
        assert stage.leader is None
        first.start()

        assert await stage.read() == values

    play(scenario, seeds=ONE_SEED)


@pytest.mark.parametrize("loss", ["lose_power", "wipe"])
def test_the_replica_that_stopped_cleanly_is_awaited_when_the_others_lost_their_records(loss):
    async def scenario(world, stage):
        voter = world.controller
        survivor, *others = replicas = world.others(voter)
        await stage.admin.reassign(stage.partition, replicas)
        await stage.wait_until(lambda: not stage.state.reassigning)
        values = await stage.write(10)
        await stop(stage, survivor)
        for machine in others:
            getattr(machine, loss)()
        for machine in others:
            machine.start()
        await stage.wait_until(ready(*others))
        await world.clock.sleep(3000)
        assert stage.leader is None

        survivor.start()

        assert await stage.read() == values

    play(scenario, Plan(nodes=4).having({"controller.quorum.target.voters": 1}), seeds=ONE_SEED)
