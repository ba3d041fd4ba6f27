"""A node's part in its StatefulSet: it answers probes, and decides how to go when asked to."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import ExitStack
from http import HTTPStatus

from tinybroker.config.address import Address
from tinybroker.container.kubernetes import policy
from tinybroker.container.kubernetes.api import Scale
from tinybroker.container.kubernetes.pod import PROBE_PORT, VOTERS, Pod
from tinybroker.local.serve_node import NodeCompanion
from tinybroker.ports.tasks import Tasks
from tinybroker.server.http.messages import HttpLimits, HttpRequest, HttpResponse, plain_text
from tinybroker.server.http.server import HttpServer
from tinybroker.server.network.socket_server import explaining_failure
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import RemoveNodeRequest

logger = logging.getLogger(__name__)

_HTTP_LIMITS = HttpLimits(connections=16, body_bytes=0, idle_ms=0)
_POLL_MS = 1000
_SWEEP_MS = 3000
_REMOVAL_TIMEOUT_MS = 5000
# The Service goes on sending new connections to a pod for a moment after it was told to stop.
_LINGER_MS = 3000
# Of the grace period, for handing over and flushing.
_STOP_RESERVE_MS = 20_000
_API_PATIENCE_MS = 10_000


class PodCompanion(NodeCompanion):
    """Kubernetes sends the same signal for a restart as for scaling down, so the pod asks which.

    `read_scale` blocks, and raises `OSError`.
    """

    def __init__(
        self, pod: Pod, read_scale: Callable[[], Scale], probes: Address | None = None
    ) -> None:
        self._pod = pod
        self._read_scale = read_scale
        self._probes = probes or Address("", PROBE_PORT)
        self._caught_up = False
        self._said: dict[int, str] = {}  # by the node that it is about
        self._closing = ExitStack()

    async def attach(self, node: BrokerServer) -> None:
        self._node, self._clock = node, node.ports.clock
        tasks = Tasks(self._clock, lambda error: logger.error("In the pod:", exc_info=error))
        http = HttpServer(tasks, self._answer, _HTTP_LIMITS)
        with explaining_failure(self._probes):
            listener = await node.ports.network.listen(self._probes, http.accept)
        for close in (tasks.cancel_all, http.close, listener.close):
            self._closing.callback(close)
        tasks.every(lambda: _SWEEP_MS, self._remove_absent)

    def close(self) -> None:
        self._closing.close()

    async def before_stop(self) -> None:
        grace_ms = 1000 * self._pod.grace_s
        try:
            async with asyncio.timeout(max(grace_ms - _STOP_RESERVE_MS, grace_ms / 2) / 1000):
                await self._wait_to_stop()
        except TimeoutError:
            logger.warning("The grace period is ending. The node stops, and keeps its data")

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        if request.path not in ("/healthz", "/readyz"):
            return plain_text(HTTPStatus.NOT_FOUND, "Try /healthz, /readyz.")
        if request.path == "/readyz" and (obstacle := self._obstacle()):
            return plain_text(HTTPStatus.SERVICE_UNAVAILABLE, f"not ready: {obstacle}")
        return plain_text(HTTPStatus.OK, "ok")

    def _obstacle(self) -> str | None:
        """Lag counts only once: under overload it would take every pod out of the Service."""
        obstacle = self._node.obstacle()
        if obstacle is None and not self._caught_up:
            image, quorum = self._node.components.metadata.image, self._node.components.quorum
            obstacle = policy.why_behind(image, quorum.committed_member_set, quorum.me)
            self._caught_up = obstacle is None
        return obstacle

    async def _wait_to_stop(self) -> None:
        """The scale is read again and again, since it may change while the pod waits."""
        me, scale = self._pod.node_id, None
        started_ms = self._clock.monotonic_ms()
        while not self._node.crashed.done():  # which is how its removal ends it
            scale = await self._scale() or scale
            waited_ms = self._clock.monotonic_ms() - started_ms
            if scale is None:
                if waited_ms >= _API_PATIENCE_MS:
                    return
            elif scale.replicas < VOTERS:
                self._say(me, logging.INFO, "stays a member: its StatefulSet is paused, or gone")
                if scale.replicas == 0 or waited_ms >= _LINGER_MS:
                    return
            elif policy.is_surplus(me, scale.replicas) or self._is_leaving():
                await self._remove(me)
            elif waited_ms >= _LINGER_MS and not self._is_needed(scale):
                return
            await asyncio.wait([self._node.crashed], timeout=_POLL_MS / 1000)

    def _is_leaving(self) -> bool:
        image = self._node.components.metadata.image
        return self._pod.node_id in image.leaving or self._pod.node_id not in image.brokers

    def _is_needed(self, scale: Scale) -> bool:
        """A rolling upgrade waits only for the pods that it has replaced. This covers the rest."""
        if self._node.obstacle():
            return False
        image, quorum = self._node.components.metadata.image, self._node.components.quorum
        reason = policy.why_needed(image, quorum.member_set, quorum.me, await_absent=scale.rolling)
        if reason:
            self._say(self._pod.node_id, logging.INFO, f"does not stop yet: {reason}")
        return reason is not None

    async def _remove_absent(self) -> None:
        """On the controller, for surplus nodes that could not ask: they were down, or paused."""
        if not (self._node.serving and self._node.components.quorum.is_leader):
            return
        metadata, quorum = self._node.components.metadata, self._node.components.quorum
        absent = policy.absent_pods(metadata.image, quorum.member_set, self._pod.address_of)
        if not absent or (scale := await self._scale()) is None:
            return
        for node_id in (each for each in absent if policy.is_surplus(each, scale.replicas)):
            if reason := policy.why_awaited(metadata.image, node_id):
                self._say(node_id, logging.WARNING, f"is surplus, but stays: {reason}")
            else:
                await self._remove(node_id)

    async def _remove(self, node_id: int) -> None:
        """Begin the removal, unless it has begun. The controller does the rest."""
        components = self._node.components
        is_member = components.quorum.member_set.member(node_id) is not None
        if node_id in components.metadata.image.leaving or not is_member:
            return
        try:
            await components.controller.call(
                RemoveNodeRequest(node_id=node_id), _REMOVAL_TIMEOUT_MS
            )
        except KafkaError as error:
            self._say(node_id, logging.WARNING, f"is surplus, but stays: {error.message}")
        else:
            self._say(node_id, logging.INFO, "is surplus, and is being drained")

    async def _scale(self) -> Scale | None:
        try:
            return await asyncio.to_thread(self._read_scale)
        except OSError as error:
            self._say(self._pod.node_id, logging.WARNING, f"cannot read its StatefulSet: {error}")
            return None

    def _say(self, node_id: int, level: int, text: str) -> None:
        if self._said.get(node_id) != text:
            self._said[node_id] = text
            logger.log(level, "Node %d %s", node_id, text)
