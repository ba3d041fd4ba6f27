"""A route that checks its row's needs before the handler runs."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from importlib import import_module
from typing import Any

from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.api import Api
from tinybroker.server.apis.dispatch import Route
from tinybroker.server.apis.guards import GuardParts
from tinybroker.server.apis.guards.check import Check
from tinybroker.server.apis.needs import Need
from tinybroker.server.network.request_context import Answer, RequestContext
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError


class GuardedRoute(Route):
    """The stage that checks permissions. The handler sees only what the client may ask for."""

    def __init__(self, api: Api, tasks: Tasks, parts: GuardParts) -> None:
        super().__init__(api, tasks)
        self._guard_parts = parts
        self._security = parts.security

    @cached_property
    def _guards(self) -> list[tuple[Callable[[Check, Need], None], Need]]:
        return [
            (_load(need.guard), need)
            for need in self.api.needs
            if need.guard and (need.always or self._security.authorizer)
        ]

    def serve(self, context: RequestContext, request: Request[Any]) -> Answer:
        if not self._guards:
            return super().serve(context, request)
        session = context.connection.session
        assert session is not None and session.access is not None
        if session.access.trusted:
            return super().serve(context, request)
        check = Check(self._guard_parts, context, request, session.access, self.refuse)
        try:
            self._run_guards(check)
        except Exception as error:
            check.response = self._failed(context, request, error)
            if check.response is None:
                context.connection.close()
            return check.response
        answer = check.response or super().serve(context, request)
        if not check.afterwards:
            return answer
        if answer is None or isinstance(answer, Message):
            return self._amend(check, answer)
        # One shared result can end the waits of many clients, who must then take turns.
        amend = self._amend_later(check, answer)
        return self._tasks.spawn_sliced(amend, context.connection.account)

    def _amend(self, check: Check, response: Message | None) -> Message | None:
        try:
            for step in check.afterwards:
                step(response)
        except Exception as error:  # the response may still hold what was to be hidden
            return self._failed(check.context, check.request, error)
        return response

    async def _amend_later(self, check: Check, answer: Awaitable[Message | None]) -> Message | None:
        return self._amend(check, await answer)

    def _run_guards(self, check: Check) -> None:
        if self._security.authorizer and not self._security.caught_up.is_set():
            raise KafkaError(
                ErrorCode.BROKER_NOT_AVAILABLE, self._security.note_early(check.access)
            )
        for guard, need in self._guards:
            if check.response is None and not (need.unless and check.access.may(need.unless)):
                guard(check, need)


def _load(name: str) -> Callable[[Check, Need], None]:
    module, function = name.split(".")
    guard: Callable[[Check, Need], None] = getattr(
        import_module(f"tinybroker.server.apis.guards.{module}"), function
    )
    return guard
