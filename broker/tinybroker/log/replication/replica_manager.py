"""The replicas on one node: each leads or follows, as the metadata says."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from tinybroker.log.replication.alter_partition_manager import AlterPartitionManager, AskController
from tinybroker.log.replication.context import ReplicaContext
from tinybroker.log.replication.follower_partition import FollowerPartition
from tinybroker.log.replication.leader_log import LeadershipListener
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.log.replication.replica_fetcher import ReplicaFetcherManager
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import NO_LEADER, PartitionKey, PartitionState, TopicImage
from tinybroker.ports import Ports
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import Paced, pause
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_LAG_CHECKS_PER_LIMIT = 4
_PREPARE_RETRY_MS = 1000
ROLES_AT_ONCE = 100
_DELETED_AT_ONCE = 10
_CATCH_UP_MS = 5000


class ReplicaManager:
    """Makes each replica here a leader or a follower, and ends the role with its leader epoch."""

    def __init__(
        self,
        node_id: int,
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        logs: LogManager,
        metadata: MetadataCache,
        ask_controller: AskController,
    ) -> None:
        self.broker_epoch = -1
        self.leaders: dict[PartitionKey, LeaderPartition] = {}
        self.offline_changed = Signal(ports.clock)
        self.on_metadata_applied: Callable[[], object] = lambda: None
        """Called once the roles are those of the latest metadata."""
        self.known_topics: set[bytes] = set()
        """Topics with logs here that the metadata has named. One that it lacks later is deleted."""
        self._node_id = node_id
        self._clock = ports.clock
        self._tasks = tasks
        self._logs = logs
        self._metadata = metadata
        self._ask_controller = ask_controller
        self._fetchers = ReplicaFetcherManager(dialer, metadata)
        self._offline: dict[PartitionKey, None] = {}
        self._without_role: dict[PartitionKey, None] = {}
        self._preparing: dict[UnifiedLog, None] = {}
        self._undeleted: deque[PartitionKey] = deque()
        self._deleted_names: set[str] = set()  # of the topics that went before the roles began
        self._listeners: dict[str, LeadershipListener] = {}
        self._context: ReplicaContext | None = None
        metadata.subscribe(self._apply)
        logs.on_offline = self._went_offline

    def watch(self, topic: str, listener: LeadershipListener) -> None:
        self._listeners[topic] = listener

    def start(self, broker_epoch: int) -> None:
        """Take up every role anew. The image must already hold the registration with this epoch."""
        if self._context is None:
            self._tasks.spawn(self._evict_laggards())
        self.stop()
        self.broker_epoch = broker_epoch
        self._context = ReplicaContext(
            self._node_id,
            broker_epoch,
            self._clock,
            self._tasks,
            self._metadata.broker_config,
            self._live_epoch,
        )
        self._alter_partition = AlterPartitionManager(self._context, self._ask_controller)
        image = self._metadata.image
        topic_ids = {name: topic.id for name, topic in image.topics.items()}
        self._logs.identify(topic_ids, self._deleted_names)
        self._deleted_names.clear()
        for log in self._logs.logs():
            if image.partition(log.topic_id, log.partition) is not None:
                continue
            if log.topic_id in self.known_topics and log.topic_id not in image.topics_by_id:
                self._remove((log.topic_id, log.partition))
            else:
                self._logs.set_aside(log, "the cluster's metadata has never known the partition")
        self.known_topics.clear()
        for topic, partition, state in image.partitions():
            self._take_role(topic, partition, state, new=False)
        self.on_metadata_applied()

    def stop(self) -> None:
        """Give up every role, so that the logs stand still."""
        self.broker_epoch = -1
        self._without_role.clear()
        self.known_topics.update(topic_id for topic_id, _ in self._undeleted)
        self._undeleted.clear()  # the next start deletes them
        for key in list(self.leaders):
            self._resign(key)
        self._fetchers.close()

    def leader(self, topic: str | bytes, partition: int, leader_epoch: int = -1) -> LeaderPartition:
        """By a topic's name or id. A `leader_epoch` other than -1 must be the current one."""
        image = self._metadata.image
        if isinstance(topic, str):
            found = image.topics.get(topic)
        elif (found := image.topics_by_id.get(topic)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        if found is None or not 0 <= partition < len(found.partitions):
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        if leader_epoch >= 0:
            current = found.partitions[partition].leader_epoch
            if leader_epoch < current:
                raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH)
            if leader_epoch > current:
                raise KafkaError(ErrorCode.UNKNOWN_LEADER_EPOCH)
        key = (found.id, partition)
        if key in self._without_role:
            self._catch_up_with(key)
        leader = self.leaders.get(key)
        if leader is not None:
            return leader
        if key in self._offline:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR)
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def replica(
        self, topic: str | bytes, partition: int, leader_epoch: int = -1
    ) -> LeaderPartition | FollowerPartition:
        """As `leader`, for a consumer that may also read from a follower."""
        try:
            return self.leader(topic, partition, leader_epoch)
        except KafkaError as error:
            if error.code != ErrorCode.NOT_LEADER_OR_FOLLOWER:
                raise
            topic_id = self._metadata.image.topics[topic].id if isinstance(topic, str) else topic
            if (follower := self._fetchers.follower((topic_id, partition))) is None:
                raise
            return follower

    def log_position(self, topic_id: bytes, partition: int) -> tuple[int, int] | None:
        """The last record's leader epoch and the log end offset; None if the replica is offline."""
        log = self._logs.get(topic_id, partition)
        if (topic_id, partition) in self._offline or (log is not None and log.error is not None):
            return None
        return (-1, 0) if log is None else (log.last_batch_epoch, log.log_end_offset)

    def offline(self) -> list[PartitionKey]:
        return list(self._offline)

    async def catch_up(self) -> None:
        """Wait a bounded time for followers to take the starts that retention has asked for."""
        deadline_ms = self._clock.monotonic_ms() + _CATCH_UP_MS
        for leader in list(self.leaders.values()):
            if leader.wanted_start_offset > leader.log_start_offset and not (
                await leader.start_agreed(deadline_ms - self._clock.monotonic_ms())
            ):
                logger.warning(
                    "The expired records of %s-%d stay until every electable replica answers",
                    leader.log.topic,
                    leader.partition,
                )
            await leader.log.changes.passed()

    def _apply(self, delta: MetadataDelta) -> None:
        if self.broker_epoch < 0:
            self.known_topics.update(topic.id for topic in delta.removed_topics)
            self._deleted_names.update(topic.name for topic in delta.removed_topics)
            return
        image = self._metadata.image
        if delta.removed_topics:
            self._remove_topics(delta.removed_topics)
        for topic_id in image.topics_by_id if delta.broker_configs else delta.topic_configs:
            if topic_id in image.topics_by_id:
                self._configure(image.topics_by_id[topic_id])
        if delta.brokers:
            self._fetchers.brokers_changed()
        draining = bool(self._without_role)
        are_many = len(delta.partitions) > ROLES_AT_ONCE
        for key in delta.partitions:
            if self._logs.get(*key) is None:
                self._without_role[key] = None
            elif are_many and self._role_can_wait(key):
                self._give_up(key)  # the old one never waits
                self._without_role[key] = None
            else:
                self._catch_up_with(key)
        if self._without_role and not draining:
            self._take_some_roles()
        if delta.brokers:
            for leader in self.leaders.values():
                leader.brokers_changed()
        self.on_metadata_applied()

    def _role_can_wait(self, key: PartitionKey) -> bool:
        """Whether the partition has a new leader epoch, and no coordinator that waits for it."""
        topic = self._metadata.image.topics_by_id.get(key[0])
        if topic is None or topic.name in self._listeners:
            return False
        epoch, leader = topic.partitions[key[1]].leader_epoch, self.leaders.get(key)
        if leader is not None:
            return leader.leader_epoch != epoch
        return not self._fetchers.follows(key, epoch)

    def _remove_topics(self, topics: list[TopicImage]) -> None:
        draining = bool(self._undeleted)
        for topic in topics:
            for partition in range(len(topic.partitions)):
                self._give_up((topic.id, partition))
                self._undeleted.append((topic.id, partition))
        if not draining:
            self._delete_some()

    def _delete_some(self) -> None:
        """The files go in slices. A topic's id never comes back, so nothing else wants them."""
        for _ in range(min(len(self._undeleted), _DELETED_AT_ONCE)):
            self._remove(self._undeleted.popleft())
        if self._undeleted:
            self._tasks.spawn_sliced(self._delete_the_rest())

    async def _delete_the_rest(self) -> None:
        while self._undeleted:
            self._remove(self._undeleted.popleft())
            await pause()

    def _take_some_roles(self) -> None:
        """Many replicas take their roles in slices. One that is asked for does so at once."""
        for key in list(islice(self._without_role, ROLES_AT_ONCE)):
            self._catch_up_with(key)
        if self._without_role:
            self._tasks.spawn_sliced(self._take_other_roles())

    async def _take_other_roles(self) -> None:
        while self._without_role:
            async for key in Paced(self._without_role):
                if key in self._without_role:
                    self._catch_up_with(key)

    def _catch_up_with(self, key: PartitionKey) -> None:
        self._without_role.pop(key, None)
        topic_id, partition = key
        if (topic := self._metadata.image.topics_by_id.get(topic_id)) is not None:
            self._take_role(topic, partition, topic.partitions[partition], new=True)

    def _take_role(
        self, topic: TopicImage, partition: int, state: PartitionState, *, new: bool
    ) -> None:
        key = (topic.id, partition)
        if self._node_id not in state.replicas:
            self._remove(key)
            return
        leader = self.leaders.get(key)
        if leader is not None and leader.leader_epoch == state.leader_epoch:
            leader.update(state)
            return
        self._resign(key)
        if key in self._offline:
            return
        assert self._context is not None
        try:
            config = self._metadata.topic_config(topic)
            log = self._logs.get_or_create(topic.name, topic.id, partition, config, new=new)
            log.is_replicated = len(state.replicas) > 1
            if not log.is_ready(to_lead=state.leader == self._node_id):
                self._fetchers.stop(key)
                if log not in self._preparing:
                    self._preparing[log] = None
                    self._tasks.spawn_sliced(self._take_role_when_ready(log))
                return
            if state.leader in (self._node_id, NO_LEADER):
                self._fetchers.stop(key)
            else:
                self._fetchers.follow(self._context, log, state)
            if state.leader != self._node_id:
                return
            leader = self.leaders[key] = LeaderPartition(
                self._context, log, state, self._alter_partition.submit
            )
        except KafkaError as error:
            logger.error("The replica of %s-%d is offline: %s", topic.name, partition, error)
            self._set_offline(key)
            return
        if (listener := self._listeners.get(topic.name)) is not None:
            listener.elected(leader)

    async def _take_role_when_ready(self, log: UnifiedLog) -> None:
        """It is the role that the replica has by then."""
        try:
            await log.prepare()
        except KafkaError:
            await self._clock.sleep(_PREPARE_RETRY_MS)
        await pause()
        del self._preparing[log]
        if self.broker_epoch >= 0 and self._logs.get(log.topic_id, log.partition) is log:
            self._catch_up_with((log.topic_id, log.partition))
            self.on_metadata_applied()

    def _resign(self, key: PartitionKey) -> None:
        leader = self.leaders.pop(key, None)
        if leader is not None:
            leader.resign()
            if (listener := self._listeners.get(leader.log.topic)) is not None:
                listener.resigned(leader.partition)

    def _give_up(self, key: PartitionKey) -> None:
        self._resign(key)
        self._fetchers.stop(key)

    def _remove(self, key: PartitionKey) -> None:
        self._give_up(key)
        self._offline.pop(key, None)
        self._logs.delete(*key)

    def _configure(self, topic: TopicImage) -> None:
        config = self._metadata.topic_config(topic)
        for partition in range(len(topic.partitions)):
            if (log := self._logs.get(topic.id, partition)) is not None:
                log.config = config
            if (leader := self.leaders.get((topic.id, partition))) is not None:
                leader.configure(config)

    def _went_offline(self, logs: Iterable[UnifiedLog]) -> None:
        for log in logs:
            if self._logs.get(log.topic_id, log.partition) is log:
                self._set_offline((log.topic_id, log.partition))

    def _set_offline(self, key: PartitionKey) -> None:
        self._offline[key] = None
        self._give_up(key)
        self.offline_changed.notify()

    def _live_epoch(self, node_id: int) -> int | None:
        broker = self._metadata.image.brokers.get(node_id)
        return broker.epoch if broker is not None and broker.live else None

    async def _evict_laggards(self) -> None:
        while True:
            limit_ms = self._metadata.broker_config().replica_lag_time_max_ms
            interval_ms = max(1, limit_ms // _LAG_CHECKS_PER_LIMIT)
            due_ms = self._clock.monotonic_ms() + interval_ms
            await self._clock.sleep(interval_ms)
            if self._clock.monotonic_ms() - due_ms > interval_ms:
                continue  # it was this node that stalled, so the followers get time to show it
            for leader in self.leaders.values():
                if leader.isr.followers:
                    leader.review_isr(may_shrink=True)
