"""The channel between the supervisor and one node: commands go down it, and events come up.

A message is the name of a function and its arguments, as JSON. Each end acts only on the names that
it has accepted: the `COMMANDS` of `host` and `node_commands` at the node, and
`ClusterHistory.EVENTS` at the supervisor. Between processes each is one frame:

    {"name": "compact", "arguments": ["orders"], "id": 7}     with no id, nothing is answered
    {"id": 7, "result": null}
    {"id": 7, "error": "KafkaError", "arguments": [3, "no such topic"]}
"""

import asyncio
import itertools
import json
import socket
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar, TypeVarTuple, cast

from tinybroker.config.setting import ConfigError
from tinybroker.errors import StartupError
from tinybroker.ports.native import processes
from tinybroker.rpc.frames import FrameReader
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.framing import SIZE

A = TypeVarTuple("A")
R = TypeVar("R")

_MAX_MESSAGE_BYTES = 256 << 20
_MAX_UNSENT_BYTES = 64 << 20
# These keep their type between processes. Any other error is a bug, and arrives as its traceback.
_ERRORS = {kind.__name__: kind for kind in (ConfigError, KafkaError, StartupError, RuntimeError)}


class NodeDownError(Exception):
    """Nothing is at the other end of the channel."""


class ControlChannel(ABC):
    """One end. A sender gives the function for its name and types; only the name is sent."""

    def __init__(self) -> None:
        self._handlers: dict[str, Callable[..., Any]] = {}

    def accept(self, target: object, functions: Iterable[Callable[..., Any]]) -> None:
        """Let the other end call these by name. Each gets `target` as its first argument."""
        self._handlers |= {each.__name__: partial(each, target) for each in functions}

    def accept_later(self, ready: asyncio.Event, functions: Iterable[Callable[..., Any]]) -> None:
        """Hold up calls of these until `ready` is set. By then they must have been accepted."""

        async def held(name: str, *arguments: Any) -> Any:
            await ready.wait()
            return await self._handle(name, list(arguments))

        self._handlers |= {each.__name__: partial(held, each.__name__) for each in functions}

    @abstractmethod
    async def call(self, function: Callable[[Any, *A], Awaitable[R]], *arguments: *A) -> R:
        """Send a message, and wait for its result or its error."""

    @abstractmethod
    def tell(self, function: Callable[[Any, *A], None], *arguments: *A) -> None:
        """Send a message that has no answer."""

    def _handle(self, name: str, arguments: list[Any]) -> Any:
        if name not in self._handlers:
            raise LookupError(f"{name!r} is no command or event that this end accepts")
        return self._handlers[name](*arguments)


class EmbeddedChannel(ControlChannel):
    """Both ends are on one loop. Values still pass through JSON, so the ends share nothing."""

    def __init__(self, peer: "EmbeddedChannel | None" = None) -> None:
        super().__init__()
        self.peer: EmbeddedChannel = peer or EmbeddedChannel(self)

    async def call(self, function: Callable[[Any, *A], Awaitable[R]], *arguments: *A) -> R:
        return cast(R, _copy(await self.peer._handle(function.__name__, _copy(arguments))))

    def tell(self, function: Callable[[Any, *A], None], *arguments: *A) -> None:
        self.peer._handle(function.__name__, _copy(arguments))


class SocketChannel(ControlChannel, asyncio.Protocol):
    """One end of a socket pair, which only the supervisor and a node's process hold."""

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._reader = FrameReader(_MAX_MESSAGE_BYTES)
        self._answers: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._ids = itertools.count()
        self._transport: asyncio.Transport

    async def open(self, end: socket.socket | None = None) -> None:
        """A node's process gives no `end`: it has only the one to its parent."""
        await self._loop.create_connection(lambda: self, sock=end or processes.parent_socket())

    async def call(self, function: Callable[[Any, *A], Awaitable[R]], *arguments: *A) -> R:
        if self.closed.done():
            raise NodeDownError
        number = next(self._ids)
        self._answers[number] = self._loop.create_future()
        try:
            self._send(name=function.__name__, arguments=arguments, id=number)
            answer = await self._answers[number]
        finally:
            del self._answers[number]
        if "error" in answer:
            raise _ERRORS[answer["error"]](*answer["arguments"])
        return cast(R, answer["result"])

    def tell(self, function: Callable[[Any, *A], None], *arguments: *A) -> None:
        """Dropped if the other end has long stopped reading, as at a debugger's breakpoint."""
        if not self.closed.done() and self._transport.get_write_buffer_size() < _MAX_UNSENT_BYTES:
            self._send(name=function.__name__, arguments=arguments)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while self._reader.frames:
            message = json.loads(bytes(self._reader.frames.popleft()))
            if "id" not in message:
                self._handle(message["name"], message["arguments"])
            elif "name" in message:
                task = self._loop.create_task(self._answer(**message))
                self._serving.add(task)
                task.add_done_callback(self._serving.discard)
            elif (answer := self._answers.get(message["id"])) and not answer.done():
                answer.set_result(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(NodeDownError())
        for task in self._serving:
            task.cancel()

    async def _answer(self, name: str, arguments: list[Any], id: int) -> None:
        try:
            self._send(id=id, result=await self._handle(name, arguments))
        except (ConfigError, KafkaError, StartupError) as error:
            kind = next(key for key, kind in _ERRORS.items() if isinstance(error, kind))
            self._send(id=id, error=kind, arguments=error.args)
        except Exception as error:
            self._send(id=id, error="RuntimeError", arguments=[describe(error)])

    def _send(self, **message: object) -> None:
        encoded = json.dumps(message).encode()
        if not self._transport.is_closing():
            self._transport.write(SIZE.pack(len(encoded)) + encoded)


def describe(error: BaseException) -> str:
    """An error and its traceback, as text."""
    return f"{error!r}\n{''.join(traceback.format_exception(error)).rstrip()}"


def _copy(value: object) -> Any:
    return json.loads(json.dumps(value))
