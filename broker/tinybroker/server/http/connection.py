"""One HTTP connection: its requests are read and answered one after another."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import cast

import h11

from tinybroker.ports.tasks import Tasks
from tinybroker.server.http.messages import (
    BodyBudget,
    HttpHandler,
    HttpLimits,
    HttpRefusal,
    HttpRequest,
    HttpResponse,
)

logger = logging.getLogger(__name__)

_WRITE_BYTES = 256 << 10
_LINGER_MS = 2000
_NO_ROOM = "the server holds too many large bodies: try again"


class HttpConnection(asyncio.Protocol):
    """A task serves it until either end closes; `ended` is done then.

    Every wait for the client has a time limit. While a request is answered, the socket is read only
    for the head of one more, which is enough to notice a client that has gone.
    """

    def __init__(
        self,
        tasks: Tasks,
        handle: HttpHandler,
        refuse: HttpRefusal,
        limits: HttpLimits,
        admit: Callable[["HttpConnection"], None],
        budget: BodyBudget,
    ) -> None:
        self.answering = False
        self._tasks = tasks
        self._handle = handle
        self._refuse = refuse
        self._limits = limits
        self._admit = admit
        self._budget = budget
        self._parser = self._new_parser()
        self._read_ahead = 0
        self._discarding = False
        self._lost = False
        self._arrived = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    def abort(self) -> None:
        self.ended.cancel()
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.ended = self._tasks.spawn(self._serve())
        self._admit(self)

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._parser.receive_data(data)
        self._arrived.set()
        self._read_ahead += len(data)
        if self.answering and self._read_ahead > self._limits.head_bytes:
            self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        self.ended.cancel()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def _serve(self) -> None:
        try:
            while await self._exchange():
                self._parser.start_next_cycle()
                if not self._parser.trailing_data[0]:
                    with self._within(self._limits.idle_ms):
                        await self._more_data()
            # Closing over unread bytes would reset the connection, and might lose the answer.
            if self._parser.their_state not in (h11.DONE, h11.MUST_CLOSE):
                self._discarding = True
                self._tasks.later(_LINGER_MS, self._transport.close)
                self._transport.resume_reading()
            else:
                self._transport.close()
            with self._within(self._limits.transfer_ms):
                await asyncio.get_running_loop().create_future()  # until the connection is lost
        finally:
            self._budget.hold(self, 0)
            if not self._lost:
                self._transport.abort()

    async def _exchange(self) -> bool:
        """Answer one request, and say whether another may follow."""
        try:
            with self._within(self._limits.transfer_ms):
                request = await self._read_request()
        except h11.RemoteProtocolError as error:
            status = HTTPStatus(error.error_status_hint)
            reason = f"this HTTP/1.1 request cannot be read: {str(error)[:200]}"
            self._budget.hold(self, 0)
            await self._respond(self._refuse(status, reason), last=True)
            return False
        self.answering, self._read_ahead = True, 0
        try:
            response = await self._handle(request)
        except Exception:
            logger.exception("An HTTP request could not be answered")
            response = self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, "the server's log says why")
        if response is None:
            self.abort()
            return False
        head = request.method == "HEAD"
        del request
        if isinstance(response.body, bytes) and not self._budget.hold(self, len(response.body)):
            response = self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, _NO_ROOM)
        await self._respond(response, last=not self._limits.idle_ms, head=head)
        self._budget.hold(self, 0)
        self.answering = False
        return self._parser.our_state is h11.DONE and self._parser.their_state is h11.DONE

    async def _read_request(self) -> HttpRequest:
        head = await self._read_head()
        assert isinstance(head, h11.Request)
        if len(head.target) + sum(len(k) + len(v) for k, v in head.headers) > (
            most := self._limits.head_bytes
        ):
            raise h11.RemoteProtocolError(f"its head is over {most} bytes", 431)
        headers: dict[str, str] = {}
        for raw_name, raw_value in head.headers:
            name, value = raw_name.decode(), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        self._check_size(int(headers.get("content-length", 0)))
        if self._parser.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            self._check_size(len(body))
            if not self._budget.hold(self, len(body)):
                raise h11.RemoteProtocolError(_NO_ROOM, 503)
        path, _, query = head.target.decode().partition("?")
        return HttpRequest(head.method.decode(), path, query, headers, bytes(body))

    async def _read_head(self) -> object:
        """A probe that is written by hand often lacks the Host header, on which h11 insists."""
        while True:
            pending, _ = self._parser.trailing_data
            try:
                if (event := self._parser.next_event()) is not h11.NEED_DATA:
                    return event
            except h11.RemoteProtocolError:
                # Any other fault is found again, and so is a Host that is now there twice.
                self._parser = self._new_parser()
                self._parser.receive_data(pending.replace(b"\n", b"\nHost:\r\n", 1))
                return self._parser.next_event()
            await self._more_data()

    def _new_parser(self) -> h11.Connection:
        return h11.Connection(h11.SERVER, max_incomplete_event_size=self._limits.head_bytes)

    def _check_size(self, body_bytes: int) -> None:
        if body_bytes > self._limits.body_bytes:
            raise h11.RemoteProtocolError(f"its body is over {self._limits.body_bytes} bytes", 413)

    async def _next_event(self) -> object:
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            await self._more_data()
        return event

    async def _more_data(self) -> None:
        self._arrived.clear()
        self._transport.resume_reading()
        await self._arrived.wait()

    async def _respond(self, response: HttpResponse, *, last: bool, head: bool = False) -> None:
        status, body, content_type, further = response
        headers = [("Content-Type", content_type), ("X-Content-Type-Options", "nosniff"), *further]
        headers += [("Content-Length", str(len(body)))] if isinstance(body, bytes) else []
        headers += [("Connection", "close")] if last else []
        await self._send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        if isinstance(body, bytes):
            await self._send_body(b"" if head else body)
        else:
            async with contextlib.aclosing(body):
                while not head and (part := await anext(body, None)) is not None:
                    await self._send_body(part)
        await self._send(h11.EndOfMessage())

    async def _send_body(self, content: bytes) -> None:
        for start in range(0, len(content), _WRITE_BYTES):
            await self._send(h11.Data(content[start : start + _WRITE_BYTES]))

    async def _send(self, event: h11.Event) -> None:
        if (data := self._parser.send(event)) and not self._transport.is_closing():
            self._transport.write(data)
        if self._transport.is_closing():
            self._writable.clear()  # its loss is reported in a later turn, and ends this task
        if not self._writable.is_set():
            with self._within(self._limits.transfer_ms):
                await self._writable.wait()

    @contextlib.contextmanager
    def _within(self, limit_ms: int) -> Iterator[None]:
        timer = self._tasks.later(limit_ms, self.abort)
        try:
            yield
        finally:
            timer.cancel()
