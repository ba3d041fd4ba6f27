"""Answering a Fetch, for followers and consumers alike: at once, or when there is enough."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from tinybroker.ports.tasks import Tasks
from tinybroker.replication.session import Session
from tinybroker_protocol.messages.fetch_request import FetchRequest
from tinybroker_protocol.messages.fetch_response import FetchResponse

Finish = Callable[[FetchResponse], FetchResponse]


class Outlet(Protocol):
    """The reader's connection. Records are read only in its turn, and only as many as it can take.

    Otherwise one append would have every waiting reader's answer in memory at once.
    """

    def defer(self, work: Callable[[], object]) -> None: ...

    def fetch_room(self) -> int: ...


def serve_fetch(
    session: Session, request: FetchRequest, outlet: Outlet, tasks: Tasks, finish: Finish
) -> "FetchResponse | LongPoll":
    """`finish` has the last word on the response."""
    nothing_to_wait_for = request.max_wait_ms <= 0 or (not session.readings and not session.id)
    if session.look() or nothing_to_wait_for:
        return finish(_respond(session, min(request.max_bytes, outlet.fetch_room())))
    return LongPoll(session, request, outlet, tasks, finish)


def _respond(session: Session, max_bytes: int) -> FetchResponse:
    response = FetchResponse(session_id=session.id, responses=session.answer(max_bytes))
    if not session.id:
        session.close()
    return response


class LongPoll:
    def __init__(
        self, session: Session, request: FetchRequest, outlet: Outlet, tasks: Tasks, finish: Finish
    ) -> None:
        self.response: asyncio.Future[FetchResponse] = asyncio.get_running_loop().create_future()
        self._session = session
        self._max_bytes = request.max_bytes
        self._outlet = outlet
        self._finish = finish
        self._timer = tasks.later(request.max_wait_ms, lambda: outlet.defer(self.hurry))
        session.on_change = self._changed

    def hurry(self) -> None:
        """Answer now, with whatever there is."""
        if not self.response.done():
            self._session.look()
            self._complete()

    def _changed(self) -> None:
        # Looking later lets all the appends of this turn leave in one response.
        self._session.on_change = None
        self._outlet.defer(self._look)

    def _look(self) -> None:
        if self.response.done():
            return
        if self._session.look():
            self._complete()
        else:
            self._session.on_change = self._changed

    def _complete(self) -> None:
        self._timer.cancel()
        if self._session.on_change == self._changed:
            self._session.on_change = None
        max_bytes = min(self._max_bytes, self._outlet.fetch_room())
        self.response.set_result(self._finish(_respond(self._session, max_bytes)))
        del self._finish  # it may lead back here, and a cycle would keep the records in memory
