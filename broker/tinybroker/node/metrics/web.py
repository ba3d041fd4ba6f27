"""Just enough HTTP for scrapers and probes: one GET on each connection."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple, cast

from tinybroker.ports.tasks import Tasks

MAX_CONNECTIONS = 16
_MAX_HEAD_BYTES = 16 << 10
_LIFETIME_MS = 10_000


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class Site:
    """When it is full, the oldest connection makes way, so that idlers cannot lock probes out."""

    def __init__(self, tasks: Tasks, pages: Mapping[bytes, Callable[[], Awaitable[Reply]]]) -> None:
        self.tasks = tasks
        self.visits: dict[_Visit, None] = {}
        self._pages = pages

    def accept(self) -> asyncio.Protocol:
        return _Visit(self)

    def close(self) -> None:
        for visit in list(self.visits):
            visit.end()

    async def reply(self, words: list[bytes]) -> Reply:
        if len(words) != 3 or not words[2].startswith(b"HTTP/1."):
            return Reply(HTTPStatus.BAD_REQUEST, b"This port speaks HTTP/1.1.\n")
        if words[0] not in (b"GET", b"HEAD"):
            return Reply(HTTPStatus.METHOD_NOT_ALLOWED, b"Only GET and HEAD are served.\n")
        page = self._pages.get(words[1].partition(b"?")[0])
        if page is None:
            return Reply(HTTPStatus.NOT_FOUND, b"Try %s.\n" % b", ".join(self._pages))
        return await page()


class _Visit(asyncio.Protocol):
    def __init__(self, site: Site) -> None:
        self._site = site
        self._head = b""
        self._answering: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = self._site.tasks.later(_LIFETIME_MS, self.end)
        self._site.visits[self] = None
        if len(self._site.visits) > MAX_CONNECTIONS:
            next(iter(self._site.visits)).end()

    def data_received(self, data: bytes) -> None:
        self._head += data
        if b"\r\n\r\n" in self._head or b"\n\n" in self._head:
            self._transport.pause_reading()
            words = self._head.partition(b"\n")[0].split()
            self._answering = self._site.tasks.spawn(self._answer(words))
        elif len(self._head) > _MAX_HEAD_BYTES:
            self.end()

    def connection_lost(self, exc: Exception | None) -> None:
        self.end()

    def end(self) -> None:
        if self in self._site.visits:
            del self._site.visits[self]
            self._timer.cancel()
            if self._answering is not None:
                self._answering.cancel()
            self._transport.abort()

    async def _answer(self, words: list[bytes]) -> None:
        status, body, content_type = await self._site.reply(words)
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        if not self._transport.is_closing():
            self._transport.write(head.encode() + (b"" if words[:1] == [b"HEAD"] else body))
            self._transport.close()
