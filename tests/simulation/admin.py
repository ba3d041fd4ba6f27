"""An operator: brings a cluster up, reshapes it, and says whether it is healthy."""

from tests.simulation.client import OFFSETS, TRANSACTIONS, Client
from tinybroker_protocol.messages import alter_partition_reassignments_request as reassignment
from tinybroker_protocol.messages import alter_replica_log_dirs_request as moving
from tinybroker_protocol.messages import create_topics_request as creation
from tinybroker_protocol.messages import delete_records_request as deletion
from tinybroker_protocol.messages import incremental_alter_configs_request as alteration
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.remove_node_request import RemoveNodeRequest

MIXED = ("events", 0)  # written with and without transactions
TRIMMED = ("events", 1)  # its start is deleted now and then
TABLE = ("table", 0)  # compacted
PARTITIONS = (MIXED, TRIMMED, TABLE)

_TOPIC_RESOURCE = 2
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
            machine.start()
        await self.await_health()
        small = {"internal.segment.bytes": world.plan.segment_bytes}
        compacted = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.1}
        topics = [_topic("events", 2, small), _topic("table", 1, small | compacted)]
        response = await self.call(self.any_node(), creation.CreateTopicsRequest(topics=topics))
        for topic in response.topics:
            self.expect(topic.error_code)
        for key_type, partition in enumerate((OFFSETS, TRANSACTIONS)):
            await self.insist(None, FindCoordinatorRequest(key="any", key_type=key_type), 3)
            assert len(world.image.topics[partition[0]].partitions) == 1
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

    async def forget(self, machine):
        """Remove a machine that is gone for good, however many attempts that takes."""
        while machine.id in self.world.image.brokers:
            await self.remove(machine)
            await self.world.clock.sleep(5000)

    async def set_min_isr(self, topic, count):
        self.world.note("set min.insync.replicas of %s to %d", topic, count)
        setting = alteration.AlterableConfig(name="min.insync.replicas", value=str(count))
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

    async def create_or_delete(self, topic):
        self.world.note("create or delete %s", topic)
        if topic in self.world.image.topics:
            request = DeleteTopicsRequest(topic_names=[topic], timeout_ms=5000)
        else:
            request = creation.CreateTopicsRequest(topics=[_topic(topic, 1, {})], timeout_ms=5000)
        await self.call(self.world.controller, request, 5)

    async def delete_before(self, partition, offset):
        self.world.note("delete %s before %d", partition, offset)
        cut = deletion.DeleteRecordsPartition(partition_index=partition[1], offset=offset)
        topic = deletion.DeleteRecordsTopic(name=partition[0], partitions=[cut])
        request = deletion.DeleteRecordsRequest(timeout_ms=1000, topics=[topic])
        await self.call(self.world.leader(partition), request)


def _topic(name, partitions, settings):
    return creation.CreatableTopic(
        name=name,
        num_partitions=partitions,
        replication_factor=-1,
        configs=[creation.CreatableTopicConfig(name=k, value=str(v)) for k, v in settings.items()],
    )


def ailments(world, at_rest):
    """Each way in which the cluster is not whole. `at_rest`: nobody writes, so copies are equal."""
    image, members = world.image, world.members
    if absent := [m for m in members if not (m.process and m.process.ready and m.services)]:
        yield f"{absent} are not ready"
        return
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
    services = machine.services
    quorum, broker = services.quorum, world.image.brokers.get(machine.id)
    if broker is None or broker.epoch != services.replicas.broker_epoch:
        yield f"{machine} is not registered"
    if quorum.leader is None or quorum.applied_offset != world.image.offset:
        yield f"{machine} follows {quorum.leader} at {quorum.applied_offset}"
    count = len(world.members)
    target = world.plan.settings.get("controller.quorum.target.voters", 3)
    keys = [each.services.quorum.me.key for each in world.members]
    voters = [voter for voter in quorum.roster.voters if voter.key in keys]
    if not len(quorum.roster.voters) == len(voters) == min(target, count - 1 + count % 2):
        yield f"{machine} has the voters {[voter.node_id for voter in quorum.roster.voters]}"
