"""The coordinator's end of a call: permissions, the handler, and the wait for the commit."""

import asyncio
import json
import logging
from typing import TYPE_CHECKING

from tinybroker.config.setting import quote
from tinybroker.coordinators.schemas.changes import RegistryWriter
from tinybroker.coordinators.schemas.coordinator import SchemaCoordinator, SchemaShard
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.reading import RegistryReader
from tinybroker.ports.slices import TimeAccount
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.schemas import subjects
from tinybroker.server.apis.schemas.call import RegistryCall, refused
from tinybroker.server.apis.schemas.permissions import SubjectPermissions
from tinybroker.server.apis.schemas.routes import RegistryRoute, find_route
from tinybroker.server.apis.schemas.waiting import WaitingCalls
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import SchemaCallRequest, SchemaCallResponse

if TYPE_CHECKING:
    from tinybroker.server.security.security import Security

logger = logging.getLogger(__name__)

_LIST_TURNS = 4
_ABSENT = (
    RegistryCode.SUBJECT_NOT_FOUND,
    RegistryCode.VERSION_NOT_FOUND,
    RegistryCode.SCHEMA_NOT_FOUND,
)


class RegistryService:
    """Runs calls on this node. One that has begun runs to its end, even if its caller goes.

    A `KafkaError` says that this node cannot answer. Only after REQUEST_TIMED_OUT may the call have
    been applied.
    """

    def __init__(
        self, tasks: Tasks, coordinator: SchemaCoordinator, security: "Security | None"
    ) -> None:
        self._tasks = tasks
        self._coordinator = coordinator
        self._security = security
        self._account = TimeAccount()
        self._waiting = WaitingCalls()
        self._listing = asyncio.Semaphore(_LIST_TURNS)

    async def serve(self, request: SchemaCallRequest) -> SchemaCallResponse:
        return await self._start(request, await self._coordinator.runtime.shard_at(0))

    async def serve_empty(self, request: SchemaCallRequest) -> SchemaCallResponse:
        """A call that changes nothing, while the registry's topic does not exist."""
        return await self._start(request, None)

    async def _start(
        self, request: SchemaCallRequest, shard: SchemaShard | None
    ) -> SchemaCallResponse:
        def start() -> "asyncio.Task[SchemaCallResponse | KafkaError]":
            return self._tasks.spawn_sliced(self._answer(request, shard), self._account)

        try:
            outcome = await self._waiting.run(request, start)
        except RegistryError as error:
            return refused(error)
        if isinstance(outcome, KafkaError):
            raise outcome
        return outcome

    async def _answer(
        self, request: SchemaCallRequest, shard: SchemaShard | None
    ) -> SchemaCallResponse | KafkaError:
        """It raises only for a broken invariant, which stops the node."""
        absent = False
        try:
            try:
                answer = await self._run(request, shard)
                body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
                response = SchemaCallResponse(status=200, body=body)
            except RegistryError as error:
                response, absent = refused(error), error.code in _ABSENT
            if shard is not None:
                # A client gives up on what is not found, so that must not come from an old state.
                await (self._coordinator.confirm(shard) if absent else shard.committed())
        except KafkaError as error:
            return KafkaError(ErrorCode.REQUEST_TIMED_OUT, error.message or error.code.name)
        except AssertionError:
            raise
        except Exception:
            logger.exception("The registry failed on %s %s", request.method, quote(request.path))
            return refused(RegistryError(RegistryCode.STORE_ERROR, "The node's log says why"))
        return response

    async def _run(self, request: SchemaCallRequest, shard: SchemaShard | None) -> object:
        coordinator = self._coordinator
        route, given = find_route(request)
        permissions = SubjectPermissions(self._security, request)
        permissions.require(route.need, given.subject)
        state = coordinator.new_state() if shard is None else shard.state
        call = RegistryCall(given, permissions, RegistryReader(state, coordinator.workers))
        if route.writes:
            assert shard is not None
            return await self._change(route, call, shard)
        if route.handle in (subjects.names, subjects.all_versions):
            async with self._listing:  # each holds its answer until it is whole
                return await route.handle(call)
        return await route.handle(call)

    async def _change(self, route: RegistryRoute, call: RegistryCall, shard: SchemaShard) -> object:
        async with self._coordinator.changing:
            if not shard.active:
                raise KafkaError(ErrorCode.NOT_COORDINATOR)
            return await route.handle(call, RegistryWriter(self._coordinator, shard))
