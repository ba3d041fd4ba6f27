"""TLS over a stream transport.

Unlike asyncio's, it introduces a connection before the handshake, so that limits and time-outs
cover the handshake too, and it keeps no large buffer for an idle connection.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Iterable
from typing import Any, cast

from tinybroker.ports.disk import Buffer

_SLICE_BYTES = 32 << 10  # OpenSSL's memory buffers never shrink


class TlsStream(asyncio.Protocol):
    """The protocol of the real transport, and the transport of `protocol`."""

    def __init__(
        self, context: ssl.SSLContext, protocol: asyncio.Protocol, server_name: str | None = None
    ) -> None:
        """With a `server_name`, this is the end that dialled."""
        self._protocol = protocol
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_name is None, server_name
        )
        self._held: list[Buffer] | None = []  # until the handshake is over
        self._failure: ssl.SSLError | None = None
        self._transport: asyncio.Transport

    # As a protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(cast(asyncio.Transport, self))
        if not self._tls.server_side:
            self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        plain: list[bytes] = []
        ended = False
        try:
            for start in range(0, len(data) or 1, _SLICE_BYTES):
                self._incoming.write(memoryview(data)[start : start + _SLICE_BYTES])
                ended = self._decrypt(plain)
        except ssl.SSLError as error:
            self._fail(error)
            return
        self._flush()
        if plain:
            self._protocol.data_received(b"".join(plain))
        if ended:
            self.close()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(self._failure or exc)

    # As a transport

    def write(self, data: Buffer) -> None:
        self.writelines([data])

    def writelines(self, parts: Iterable[Buffer]) -> None:
        if self._held is not None:
            self._held += parts
            return
        plain = memoryview(b"".join(parts))
        sealed = []
        try:
            for start in range(0, len(plain), _SLICE_BYTES):
                self._tls.write(plain[start : start + _SLICE_BYTES])
                sealed.append(self._outgoing.read())
        except ssl.SSLError as error:
            self._fail(error)
        if sealed and not self._transport.is_closing():
            self._transport.writelines(sealed)

    def close(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # the peer's farewell is not waited for
            self._tls.unwrap()
        self._flush()
        self._transport.close()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        """Adds "certificate": the peer's, verified and in DER, once data has arrived.

        And "handshaken": whether the handshake is over.
        """
        if name == "handshaken":
            return self._held is None
        if name == "certificate":
            return self._tls.getpeercert(binary_form=True)
        return self._transport.get_extra_info(name, default)

    def abort(self) -> None:
        self._transport.abort()

    def get_write_buffer_size(self) -> int:
        return self._transport.get_write_buffer_size()

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def pause_reading(self) -> None:
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._transport.resume_reading()

    def _decrypt(self, plain: list[bytes]) -> bool:
        """Say whether the peer has ended the stream."""
        try:
            if self._held is not None:
                self._tls.do_handshake()
                self._flush()
                held, self._held = self._held, None
                self.writelines(held)
            while piece := self._tls.read(_SLICE_BYTES):
                plain.append(piece)
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLZeroReturnError:
            pass
        return True

    def _flush(self) -> None:
        if self._outgoing.pending and not self._transport.is_closing():
            self._transport.write(self._outgoing.read())

    def _fail(self, error: ssl.SSLError) -> None:
        self._failure = error
        self._flush()  # the alert that tells the peer why
        self._transport.close()
