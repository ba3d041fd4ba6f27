"""A broker's dealings with the controller: registration, heartbeats and controlled shutdown."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from tinybroker.config.address import Address
from tinybroker.controller.link import ControllerLink
from tinybroker.controller.partitions.minimum import MIN_ISR
from tinybroker.controller.raft.driver import Quorum
from tinybroker.errors import StartupError
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.image import FORMAT_LEVEL
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ShutDownNodeRequest
from tinybroker_protocol.messages.register_node_request import (
    RegisteredEndpoint,
    RegisterNodeRequest,
)

logger = logging.getLogger(__name__)

_REQUEST_TIMEOUT_MS = 10_000
_RETRY_MS = 20
# The session of this node's last process ends within one time-out, or two across a fail-over.
_SESSIONS_BEFORE_DUPLICATE = 3


class BrokerLifecycleManager:
    """Keeps this broker registered. Replicas run only under an epoch that the image shows."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        metadata: MetadataCache,
        quorum: Quorum,
        controller: ControllerLink,
        store: LogManager,
        replicas: ReplicaManager,
    ) -> None:
        self._ports = ports
        self._tasks = tasks
        self._metadata = metadata
        self._quorum = quorum
        self._controller = controller
        self._store = store
        self._replicas = replicas
        self._node_id = metadata.node_id
        self._epoch = -1

    @property
    def clean_epoch(self) -> int:
        """The epoch for a clean-shutdown marker; -1 before the node has registered."""
        return self._epoch

    async def start(self, address: Address, endpoints: Mapping[str, Address]) -> None:
        """Return once the replicas run, however long the quorum takes to come up."""
        registration = partial(self._registration, address, endpoints)
        self._epoch = await self._register(registration(self._store.previous_broker_epoch))
        self._tasks.spawn(self._send_heartbeats())
        await self._start_replicas()
        self._tasks.spawn(self._stay_registered(registration))
        self._tasks.spawn(self._report_offline_replicas())

    async def hand_over(self) -> None:
        """Move this node's leaderships to others. Without a controller, give up soon."""
        config = self._metadata.broker_config()
        others = [b for b in self._metadata.image.live_brokers() if b.id != self._node_id]
        if not others:
            return
        request = ShutDownNodeRequest(broker_id=self._node_id, broker_epoch=self._epoch)
        try:
            await self._controller.publish(request, config.broker_session_timeout_ms)
        except KafkaError as error:
            logger.info("Stopping without a hand-over: %s", error.message)

    async def _start_replicas(self) -> None:
        """The image must show what the registration changed before anything leads or fetches."""
        await self._metadata.changed.until(lambda: self._epoch_in_image() >= self._epoch)
        self._replicas.start(self._epoch)

    def _epoch_in_image(self) -> int:
        broker = self._metadata.image.brokers.get(self._node_id)
        return -1 if broker is None else broker.epoch

    async def _stay_registered(self, registration: Callable[[int], RegisterNodeRequest]) -> None:
        """A late request of an earlier process, or another with this id, can take its place."""
        changed = self._metadata.changed
        while True:
            await changed.until(lambda: self._epoch_in_image() > self._epoch)
            self._epoch = await self._register(registration(-1))
            await self._start_replicas()

    def _registration(
        self, address: Address, endpoints: Mapping[str, Address], previous_epoch: int
    ) -> RegisterNodeRequest:
        config = self._metadata.static_config
        # The page cache keeps the writes to these files, and not to a backup of them.
        boot_id = self._ports.disk.boot_id()
        return RegisterNodeRequest(
            broker_id=self._node_id,
            host=address.host,
            port=address.port,
            endpoints=[
                RegisteredEndpoint(listener=listener, host=host, port=port)
                for listener, (host, port) in endpoints.items()
            ],
            rack=config.broker_rack,
            incarnation_id=self._ports.random.randbytes(16),
            directory_ids=list(self._store.directory_ids),
            boot_id=boot_id and " ".join([boot_id, *self._store.directory_stamps]),
            min_isr=config.min_insync_replicas if config.is_set(MIN_ISR) else 0,
            format_level=FORMAT_LEVEL,
            member_id=self._quorum.me.directory_id,
            previous_epoch=previous_epoch,
            whole=self._store.intact,
        )

    async def _register(self, request: RegisterNodeRequest) -> int:
        session_ms = self._metadata.broker_config().broker_session_timeout_ms
        refused_since_ms = None
        while True:
            try:
                return (await self._controller.call(request, _REQUEST_TIMEOUT_MS)).broker_epoch
            except KafkaError as error:
                now_ms = self._quorum.awake.now_ms()
                if error.code == ErrorCode.REQUEST_TIMED_OUT:
                    logger.warning("Node %d cannot register yet. %s", self._node_id, error.message)
                    refused_since_ms = None
                elif refused_since_ms is None:
                    refused_since_ms = now_ms
                elif now_ms - refused_since_ms > _SESSIONS_BEFORE_DUPLICATE * session_ms:
                    raise StartupError(error.message) from error
            await self._ports.clock.sleep(_RETRY_MS)

    async def _send_heartbeats(self) -> None:
        quorum = self._quorum
        interval_ms = self._metadata.broker_config().broker_heartbeat_interval_ms
        backoff = ExponentialBackoff(min(2 * _RETRY_MS, interval_ms), interval_ms)
        while True:
            await quorum.changed.until(lambda: not quorum.is_stale)  # so that the node is fenced
            config = self._metadata.broker_config()
            before = quorum.epoch, quorum.leader, quorum.is_leader
            if await self._controller.heartbeat(self._epoch, config.broker_session_timeout_ms):
                wait_ms: float = interval_ms
                backoff.reset()
            else:
                wait_ms = backoff.next_ms()
            await self._until_the_controller_changes(before, wait_ms)

    async def _until_the_controller_changes(self, before: object, timeout_ms: float) -> None:
        quorum = self._quorum
        await quorum.changed.until(
            lambda: (quorum.epoch, quorum.leader, quorum.is_leader) != before, timeout_ms
        )

    async def _report_offline_replicas(self) -> None:
        replicas = self._replicas
        while True:
            await replicas.offline_changed.until(self._unreported)
            from tinybroker_protocol.messages import offline_replicas_request as report

            request = report.OfflineReplicasRequest(
                broker_id=self._node_id,
                broker_epoch=self._epoch,
                replicas=[
                    report.OfflineReplica(topic_id=t, index=i) for t, i in self._unreported()
                ],
            )
            with suppress(KafkaError):
                await self._controller.publish(request, _REQUEST_TIMEOUT_MS)
            await self._ports.clock.sleep(_RETRY_MS)

    def _unreported(self) -> list[tuple[bytes, int]]:
        return [
            key
            for key in self._replicas.offline()
            if (state := self._metadata.image.partition(*key)) is not None
            and self._node_id in state.replicas
            and self._node_id not in state.offline
        ]
