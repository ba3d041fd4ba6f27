"""The replicas on one node: each leads or follows, as the metadata says."""

import logging
from collections import deque
from collections.abc import Iterable
from itertools import islice

from tinybroker.client.channel import Dialer
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import NO_LEADER, PartitionKey, PartitionState, Topic
from tinybroker.metadata.view import MetadataView
from tinybroker.ports import Ports
from tinybroker.ports.log import LeadershipListener
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker.replication.context import Context
from tinybroker.replication.following import Following
from tinybroker.replication.leader import Leader
from tinybroker.replication.proposals import AskController, Proposals
from tinybroker.replication.sessions import Sessions
from tinybroker.storage.log import Log
from tinybroker.storage.store import LogStore
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_LAG_CHECKS_PER_LIMIT = 4
_OPENED_PER_TURN = 1000
_DELETED_PER_TURN = 200


class Replicas:
    def __init__(
        self,
        node_id: int,
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        store: LogStore,
        metadata: MetadataView,
        ask_controller: AskController,
    ) -> None:
        self.broker_epoch = -1
        self.leaders: dict[PartitionKey, Leader] = {}
        self.offline_changed = Signal(ports.clock)
        self.sessions = Sessions(
            ports, metadata.broker_config, self.leader, lambda node: node in metadata.image.brokers
        )
        self._node_id = node_id
        self._clock = ports.clock
        self._tasks = tasks
        self._store = store
        self._metadata = metadata
        self._ask_controller = ask_controller
        self._following = Following(dialer, metadata)
        self._offline: dict[PartitionKey, None] = {}
        self._unopened: dict[PartitionKey, None] = {}
        self._undeleted: deque[PartitionKey] = deque()
        self._listeners: dict[str, LeadershipListener] = {}
        self._context: Context | None = None
        metadata.subscribe(self._apply)
        store.on_offline = self._went_offline

    def watch(self, topic: str, listener: LeadershipListener) -> None:
        self._listeners[topic] = listener

    def start(self, broker_epoch: int) -> None:
        """Take up every role anew. The image must already hold the registration with this epoch."""
        if self._context is None:
            self._tasks.spawn(self._evict_laggards())
        self.stop()
        self.broker_epoch = broker_epoch
        proposals = Proposals(
            self._node_id, broker_epoch, self._clock, self._tasks, self._ask_controller
        )
        self._context = Context(
            self._node_id,
            broker_epoch,
            self._clock,
            self._tasks,
            self._metadata.broker_config,
            self._live_epoch,
            proposals.submit,
        )
        image = self._metadata.image
        for log in self._store.logs():
            if image.partition(log.topic_id, log.index) is None:
                self._remove((log.topic_id, log.index))
        for topic, index, state in image.partitions():
            self._take_role(topic, index, state, new=False)
        self.sessions.metadata_changed()

    def stop(self) -> None:
        """Give up every role, so that the logs stand still."""
        self.broker_epoch = -1
        self._unopened.clear()
        self._undeleted.clear()  # the next start deletes them
        for key in list(self.leaders):
            self._resign(key)
        self._following.close()

    def leader(self, topic: str | bytes, index: int, leader_epoch: int = -1) -> Leader:
        """By a topic's name or id. A `leader_epoch` other than -1 must be the current one."""
        image = self._metadata.image
        if isinstance(topic, str):
            found = image.topics.get(topic)
        elif (found := image.topics_by_id.get(topic)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        if found is None or not 0 <= index < len(found.partitions):
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        if leader_epoch >= 0:
            current = found.partitions[index].leader_epoch
            if leader_epoch < current:
                raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH)
            if leader_epoch > current:
                raise KafkaError(ErrorCode.UNKNOWN_LEADER_EPOCH)
        key = (found.id, index)
        if key in self._unopened:
            self._catch_up_with(key)
        leader = self.leaders.get(key)
        if leader is not None:
            return leader
        if key in self._offline:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR)
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def log_position(self, topic_id: bytes, index: int) -> tuple[int, int] | None:
        """The last record's leader epoch and the log end offset; None if the replica is offline."""
        log = self._store.get(topic_id, index)
        if (topic_id, index) in self._offline or (log is not None and log.error is not None):
            return None
        return (-1, 0) if log is None else (log.last_batch_epoch, log.log_end_offset)

    def offline(self) -> list[PartitionKey]:
        return list(self._offline)

    def _apply(self, delta: Delta) -> None:
        if self.broker_epoch < 0:
            return
        image = self._metadata.image
        if delta.removed_topics:
            self._remove_topics(delta.removed_topics)
        for topic_id in image.topics_by_id if delta.broker_configs else delta.topic_configs:
            if topic_id in image.topics_by_id:
                self._configure(image.topics_by_id[topic_id])
        if delta.brokers:
            self._following.brokers_changed()
        draining = bool(self._unopened)
        for key in delta.partitions:
            if self._store.get(*key) is None:
                self._unopened[key] = None
            else:
                self._catch_up_with(key)
        if self._unopened and not draining:
            self._open_some()
        if delta.brokers:
            for leader in self.leaders.values():
                leader.brokers_changed()
        self.sessions.metadata_changed()

    def _remove_topics(self, topics: list[Topic]) -> None:
        draining = bool(self._undeleted)
        for topic in topics:
            for index in range(len(topic.partitions)):
                self._give_up((topic.id, index))
                self._undeleted.append((topic.id, index))
        if not draining:
            self._delete_some()

    def _delete_some(self) -> None:
        """The files go in slices. A topic's id never comes back, so nothing else wants them."""
        for _ in range(min(len(self._undeleted), _DELETED_PER_TURN)):
            self._remove(self._undeleted.popleft())
        if self._undeleted:
            self._tasks.later(1, self._delete_some)

    def _open_some(self) -> None:
        """New replicas are opened in slices, so that a huge topic does not stop the heartbeats."""
        for key in list(islice(self._unopened, _OPENED_PER_TURN)):
            self._catch_up_with(key)
        if self._unopened:
            self._tasks.later(1, self._open_some)

    def _catch_up_with(self, key: PartitionKey) -> None:
        self._unopened.pop(key, None)
        topic_id, index = key
        if (topic := self._metadata.image.topics_by_id.get(topic_id)) is not None:
            self._take_role(topic, index, topic.partitions[index], new=True)

    def _take_role(self, topic: Topic, index: int, state: PartitionState, *, new: bool) -> None:
        key = (topic.id, index)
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
            log = self._store.get_or_create(topic.name, topic.id, index, config, new=new)
            if state.leader in (self._node_id, NO_LEADER):
                self._following.stop(key)
            else:
                self._following.follow(self._context, log, state.leader, state.leader_epoch)
            if state.leader != self._node_id:
                return
            leader = self.leaders[key] = Leader(self._context, log, state)
        except KafkaError as error:
            logger.error("The replica of %s-%d is offline: %s", topic.name, index, error)
            self._set_offline(key)
            return
        if (listener := self._listeners.get(topic.name)) is not None:
            listener.elected(leader)

    def _resign(self, key: PartitionKey) -> None:
        leader = self.leaders.pop(key, None)
        if leader is not None:
            leader.resign()
            if (listener := self._listeners.get(leader.log.topic)) is not None:
                listener.resigned(leader.index)

    def _give_up(self, key: PartitionKey) -> None:
        self._resign(key)
        self._following.stop(key)

    def _remove(self, key: PartitionKey) -> None:
        self._give_up(key)
        self._offline.pop(key, None)
        self._store.delete(*key)

    def _configure(self, topic: Topic) -> None:
        config = self._metadata.topic_config(topic)
        for index in range(len(topic.partitions)):
            if (log := self._store.get(topic.id, index)) is not None:
                log.config = config
            if (leader := self.leaders.get((topic.id, index))) is not None:
                leader.configure(config)

    def _went_offline(self, logs: Iterable[Log]) -> None:
        for log in logs:
            if self._store.get(log.topic_id, log.index) is log:
                self._set_offline((log.topic_id, log.index))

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
