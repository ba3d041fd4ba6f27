"""Calls on an object that is either on this loop or in another process of the same cluster."""

import asyncio
import pickle
import socket
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from tinybroker.client.frames import FrameReader
from tinybroker_protocol.framing import SIZE

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_MAX_MESSAGE_BYTES = 256 << 20
_MAX_UNSENT_BYTES = 64 << 20


class LinkLostError(Exception):
    """The other process has ended."""


class Link(Protocol[T_co]):
    """`function` gets the far object first. It must be importable, and its arguments picklable."""

    async def call(
        self,
        function: Callable[Concatenate[T_co, P], Awaitable[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R: ...

    def tell(
        self, function: Callable[Concatenate[T_co, P], None], /, *args: P.args, **kwargs: P.kwargs
    ) -> None: ...


class Direct(Generic[T]):
    def __init__(self, target: T) -> None:
        self._target = target

    async def call(
        self,
        function: Callable[Concatenate[T, P], Awaitable[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        return await function(self._target, *args, **kwargs)

    def tell(
        self, function: Callable[Concatenate[T, P], None], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        function(self._target, *args, **kwargs)


class Pipe(asyncio.Protocol, Generic[T]):
    """One end of a socket pair. Only a parent and its child hold it, which makes pickle safe."""

    def __init__(self) -> None:
        self.local: object = None  # what the other end's calls act on
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[None] = self._loop.create_future()
        self._reader = FrameReader(_MAX_MESSAGE_BYTES)
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._calls = 0
        self._transport: asyncio.Transport

    async def open(self, end: socket.socket) -> None:
        await self._loop.create_unix_connection(lambda: self, sock=end)

    def close(self) -> None:
        self._transport.abort()

    async def call(
        self,
        function: Callable[Concatenate[T, P], Awaitable[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        if self.lost.done():
            raise LinkLostError
        self._calls += 1
        number = self._calls
        answer: asyncio.Future[R] = self._loop.create_future()
        self._answers[number] = answer
        try:
            self._send(number, function, args, kwargs)
            return await answer
        finally:
            del self._answers[number]

    def tell(
        self, function: Callable[Concatenate[T, P], None], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Dropped if the other end has long stopped reading, as at a debugger's breakpoint."""
        if not self.lost.done() and self._transport.get_write_buffer_size() < _MAX_UNSENT_BYTES:
            self._send(None, function, args, kwargs)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while self._reader.frames:
            number, function, first, second = pickle.loads(self._reader.frames.popleft())
            if function is None:
                self._settle(number, first, second)
            elif number is None:
                function(self.local, *first, **second)
            else:
                task = self._loop.create_task(self._serve(number, function, first, second))
                self._serving.add(task)
                task.add_done_callback(self._serving.discard)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set_result(None)
        for number in self._answers:
            self._settle(number, None, LinkLostError())
        for task in self._serving:
            task.cancel()

    async def _serve(self, number: int, function: Any, args: Any, kwargs: Any) -> None:
        try:
            self._send(number, None, await function(self.local, *args, **kwargs), None)
        except Exception as error:
            self._send(number, None, None, error)

    def _settle(self, number: int, result: object, error: Exception | None) -> None:
        answer = self._answers.get(number)
        if answer is None or answer.done():
            return
        if error is None:
            answer.set_result(result)
        else:
            answer.set_exception(error)

    def _send(self, *message: object) -> None:
        encoded = pickle.dumps(message)
        if not self._transport.is_closing():
            self._transport.write(SIZE.pack(len(encoded)) + encoded)
