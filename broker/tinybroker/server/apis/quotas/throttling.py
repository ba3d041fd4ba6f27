"""The stage that enforces client quotas. It is loaded, and called, only while there is one.

A request over its quota is answered at once, with a throttle time (KIP-219). Its connection is then
muted: the next request waits until that time is over, so a client gains nothing by ignoring it.
"""

import copy
from functools import partial
from typing import Any

from tinybroker.config.setting import INT_MAX
from tinybroker.log.sampled_rate import RateWindows
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.quotas import CONSUMER_BYTE_RATE, PRODUCER_BYTE_RATE, REQUEST_PERCENTAGE
from tinybroker.ports import Ports
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.dispatch import NextStage, Route
from tinybroker.server.apis.quotas.usage import ClientQuota, QuotaUsage, quotas_of
from tinybroker.server.network.request_context import Answer, Peer, RequestContext
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.messages import FetchRequest, FetchResponse, ProduceRequest

_ANONYMOUS = "ANONYMOUS"
_FETCHES = (ApiKey.FETCH, ApiKey.SHARE_FETCH)


class ThrottledConnection:
    """A connection that some quota has applied to."""

    __slots__ = ("charged_s", "muted_until_ms", "unmuted")

    def __init__(self, spent_s: float, unmuted: Signal) -> None:
        self.charged_s = spent_s  # of the loop's time that it has had
        self.muted_until_ms = 0
        self.unmuted = unmuted  # early: it has closed, or the last quota has gone


