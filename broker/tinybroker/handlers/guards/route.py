"""A route that checks its row's needs before the handler runs."""

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

from tinybroker.handlers.api import Api
from tinybroker.handlers.call import Call
from tinybroker.handlers.dispatch import Answer, Route
from tinybroker.handlers.guards.check import Check
from tinybroker.handlers.needs import Need
from tinybroker.security.security import Security
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError


class GuardedRoute(Route):
    __slots__ = ("_guards", "_security")

    def __init__(self, api: Api, security: Security) -> None:
        super().__init__(api)
        self._security = security
        self._guards = [
            (_load(need.guard), need) for need in api.needs if need.always or security.authorizer
        ]

    def serve(self, call: Call, request: Request[Any]) -> Answer:
        if not self._guards:
            return super().serve(call, request)
        session = call.connection.session
        assert session is not None and session.access is not None
        if session.access.trusted:
            return super().serve(call, request)
        check = Check(call, request, session.access, self.refuse)
        try:
            self._run_guards(check)
        except Exception as error:
            check.response = self._failed(call, request, error)
            if check.response is None:
                call.connection.close()
            return check.response
        answer = check.response or super().serve(call, request)
        if not check.afterwards:
            return answer
        if answer is None or isinstance(answer, Message):
            return self._amend(check, answer)
        return call.services.tasks.spawn(self._amend_later(check, answer))

    def _amend(self, check: Check, response: Message | None) -> Message | None:
        try:
            for step in check.afterwards:
                step(response)
        except Exception as error:  # the response may still hold what was to be hidden
            return self._failed(check.call, check.request, error)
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
        import_module(f"tinybroker.handlers.guards.{module}"), function
    )
    return guard
