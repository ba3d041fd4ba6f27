"""Stands between a node's connections and its handlers, to note requests and apply faults."""

import asyncio
import itertools
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from tinybroker import real_time
from tinybroker.local.conditions import REGISTRY_API, FaultRule, FaultState
from tinybroker.local.control import ControlChannel
from tinybroker.local.history import ClusterHistory
from tinybroker.local.requests import contents, sightings
from tinybroker.local.requests.script import Sighting
from tinybroker.rpc.channel import CONSOLE_CLIENT_ID, NODE_CLIENT_ID
from tinybroker.server.apis.dispatch import Route
from tinybroker.server.apis.produce.first_batches import note_refusals
from tinybroker.server.network.produce_runs import split_response
from tinybroker.server.network.request_context import Answer, Peer, RequestContext
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import (
    FetchRequest,
    FetchResponse,
    HeartbeatRequest,
    JoinGroupRequest,
    ListOffsetsRequest,
    ListOffsetsResponse,
    MetadataRequest,
    OffsetCommitRequest,
    ProduceRequest,
    ProduceResponse,
)

if TYPE_CHECKING:
    from tinybroker_protocol.messages import SchemaCallRequest, SchemaCallResponse

CLUSTER_CLIENT_ID = "tinybroker-cluster"
_OWN_CLIENT_IDS = (CLUSTER_CLIENT_ID, CONSOLE_CLIENT_ID)
_WITHHOLD_MS = 50
_NEW_COMMITS = 9  # from this version on, a commit may be of the consumer protocol

_serial_numbers = itertools.count()


