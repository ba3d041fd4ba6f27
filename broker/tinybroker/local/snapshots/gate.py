"""Keeping clients away from logs, offsets and schemas that are half restored."""

from collections.abc import Awaitable, Callable
from typing import Any

from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.ports.clock import Clock
from tinybroker.rpc.channel import NODE_CLIENT_ID
from tinybroker.server.apis.dispatch import Interceptor, Route
from tinybroker.server.apis.produce.first_batches import note_refusals
from tinybroker.server.network.request_context import Answer, RequestContext
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import (
    ProduceRequest,
    ProduceResponse,
    SchemaCallRequest,
    SchemaCallResponse,
)

# Clients retry these. To make the requests wait would hold up the heartbeats behind them.
_REFUSALS: dict[int, ErrorCode] = {
    ApiKey.PRODUCE: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ApiKey.FETCH: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ApiKey.LIST_OFFSETS: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ApiKey.OFFSET_FOR_LEADER_EPOCH: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ApiKey.DELETE_RECORDS: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ApiKey.DELETE_TOPICS: ErrorCode.NOT_CONTROLLER,
    ApiKey.OFFSET_FETCH: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ApiKey.SHARE_GROUP_HEARTBEAT: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ApiKey.ADD_PARTITIONS_TO_TXN: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
}


class _RestoreGate:
    """An `Interceptor` that stands in for the node's own, if any, while a restore lasts."""

    allows_runs = False

    def __init__(self, clock: Clock, replaced: Interceptor | None) -> None:
        self._clock = clock
        self.replaced = replaced

    def __call__(self, route: Route, context: RequestContext, request: Request[Any]) -> Answer:
        code = _REFUSALS.get(context.api_key)
        if code is None or context.client_id.startswith(NODE_CLIENT_ID):
            if self.replaced is None:
                return route.serve(context, request)
            return self.replaced(route, context, request)
        error = KafkaError(code, "a snapshot is being restored")
        refusal = route.refuse(request, context.version, error)
        if isinstance(request, ProduceRequest) and isinstance(refusal, ProduceResponse):
            note_refusals(self._clock, context, request, refusal)
        return refusal

    async def call_registry(
        self,
        serve: Callable[[SchemaCallRequest], Awaitable[SchemaCallResponse]],
        user_agent: str,
        request: SchemaCallRequest,
    ) -> SchemaCallResponse:
        """A schema registered now would be lost, and its id could come to mean another."""
        from tinybroker.server.apis.schemas.call import refused

        return refused(RegistryError(RegistryCode.STORE_ERROR, "a snapshot is being restored"))


async def hold_clients(node: BrokerServer, held: bool) -> None:
    dispatcher = node.dispatcher
    if isinstance(dispatcher.interceptor, _RestoreGate):
        dispatcher.interceptor = dispatcher.interceptor.replaced
    if held:
        dispatcher.interceptor = _RestoreGate(node.ports.clock, dispatcher.interceptor)
