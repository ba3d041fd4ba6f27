"""An operator: brings a cluster up, reshapes it, and says whether it is healthy."""

from tests.simulation.client import OFFSETS, SCHEMAS, TRANSACTIONS, Client
from tests.simulation.schemas import Registrar
from tests.support import share
from tinybroker_protocol.messages import alter_partition_reassignments_request as reassignment
from tinybroker_protocol.messages import alter_replica_log_dirs_request as moving
from tinybroker_protocol.messages import create_partitions_request as growth
from tinybroker_protocol.messages import create_topics_request as creation
from tinybroker_protocol.messages import delete_records_request as deletion
from tinybroker_protocol.messages import elect_leaders_request as election
from tinybroker_protocol.messages import incremental_alter_configs_request as alteration
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.remove_node_request import RemoveNodeRequest

MIXED = ("events", 0)  # written with and without transactions
TRIMMED = ("events", 1)  # its start is deleted now and then
TABLE = ("table", 0)  # compacted
AGING = ("aging", 0)  # under retention
LOOSE = ("loose", 0)  # it has two replicas, and unclean elections
SHARE_GROUP = "sharers"  # it reads all of MIXED

_TOPIC_RESOURCE = 2
_UNCLEAN = 1
_PATIENCE_MS = 180_000


class Admin(Client):
    def __init__(self, world):
        super().__init__(world, "admin")
        self.timeout_ms = 10_000

    async def found_cluster(self):
        world = self.world
        for _ in range(world.plan.nodes):
            world.add_machine()
        for machine in world.machines:
            machine.founder |= world.plan.joining == "voters"
            machine.join = world.machines[:1] if world.plan.joining == "founder" else None
            machine.start()
        await self.await_health()
        request = creation.CreateTopicsRequest(topics=list(_topics(world)))
        for topic in (await self.call(self.any_node(), request)).topics:
            self.expect(topic.error_code)
        for key_type, partition in enumerate((OFFSETS, TRANSACTIONS)):
            if partition in partitions_of(world.plan):
                await self.insist(None, FindCoordinatorRequest(key="any", key_type=key_type), 3)
                assert len(world.image.topics[partition[0]].partitions) == 1
        if "share" in world.plan.workloads:
            request = share.settings_request(SHARE_GROUP, auto_offset_reset="earliest")
            self.expect((await self.call(self.any_node(), request)).responses[0].error_code)
        if SCHEMAS in partitions_of(world.plan):
            await Registrar(world).until_answered("PUT", "/config", {"compatibility": "FULL"})
            await self.configure(SCHEMAS[0], "internal.segment.bytes", world.plan.segment_bytes)
        if "throttles" in world.plan.workloads:
            for side in ("leader", "follower"):
                await self.configure(MIXED[0], f"{side}.replication.throttled.replicas", "*")
        await self.await_health()

    async def await_health(self, *, at_rest=True):
        world = self.world
        if not await world.until(lambda: not any(ailments(world, at_rest)), _PATIENCE_MS):
            world.fail("no convergence", "; ".join(ailments(world, at_rest)))

    async def reassign(self, partition, machines):
        self.world.note("reassign %s to %s", partition, machines)
        move = reassignment.ReassignablePartition(
            partition_index=partition[1], replicas=[machine.id for machine in machines]
        )
        topic = reassignment.ReassignableTopic(name=partition[0], partitions=[move])
        request = reassignment.AlterPartitionReassignmentsRequest(timeout_ms=5000, topics=[topic])
        return await self.call(self.any_node(), request)

    async def remove(self, machine):
        self.world.note("remove %s", machine)
        machine.removable = True
        return await self.call(self.any_node(), RemoveNodeRequest(node_id=machine.id))

    async def remove_for_good(self, machine):
        """Remove a machine that is gone for good, however many attempts that takes."""
        world = self.world
        while machine.id in world.image.brokers:
            await self.remove(machine)
            await world.clock.sleep(5000)
            # With a minimum ISR of one, the machine may be all that the partition waits for.
            state = world.state(LOOSE) if LOOSE in partitions_of(world.plan) else None
            if state and state.leader < 0 and machine.id in state.replicas:
                await self.elect_uncleanly(LOOSE)

    async def configure(self, topic, name, value):
        self.world.note("set %s of %s to %s", name, topic, value)
        setting = alteration.AlterableConfig(name=name, value=str(value))
        resource = alteration.AlterConfigsResource(
            resource_type=_TOPIC_RESOURCE, resource_name=topic, configs=[setting]
        )
        request = alteration.IncrementalAlterConfigsRequest(resources=[resource])
        await self.call(self.any_node(), request)

    async def move(self, partition, machine, directory):
        self.world.note("move %s on %s to %s", partition, machine, directory)
        topic = moving.AlterReplicaLogDirTopic(name=partition[0], partitions=[partition[1]])
        target = moving.AlterReplicaLogDir(path=directory, topics=[topic])
        await self.call(machine, moving.AlterReplicaLogDirsRequest(dirs=[target]))

    async def add_partition(self, topic):
        self.world.note("give %s a second partition", topic)
        wanted = growth.CreatePartitionsTopic(name=topic, count=2, assignments=None)
        request = growth.CreatePartitionsRequest(topics=[wanted], timeout_ms=5000)
        await self.call(self.any_node(), request)

    async def create_or_delete(self, topic, node=None):
        self.world.note("create or delete %s", topic)
        if topic in self.world.image.topics:
            request = DeleteTopicsRequest(topic_names=[topic], timeout_ms=5000)
        else:
            request = creation.CreateTopicsRequest(topics=[_topic(topic, 1, {})], timeout_ms=5000)
        await self.call(node or self.world.controller, request, 5)

    async def delete_before(self, partition, offset):
        self.world.note("delete %s before %d", partition, offset)
        cut = deletion.DeleteRecordsPartition(partition_index=partition[1], offset=offset)
        topic = deletion.DeleteRecordsTopic(name=partition[0], partitions=[cut])
        request = deletion.DeleteRecordsRequest(timeout_ms=1000, topics=[topic])
        response = await self.call(self.world.leader(partition), request)
        if response is not None and not response.topics[0].partitions[0].error_code:
            self.world.note("%s starts at %d", partition, offset)
            monitor = self.world.replicas
            monitor.ledger(partition).note_start(offset, monitor.latest_epochs[partition])
            return True
        return False

    async def elect_uncleanly(self, partition):
        self.world.note("ask for an unclean election in %s", partition)
        asked = election.TopicPartitions(topic=partition[0], partitions=[partition[1]])
        request = election.ElectLeadersRequest(
            election_type=_UNCLEAN, topic_partitions=[asked], timeout_ms=5000
        )
        await self.call(self.world.controller, request)


