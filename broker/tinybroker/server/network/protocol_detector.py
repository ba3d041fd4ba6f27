"""The link of a connection's chain that looks at the first bytes, once TLS is off them."""

import asyncio
from collections.abc import Callable
from typing import cast

from tinybroker.server.network.connection import Connection

# As the start of a frame's size, each of these would announce hundreds of megabytes.
_OTHER_PROTOCOLS = {b"\x16\x03": "TLS"} | dict.fromkeys(
    (b"GE", b"HE", b"PO", b"PU", b"PA", b"DE", b"OP"), "HTTP"
)
_PREFIX_BYTES = 2

HttpAcceptor = Callable[[str, asyncio.Transport], asyncio.Protocol]  # by listener and transport
LoadHttp = Callable[[], "asyncio.Future[HttpAcceptor]"]


class ProtocolDetector(asyncio.Protocol):
    """Notes which other protocol a client speaks, and passes HTTP to `load_http`, if any.

    The next link then gets no bytes, but stays to count the connection against the node's limits.
    With `only_http`, whatever arrives is taken for HTTP.
    """

    def __init__(
        self,
        next_link: asyncio.Protocol,
        connection: Connection,
        load_http: LoadHttp | None = None,
        *,
        only_http: bool = False,
    ) -> None:
        self._next = self._reader = next_link
        self._connection = connection
        self._load_http = load_http
        self._only_http = only_http
        self._held: bytes | None = b""  # until it is known who reads it

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._next.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._held is not None:
            self._held += data
            if len(self._held) >= _PREFIX_BYTES and not self._connection.is_http:
                self._choose_reader(self._held[:_PREFIX_BYTES])
            return
        if self._reader is not self._next:
            self._connection.note_other_traffic()
        self._reader.data_received(data)

    def pause_writing(self) -> None:
        self._reader.pause_writing()

    def resume_writing(self) -> None:
        self._reader.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._reader is not self._next:
            self._reader.connection_lost(exc)
        self._next.connection_lost(exc)

    def _choose_reader(self, prefix: bytes) -> None:
        connection = self._connection
        other = connection.other_protocol = _OTHER_PROTOCOLS.get(prefix)
        if self._load_http is None or not (other == "HTTP" or self._only_http):
            self._release()
            return
        connection.give_to_http()
        if connection.closed:
            return
        if (loading := self._load_http()).done():
            self._begin_http(loading)
        else:
            self._transport.pause_reading()
            loading.add_done_callback(self._begin_http)

    def _begin_http(self, loaded: "asyncio.Future[HttpAcceptor]") -> None:
        if self._connection.closed or self._transport.is_closing() or loaded.cancelled():
            return
        self._reader = loaded.result()(self._connection.listener, self._transport)
        self._reader.connection_made(self._transport)
        self._transport.resume_reading()
        self._release()

    def _release(self) -> None:
        held, self._held = self._held, None
        self.data_received(held or b"")