class ClientQuotaManager:
    """Charges each request to its client's quotas. Other nodes have none."""

    def __init__(self, ports: Ports, tasks: Tasks, metadata: MetadataCache) -> None:
        self._clock, self._meter = ports.clock, ports.meter
        self._tasks = tasks
        self._metadata = metadata
        self._usage = QuotaUsage()
        self._connections: dict[Peer, ThrottledConnection] = {}

    def serve(
        self, proceed: NextStage, route: Route, context: RequestContext, request: Request[Any]
    ) -> Answer:
        peer = context.connection
        state = self._connections.get(peer)
        if state is not None and state.muted_until_ms > self._clock.monotonic_ms():
            context.concurrent = False
            return self._tasks.spawn(self._serve_later(state, proceed, route, context, request))
        quotas = self._quotas_for(context, request)
        if not quotas:
            return proceed(route, context, request)
        if state is None:
            state = self._connections[peer] = ThrottledConnection(peer.spent_s, Signal(self._clock))
            peer.on_close(partial(self._forget, peer))
        throttle_ms = 0
        if isinstance(request, ProduceRequest) and (quota := quotas.get(PRODUCER_BYTE_RATE)):
            # Charged on arrival, or writes that wait for replicas would let more in behind them.
            throttle_ms = self._charge(state, quota, context.request_bytes)
        elif isinstance(request, FetchRequest) and (quota := quotas.get(CONSUMER_BYTE_RATE)):
            most = int(quota.limit * self._windows().least_ms / 1000)
            request.max_bytes = min(request.max_bytes, most)
        answer = proceed(route, context, request)
        finish = partial(self._finish, state, quotas, context, throttle_ms)
        if answer is None or isinstance(answer, Message):
            response: Message | None = finish(answer)
            return response

        async def finish_later() -> Any:
            return finish(await answer)

        return self._tasks.spawn(finish_later())

    def close(self) -> None:
        """The last quota has gone, so nothing stays muted."""
        for peer in list(self._connections):
            self._forget(peer)

    async def _serve_later(
        self,
        state: ThrottledConnection,
        proceed: NextStage,
        route: Route,
        context: RequestContext,
        request: Request[Any],
    ) -> Message | None:
        while (left_ms := state.muted_until_ms - self._clock.monotonic_ms()) > 0:
            await state.unmuted.wait(left_ms)
        if context.connection.closed and not isinstance(request, ProduceRequest):
            return None  # whereas a producer without acks may hang up behind its last write
        if route.parts is None:  # the node has withheld its API meanwhile
            context.connection.close()
            return None
        context.concurrent = route.api.concurrent
        answer = self.serve(proceed, route, context, request)
        context.reconsider_waiting()
        return answer if answer is None or isinstance(answer, Message) else await answer

    def _quotas_for(self, context: RequestContext, request: Request[Any]) -> dict[str, ClientQuota]:
        peer = context.connection
        user = _ANONYMOUS if peer.session is None else peer.session.principal.partition(":")[2]
        if peer.is_node or not user:  # the latter is still logging in
            return {}
        return quotas_of(self._metadata.image.quotas, user, context.client_id)

    def _finish(
        self,
        state: ThrottledConnection,
        quotas: dict[str, ClientQuota],
        context: RequestContext,
        throttle_ms: int,
        response: Any,
    ) -> Any:
        if self._connections.get(context.connection) is not state:
            return response
        spent_s = context.connection.spent_s
        used_s, state.charged_s = spent_s - state.charged_s, spent_s
        if response is None:
            return None
        if quota := quotas.get(REQUEST_PERCENTAGE):
            throttle_ms = max(throttle_ms, self._charge(state, quota, 100 * used_s))
        if context.api_key in _FETCHES and (quota := quotas.get(CONSUMER_BYTE_RATE)):
            throttle_ms = max(throttle_ms, self._charge_fetch(state, quota, response))
        if throttle_ms and hasattr(response, "throttle_time_ms"):
            response = copy.copy(response)  # a handler may give one response to many
            response.throttle_time_ms = throttle_ms
        return response

    def _charge_fetch(self, state: ThrottledConnection, quota: ClientQuota, response: Any) -> int:
        """A fetch that would exceed the quota loses its records, and is not charged for them.

        Not so if nothing has been charged lately, or a batch over the quota could never be read.
        A share group's records have been acquired, so they are sent too.
        """
        filled = [p for topic in response.responses for p in topic.partitions if p.records]
        size = sum(len(partition.records) for partition in filled)
        if not size:
            return 0
        now_ms, windows = self._clock.monotonic_ms(), self._windows()
        rate = self._usage.rate_of(quota, now_ms, windows)
        excess_ms = rate.excess_ms(quota.limit, now_ms, windows, more=size)
        if excess_ms >= 1 and rate.total and isinstance(response, FetchResponse):
            for partition in filled:
                partition.records = b""
                partition.aborted_transactions = partition.aborted_transactions and []
        else:
            rate.record(size, now_ms, windows)
        return self._mute(state, quota, excess_ms)

    def _charge(self, state: ThrottledConnection, quota: ClientQuota, amount: float) -> int:
        now_ms, windows = self._clock.monotonic_ms(), self._windows()
        rate = self._usage.rate_of(quota, now_ms, windows)
        rate.record(amount, now_ms, windows)
        excess_ms = rate.excess_ms(quota.limit, now_ms, windows)
        if quota.name == REQUEST_PERCENTAGE:  # one slow turn must not silence a client for long
            excess_ms = min(excess_ms, windows.size_ms)
        return self._mute(state, quota, excess_ms)

    def _mute(self, state: ThrottledConnection, quota: ClientQuota, excess_ms: float) -> int:
        throttle_ms = int(min(excess_ms, INT_MAX))
        if throttle_ms:
            until_ms = self._clock.monotonic_ms() + throttle_ms
            state.muted_until_ms = max(state.muted_until_ms, until_ms)
            if self._meter is not None:
                self._meter.count("throttled_requests", quota.name)
                self._meter.took("throttle", throttle_ms / 1000)
        return throttle_ms

    def _forget(self, peer: Peer) -> None:
        if (state := self._connections.pop(peer, None)) is not None:
            state.muted_until_ms = 0
            state.unmuted.notify()

    def _windows(self) -> RateWindows:
        config = self._metadata.broker_config()
        return RateWindows(config.quota_window_num, 1000 * config.quota_window_size_seconds)