def partitions_of(plan):
    """Those that its workloads use."""
    workloads = plan.workloads
    optional = {
        TABLE: "table" in workloads,
        AGING: "retention" in workloads,
        LOOSE: "unclean" in workloads,
        OFFSETS: not {"offsets", "groups", "share"}.isdisjoint(workloads),
        TRANSACTIONS: "transactions" in workloads,
        SCHEMAS: "schemas" in workloads,
    }
    return (MIXED, TRIMMED, *(partition for partition, used in optional.items() if used))


def _topics(world):
    plan, random, partitions = world.plan, world.random, partitions_of(world.plan)
    small = {"internal.segment.bytes": plan.segment_bytes}
    yield _topic(MIXED[0], 2, small)
    if TABLE in partitions:
        compacted = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.1}
        rolling = {"segment.ms": 2000} if plan.expires_tombstones else {}
        yield _topic(TABLE[0], 1, small | compacted | rolling)
    if AGING in partitions:
        limit = random.choice(({"retention.ms": 6000}, {"retention.bytes": 400}))
        yield _topic(AGING[0], 1, limit | {"internal.segment.bytes": 300})
    if LOOSE in partitions:
        unclean = {"unclean.leader.election.enable": random.choice(("true", "true", "false"))}
        settings = small | unclean | {"min.insync.replicas": 1}
        yield _topic(LOOSE[0], 1, settings, replicas=min(2, plan.nodes))


def _topic(name, partitions, settings, replicas=-1):
    return creation.CreatableTopic(
        name=name,
        num_partitions=partitions,
        replication_factor=replicas,
        configs=[creation.CreatableTopicConfig(name=k, value=str(v)) for k, v in settings.items()],
    )


def ailments(world, at_rest):
    """Each way in which the cluster is not whole. `at_rest`: nobody writes, so copies are equal."""
    image, members = world.image, world.members
    if absent := [m for m in members if not (m.process and m.process.ready and m.components)]:
        yield f"{absent} are not ready"
        return
    if stopping := [machine for machine in members if machine.process.stopping]:
        yield f"{stopping} are stopping"
    live = [broker.id for broker in image.live_brokers()]
    if live != [machine.id for machine in members] or len(image.brokers) > len(live):
        yield f"the live brokers are {live} of {list(image.brokers)}, on {members}"
    if image.leaving:
        yield f"{list(image.leaving)} are still leaving"
    for machine in members:
        yield from _node_ailments(world, machine)
    for topic, index, state in image.partitions():
        partition = (topic.name, index)
        if set(state.isr) != set(state.replicas) or state.reassigning or state.leader < 0:
            yield f"{partition} is {state}"
            continue
        end_offset = world.replicas.ledger(partition).end_offset
        for node_id in state.replicas if at_rest else ():
            log = world.log(world.machine(node_id), partition)
            ends = log and (log.last_stable_offset, log.high_watermark, log.log_end_offset)
            if ends != (end_offset,) * 3:
                yield f"{partition} ends at {end_offset}; node {node_id} has LSO, HW, end {ends}"


def _node_ailments(world, machine):
    components = machine.components
    quorum, broker = components.quorum, world.image.brokers.get(machine.id)
    if broker is None or broker.epoch != components.replicas.broker_epoch:
        yield f"{machine} is not registered"
    if quorum.leader is None or quorum.applied_offset != world.image.offset:
        yield f"{machine} follows {quorum.leader} at {quorum.applied_offset}"
    count = len(world.members)
    target = world.plan.settings.get("controller.quorum.target.voters", 3)
    keys = [each.components.quorum.me.key for each in world.members]
    voters = [voter for voter in quorum.member_set.voters if voter.key in keys]
    if not len(quorum.member_set.voters) == len(voters) == min(target, count - 1 + count % 2):
        yield f"{machine} has the voters {[voter.node_id for voter in quorum.member_set.voters]}"