class FaultInterceptor:
    """The stage of a local node that reports each client's request, and applies injected faults."""

    def __init__(
        self, faults: FaultState, channel: ControlChannel, node_id: int, node: BrokerServer
    ) -> None:
        self._node = node
        self._faults = faults
        self._channel = channel
        self._node_id = node_id
        self._client_ids: dict[Peer, str] = {}
        self._first_fetches: dict[Peer, float] = {}
        self._lost_groups: dict[Peer, str] = {}  # told of a reset, and yet to join again

    def connected_clients(self) -> list[str]:
        return sorted(set(self._client_ids.values()))

    @property
    def allows_runs(self) -> bool:
        """A fault counts the requests that it hits, so those have to come one by one."""
        conditions = self._faults.conditions
        return not (
            conditions.scripted_apis or any(rule.api == "Produce" for rule in conditions.rules)
        )

    @property
    def _expects_unaware(self) -> bool:
        return real_time.monotonic() < self._faults.conditions.unaware_until

    def __call__(self, route: Route, context: RequestContext, request: Request[Any]) -> Answer:
        client_id = context.client_id
        if isinstance(request, MetadataRequest):
            self._note_absent(context, request)
        if client_id in _OWN_CLIENT_IDS or client_id.startswith(NODE_CLIENT_ID):
            return route.serve(context, request)
        self._note_connection(context, request)
        api = route.api.title
        topics = list(dict.fromkeys(contents.topics(self._node, request)))
        keys = [f"{os.getpid()}-{next(_serial_numbers)}" for _ in context.correlation_ids]
        seen = (api, context.version, self._node_id, client_id, topics)
        for key in keys:
            self._channel.tell(ClusterHistory.request_received, key, *seen)
        if isinstance(request, FetchRequest):
            self._channel.tell(
                ClusterHistory.offsets_fetched,
                client_id,
                contents.fetch_offsets(self._node, request),
            )
        if isinstance(request, OffsetCommitRequest) and (
            self._lost_groups.get(context.connection) == request.group_id
        ):
            # aiokafka would commit its old positions as a non-member, and then skip new records.
            del self._lost_groups[context.connection]
            error = KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
            return self._note(keys, context, request, route.refuse(request, context.version, error))
        rules = self._faults.conditions.rules
        if matching := {rule.id: rule for rule in rules if rule.matches(api, client_id, topics)}:
            context.concurrent = False
            return self._serve_with_fault(route, context, request, keys, matching)
        if api in self._faults.conditions.scripted_apis:
            blank = Sighting(api, self._node_id, client_id, topics)
            if isinstance(request, FetchRequest):
                answer = self._withheld(context, request, route.serve(context, request))
                return self._fetch_by_script(context, request, keys, blank, answer)
            context.concurrent = False
            return self._serve_by_script(route, context, request, keys, blank)
        answer = route.serve(context, request)
        if isinstance(answer, asyncio.Future):
            answer.add_done_callback(lambda done: self._note_outcome(keys, context, request, done))
        elif isinstance(answer, Message):
            self._note(keys, context, request, answer)
        return self._withheld(context, request, answer)

    def _withheld(self, context: RequestContext, request: Request[Any], answer: Answer) -> Answer:
        """The answer, without its records if it may be for one of the `UnawareMembers`."""
        if isinstance(request, FetchRequest) and self._expects_unaware:
            return self._withhold_if_unaware(context, answer)
        return answer

    async def _withhold_if_unaware(self, context: RequestContext, answer: Answer) -> Message | None:
        """Errors still reach such a member, so that it keeps up with the topics."""
        first_at = self._first_fetches.get(context.connection, 0)
        response = await _response(answer)
        assert isinstance(response, FetchResponse)
        filled = [p for topic in response.responses for p in topic.partitions if p.records]
        if not filled:
            return response
        if await self._channel.call(ClusterHistory.may_be_unaware, context.client_id, first_at):
            for partition in filled:
                partition.records = b""
            await self._node.ports.clock.sleep(_WITHHOLD_MS)  # it will ask again at once
        return response

    async def call_registry(
        self,
        serve: "Callable[[SchemaCallRequest], Awaitable[SchemaCallResponse]]",
        user_agent: str,
        request: "SchemaCallRequest",
    ) -> "SchemaCallResponse | None":
        from tinybroker.local.registry.calls import RegistryExchange

        exchange = RegistryExchange(self._channel, request)
        if user_agent == CLUSTER_CLIENT_ID:
            return exchange.note(None, await serve(request))
        key, topics = f"{os.getpid()}-{next(_serial_numbers)}", exchange.topics
        seen = (REGISTRY_API, 1, self._node_id, user_agent, topics)
        self._channel.tell(ClusterHistory.request_received, key, *seen)
        rules = self._faults.conditions.rules
        matching = {r.id: r for r in rules if r.matches(REGISTRY_API, user_agent, topics)}
        rule = await self._claim(key, matching) if matching else None
        if rule is not None and rule.error_code is not None:
            return exchange.note(key, exchange.refusal(rule.error_code))
        if rule is not None and rule.delay_ms is not None:
            await self._node.ports.clock.sleep(rule.delay_ms)
        response = await serve(request)
        return None if rule is not None and rule.hangs_up else exchange.note(key, response)

    async def _claim(self, key: str, matching: dict[int, FaultRule]) -> FaultRule | None:
        claimed = await self._channel.call(ClusterHistory.claim_fault, key, list(matching))
        await self._faults.awake()
        return None if claimed is None else matching[claimed]

    async def _serve_with_fault(
        self,
        route: Route,
        context: RequestContext,
        request: Request[Any],
        keys: list[str],
        matching: dict[int, FaultRule],
    ) -> Message | None:
        rule = await self._claim(keys[0], matching)
        response = await self._apply(rule, route, context, request)
        return self._deliver(rule, keys, context, request, response)

    async def _serve_by_script(
        self,
        route: Route,
        context: RequestContext,
        request: Request[Any],
        keys: list[str],
        blank: Sighting,
    ) -> Message | None:
        sighting = sightings.of_request(self._node, blank, request)
        rule = await self._ask_script(keys[0], sighting)
        response = await self._apply(rule, route, context, request)
        if rule is None or rule.applied:
            await self._tell_script(keys[0], response)
        return self._deliver(rule, keys, context, request, response)

    async def _fetch_by_script(
        self,
        context: RequestContext,
        request: FetchRequest,
        keys: list[str],
        blank: Sighting,
        answer: Answer,
    ) -> Message | None:
        """Only its response shows whether a Fetch matters, so a fault can act only on that."""
        rule, response = None, await _response(answer)
        assert isinstance(response, FetchResponse)
        if sighting := sightings.of_fetch(self._node, blank, request, response):
            rule = await self._ask_script(keys[0], sighting)
            if rule is not None and rule.delay_ms is not None:
                await self._node.ports.clock.sleep(rule.delay_ms)
            await self._tell_script(keys[0], response)
        return self._deliver(rule, keys, context, request, response)

    async def _ask_script(self, key: str, sighting: Sighting) -> FaultRule | None:
        fields = await self._channel.call(ClusterHistory.request_held, key, sighting)
        await self._faults.awake()
        return None if fields is None else FaultRule(*fields)

    async def _tell_script(self, key: str, response: Message | None) -> None:
        errors = [] if response is None else contents.error_names(response)
        await self._channel.call(ClusterHistory.response_held, key, errors)
        await self._faults.awake()

    async def _apply(
        self, rule: FaultRule | None, route: Route, context: RequestContext, request: Request[Any]
    ) -> Message | None:
        """The response to a request that is under this fault, if any."""
        if rule is not None and rule.delay_ms is not None:
            await self._node.ports.clock.sleep(rule.delay_ms)
        if rule is not None and rule.error_code is not None:
            error = KafkaError(rule.error_code, "a test asked for this error")
            refusal = route.refuse(request, context.version, error)
            if isinstance(request, ProduceRequest) and isinstance(refusal, ProduceResponse):
                note_refusals(self._node.ports.clock, context, request, refusal)
            return refusal
        if rule is not None and not rule.applied:
            return None
        answer = self._withheld(context, request, route.serve(context, request))
        return await _response(answer)

    def _deliver(
        self,
        rule: FaultRule | None,
        keys: list[str],
        context: RequestContext,
        request: Request[Any],
        response: Message | None,
    ) -> Message | None:
        if rule is not None and rule.hangs_up:
            context.connection.close()
            return None
        return self._note(keys, context, request, response)

    def _note_connection(self, context: RequestContext, request: Request[Any]) -> None:
        connection = context.connection

        def forget() -> None:
            self._client_ids.pop(connection, None)
            self._first_fetches.pop(connection, None)
            self._lost_groups.pop(connection, None)

        if connection.closed:
            return
        if connection not in self._client_ids:
            self._client_ids[connection] = context.client_id
            connection.on_close(forget)
        if isinstance(request, FetchRequest):
            self._first_fetches.setdefault(connection, real_time.monotonic())
        elif isinstance(request, JoinGroupRequest):
            self._lost_groups.pop(connection, None)

    def _note_absent(self, context: RequestContext, request: MetadataRequest) -> None:
        known = self._node.components.metadata.image.topics
        if absent := [t.name for t in request.topics or () if t.name and t.name not in known]:
            allowed = self._node.components.metadata.broker_config().auto_create_topics_enable
            creates = allowed and request.allow_auto_topic_creation
            self._channel.tell(ClusterHistory.topics_missing, absent, creates)

    def _note_outcome(
        self,
        keys: list[str],
        context: RequestContext,
        request: Message,
        done: "asyncio.Future[Message | None]",
    ) -> None:
        if not done.cancelled() and done.exception() is None:
            self._note(keys, context, request, done.result())

    def _note(
        self, keys: list[str], context: RequestContext, request: Message, response: Message | None
    ) -> Message | None:
        if isinstance(request, ListOffsetsRequest) and isinstance(response, ListOffsetsResponse):
            self._channel.tell(
                ClusterHistory.end_offsets_listed,
                context.client_id,
                contents.end_offsets(request, response),
            )
        if context.api_key == ApiKey.SHARE_FETCH and (
            firsts := contents.acquired(self._node, response)
        ):
            self._channel.tell(ClusterHistory.offsets_acquired, contents.group_of(request), firsts)
        if response is not None and self._expects_unaware:
            by_commit = isinstance(request, OffsetCommitRequest)
            for group, member_id in contents.turned_out(request, response):
                self._channel.tell(ClusterHistory.member_turned_out, group, member_id, by_commit)
                is_open = context.connection in self._client_ids
                is_classic = isinstance(request, HeartbeatRequest) or (
                    isinstance(request, OffsetCommitRequest) and context.version < _NEW_COMMITS
                )
                if is_open and is_classic:
                    self._lost_groups[context.connection] = group
        for key, each in zip(keys, split_response(context, response), strict=True):
            if each is not None and (errors := contents.error_names(each)):
                self._channel.tell(ClusterHistory.request_refused, key, errors)
        return response


async def _response(answer: Answer) -> Message | None:
    return answer if answer is None or isinstance(answer, Message) else await answer
