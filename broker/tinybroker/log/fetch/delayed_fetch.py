"""Answering a Fetch, for followers and consumers alike: at once, or when there is enough."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from tinybroker.log.fetch.fetch_session import FetchSession, Unanswered
from tinybroker.ports.tasks import Tasks
from tinybroker.ports.timeouts import SharedTimer
from tinybroker_protocol.messages import FetchRequest, FetchResponse

Finish = Callable[[FetchResponse], FetchResponse]

_MOST_HELD_BYTES = 8 << 20  # in an answer that waits for the disk
_MOST_READS_FOR_A_FOLLOWER = 4  # writes to its other partitions wait for the answer


class FetchConnection(Protocol):
    """The reader's connection. Records are read only in its turn, and only as many as it can take.

    Otherwise one append would have every waiting reader's answer in memory at once.
    """

    def defer(self, work: Callable[[], object]) -> None: ...

    def fetch_room(self) -> int: ...

    def largest_batch(self) -> int | None: ...


def serve_fetch(
    session: FetchSession,
    request: FetchRequest,
    connection: FetchConnection,
    tasks: Tasks,
    finish: Finish,
) -> "FetchResponse | DelayedFetch":
    """`finish` has the last word on the response."""
    nothing_to_wait_for = request.max_wait_ms <= 0 or (not session.partitions and not session.id)
    if not (session.look() or nothing_to_wait_for):
        return DelayedFetch(session, request, connection, tasks, finish).await_records()
    response = FetchResponse(session_id=session.id)
    max_bytes = min(request.max_bytes, connection.fetch_room())
    session.largest_batch = connection.largest_batch()
    if rest := session.answer(max_bytes, response.responses):
        return DelayedFetch(session, request, connection, tasks, finish).await_disk(response, rest)
    if not session.id:
        session.close()
    return finish(response)


def _as_it_is(response: FetchResponse) -> FetchResponse:
    return response


class DelayedFetch:
    """A fetch that waits for `min_bytes` or `max_wait_ms`, or for records from the disk."""

    def __init__(
        self,
        session: FetchSession,
        request: FetchRequest,
        connection: FetchConnection,
        tasks: Tasks,
        finish: Finish,
    ) -> None:
        self.response: asyncio.Future[FetchResponse] = asyncio.get_running_loop().create_future()
        self._session = session
        self._max_bytes = request.max_bytes
        self._max_wait_ms = request.max_wait_ms
        self._connection = connection
        self._tasks = tasks
        self._finish = finish
        self._timer: SharedTimer | None = None  # while it waits for records

    def await_records(self) -> "DelayedFetch":
        self._timer = self._tasks.timeouts.add(self._max_wait_ms, self._expired)
        self._session.on_change = self._changed
        return self

    def await_disk(self, response: FetchResponse, rest: Unanswered) -> "DelayedFetch":
        held_bytes = sum(len(p.records or b"") for t in response.responses for p in t.partitions)
        self._tasks.spawn_sliced(self._read(response, rest, rest.max_bytes + held_bytes))
        return self

    def force_complete(self) -> None:
        """Answer now, with whatever there is."""
        if self._timer is not None:
            self._session.look()
            self._complete()

    def _expired(self) -> None:
        self._connection.defer(self.force_complete)

    def _changed(self) -> None:
        # Looking later lets all the appends of this turn leave in one response.
        self._session.on_change = None
        self._connection.defer(self._look)

    def _look(self) -> None:
        if self._timer is None:
            return
        if self._session.look():
            self._complete()
        else:
            self._session.on_change = self._changed

    def _complete(self) -> None:
        assert self._timer is not None
        self._timer.cancel()
        session, self._timer = self._session, None
        if session.on_change == self._changed:
            session.on_change = None
        response = FetchResponse(session_id=session.id)
        max_bytes = min(self._max_bytes, self._connection.fetch_room())
        session.largest_batch = self._connection.largest_batch()
        if rest := session.answer(max_bytes, response.responses):
            self.await_disk(response, rest)
        else:
            self._respond(response)

    async def _read(
        self, response: FetchResponse, rest: Unanswered | None, allowed_bytes: int
    ) -> None:
        """Once it has some records, what is left on the disk may go in the next answer."""
        session, reads = self._session, 0
        while rest is not None:
            held_bytes = allowed_bytes - rest.max_bytes
            from_disk = rest.first or (
                held_bytes < min(_MOST_HELD_BYTES, self._connection.fetch_room())
                and (session.replica_id < 0 or reads < _MOST_READS_FOR_A_FOLLOWER)
            )
            if from_disk:
                await rest.partitions[0].load(rest.max_bytes, at_least_one=rest.first)
            session.largest_batch = self._connection.largest_batch()
            rest = session.answer_more(rest, response.responses, skip_cold=not from_disk)
            reads += 1
        self._respond(response)

    def _respond(self, response: FetchResponse) -> None:
        if not self._session.id:
            self._session.close()
        if not self.response.done():
            self.response.set_result(self._finish(response))
        self._finish = _as_it_is  # or a cycle through it would keep the records in memory
