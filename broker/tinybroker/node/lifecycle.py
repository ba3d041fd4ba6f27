"""A broker's standing with the controller: registration, heartbeats and the orderly exit."""

import logging
from collections.abc import Mapping
from contextlib import suppress

from tinybroker.config.address import Address
from tinybroker.controller.minimum import MIN_ISR
from tinybroker.errors import StartupError
from tinybroker.handlers.services import Services
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.register_node_request import (
    RegisteredEndpoint,
    RegisterNodeRequest,
)
from tinybroker_protocol.messages.shut_down_node_request import ShutDownNodeRequest

logger = logging.getLogger(__name__)

_PATIENCE_MS = 10_000
_RETRY_MS = 20
# The session of this node's last process ends within one time-out, or two across a fail-over.
_SESSIONS_BEFORE_DUPLICATE = 3


class Lifecycle:
    def __init__(
        self, services: Services, *, address: Address, endpoints: Mapping[str, Address]
    ) -> None:
        self._services = services
        self._clock = services.ports.clock
        self._address = address
        self._endpoints = endpoints
        self._epoch = -1

    @property
    def clean_epoch(self) -> int:
        """The epoch for a clean-shutdown marker; -1 before the node has registered."""
        return self._epoch

    async def start(self) -> None:
        """Return once the replicas run, however long the quorum takes to come up."""
        services = self._services
        await self._register(services.store.previous_broker_epoch)
        services.tasks.spawn(self._send_heartbeats())
        await self._start_replicas()
        services.tasks.spawn(self._stay_registered())
        services.tasks.spawn(self._report_offline_replicas())

    async def hand_over(self) -> None:
        """Move this node's leaderships to others. Without a controller, give up soon."""
        services, config = self._services, self._services.config()
        others = [b for b in services.metadata.image.live_brokers() if b.id != services.node_id]
        if not others:
            return
        request = ShutDownNodeRequest(broker_id=services.node_id, broker_epoch=self._epoch)
        try:
            await services.controller.publish(request, config.broker_session_timeout_ms)
        except KafkaError as error:
            logger.info("Stopping without a hand-over: %s", error.message)

    async def _register(self, previous_epoch: int) -> None:
        self._epoch = await self._obtain_epoch(self._registration(previous_epoch))

    async def _start_replicas(self) -> None:
        """The image must show what the registration changed before anything leads or fetches."""
        services = self._services
        await services.metadata.changed.until(lambda: self._epoch_in_image() >= self._epoch)
        services.replicas.start(self._epoch)

    def _epoch_in_image(self) -> int:
        broker = self._services.metadata.image.brokers.get(self._services.node_id)
        return -1 if broker is None else broker.epoch

    async def _stay_registered(self) -> None:
        """A delayed request of an earlier process, or a twin, can take this node's place."""
        changed = self._services.metadata.changed
        while True:
            await changed.until(lambda: self._epoch_in_image() > self._epoch)
            await self._register(-1)
            await self._start_replicas()

    def _registration(self, previous_epoch: int) -> RegisterNodeRequest:
        services = self._services
        config = services.metadata.static_config
        return RegisterNodeRequest(
            broker_id=services.node_id,
            host=self._address.host,
            port=self._address.port,
            endpoints=[
                RegisteredEndpoint(listener=listener, host=host, port=port)
                for listener, (host, port) in self._endpoints.items()
            ],
            rack=config.broker_rack,
            incarnation_id=services.ports.random.randbytes(16),
            directory_ids=list(services.store.directory_ids),
            boot_id=services.ports.disk.boot_id(),
            min_isr=config.min_insync_replicas if config.is_set(MIN_ISR) else 0,
            member_id=services.quorum.me.directory_id,
            previous_epoch=previous_epoch,
            whole=services.store.intact,
        )

    async def _obtain_epoch(self, request: RegisterNodeRequest) -> int:
        services = self._services
        patience_ms = _SESSIONS_BEFORE_DUPLICATE * services.config().broker_session_timeout_ms
        refused_since_ms = None
        while True:
            try:
                return (await services.controller.call(request, _PATIENCE_MS)).broker_epoch
            except KafkaError as error:
                now_ms = services.quorum.awake.now_ms()
                if error.code == ErrorCode.REQUEST_TIMED_OUT:
                    logger.warning(
                        "Node %d cannot register yet. %s", services.node_id, error.message
                    )
                    refused_since_ms = None
                elif refused_since_ms is None:
                    refused_since_ms = now_ms
                elif now_ms - refused_since_ms > patience_ms:
                    raise StartupError(error.message) from error
            await self._clock.sleep(_RETRY_MS)

    async def _send_heartbeats(self) -> None:
        services = self._services
        quorum = services.quorum
        retry_ms = _RETRY_MS
        while True:
            config = services.config()
            before = quorum.epoch, quorum.leader, quorum.is_leader
            if await services.controller.heartbeat(self._epoch, config.broker_session_timeout_ms):
                wait_ms, retry_ms = config.broker_heartbeat_interval_ms, _RETRY_MS
            else:
                wait_ms = retry_ms = min(2 * retry_ms, config.broker_heartbeat_interval_ms)
            await self._until_the_controller_changes(before, wait_ms)

    async def _until_the_controller_changes(self, before: object, timeout_ms: int) -> None:
        quorum = self._services.quorum
        await quorum.changed.until(
            lambda: (quorum.epoch, quorum.leader, quorum.is_leader) != before, timeout_ms
        )

    async def _report_offline_replicas(self) -> None:
        services = self._services
        replicas = services.replicas
        while True:
            await replicas.offline_changed.until(self._unreported)
            from tinybroker_protocol.messages import offline_replicas_request as report

            request = report.OfflineReplicasRequest(
                broker_id=services.node_id,
                broker_epoch=self._epoch,
                replicas=[
                    report.OfflineReplica(topic_id=t, index=i) for t, i in self._unreported()
                ],
            )
            with suppress(KafkaError):
                await services.controller.publish(request, _PATIENCE_MS)
            await self._clock.sleep(_RETRY_MS)

    def _unreported(self) -> list[tuple[bytes, int]]:
        services = self._services
        return [
            key
            for key in services.replicas.offline()
            if (state := services.metadata.image.partition(*key)) is not None
            and services.node_id in state.replicas
            and services.node_id not in state.offline
        ]
