"""What all simulated clients share: connections, cached metadata and retries."""

from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.schemas.coordinator import SchemaCoordinator
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic

# One partition each, so the coordinator of every group, or every transaction, is its leader.
OFFSETS = (GroupCoordinator.TOPIC.name, 0)
TRANSACTIONS = (TransactionCoordinator.TOPIC.name, 0)
SCHEMAS = (SchemaCoordinator.TOPIC.name, 0)

NO_ANSWER = ErrorCode.NETWORK_EXCEPTION
RETRIABLE = (
    NO_ANSWER,
    ErrorCode.CONCURRENT_TRANSACTIONS,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.LEADER_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.OFFSET_NOT_AVAILABLE,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNSTABLE_OFFSET_COMMIT,
)
_FIRST_BACKOFF_MS = 30
_LONGEST_BACKOFF_MS = 2500


class Client:
    """Like Java's, it never goes back to a leader of an older epoch than one it has heard of."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.random = world.random
        self.timeout_ms = world.random.choice((1500, 4000, 10_000))
        self.unanswered = 0
        self._dialer = Dialer(world.outside.ports, world.tasks, name)
        self._channels = {}
        self._leaders = {}
        self._backoff_ms = _FIRST_BACKOFF_MS

    async def call(self, machine, request, version=None):
        """The response, or None if there was none in time."""
        if machine is None:
            return None
        if machine not in self._channels:
            self._channels[machine] = self._dialer.channel(machine.address)
        try:
            return await self._channels[machine].call(request, self.timeout_ms, version)
        except Unreachable:
            self.unanswered += 1
            return None

    def any_node(self):
        return self.random.choice(self.world.members)

    async def leader(self, partition):
        """The leader that this client knows of, or None."""
        if self._leaders.get(partition, (-1, None))[1] is None:
            await self._look_up(partition)
        return self._leaders.get(partition, (-1, None))[1]

    def leader_epoch(self, partition):
        return self._leaders.get(partition, (-1, None))[0]

    def learn(self, partition, epoch, leader_id):
        if epoch >= self.leader_epoch(partition):
            leader = self.world.machine(leader_id) if leader_id >= 0 else None
            self._leaders[partition] = epoch, leader

    def forget(self, partition):
        self._leaders[partition] = self.leader_epoch(partition), None

    async def back_off(self, partition):
        self.forget(partition)
        await self.world.clock.sleep(self._backoff_ms)
        self._backoff_ms = min(3 * self._backoff_ms, _LONGEST_BACKOFF_MS)

    def succeeded(self):
        self._backoff_ms = _FIRST_BACKOFF_MS

    async def insist(self, partition, request, version=None, *, code_of=None, attempts=10**9):
        """Ask a partition's leader, retrying. Return the last error code and the last response.

        With `partition` None, any node will do.
        """
        for _ in range(attempts):
            node = self.any_node() if partition is None else await self.leader(partition)
            response = await self.call(node, request, version)
            if response is None:
                code = NO_ANSWER
            else:
                code = ErrorCode(response.error_code if code_of is None else code_of(response))
            if code not in RETRIABLE:
                self.succeeded()
                break
            await self.back_off(partition)
        return code, response

    def expect(self, code, *allowed):
        if code and code not in allowed:
            self.world.fail("unexpected error", f"{self.name} got {ErrorCode(code).name}")

    async def _look_up(self, partition):
        topic, index = partition
        request = MetadataRequest(
            topics=[MetadataRequestTopic(name=topic)], allow_auto_topic_creation=False
        )
        response = await self.call(self.any_node(), request)
        for found in response.topics[0].partitions if response else ():
            if found.partition_index == index:
                self.learn(partition, found.leader_epoch, found.leader_id)
