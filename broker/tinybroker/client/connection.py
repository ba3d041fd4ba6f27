"""One blocking connection to one broker."""

import socket
from typing import TYPE_CHECKING, TypeVar

from tinybroker.config.address import Address
from tinybroker.errors import ArgumentError, BrokerError, check
from tinybroker.ports.native import sockets
from tinybroker_protocol import framing
from tinybroker_protocol.codec import DecodeError, EncodeError, Message, Request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import ApiVersionsRequest

if TYPE_CHECKING:
    from tinybroker.rpc.login import Login

ResponseT = TypeVar("ResponseT", bound=Message)

_FIRST_PRIVATE_API_KEY = 1000
_MAX_RESPONSE_BYTES = 256 << 20  # below what the first four bytes of HTTP, SSH or TLS read as


def open_socket(address: Address, timeout: float) -> socket.socket:
    try:
        opened = sockets.connect(address, timeout)
    except UnicodeError:
        raise ArgumentError(f"{address.host!r} is no host name") from None
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened


class BlockingConnection:
    """A connection with one request in flight, sent in the newest version that both sides know.

    Failures are `OSError`s, after which the connection must be closed.
    """

    def __init__(
        self, address: Address, client_id: str, timeout: float, login: "Login | None" = None
    ) -> None:
        self._address = address
        self._client_id = client_id
        self._correlation_id = 0
        self._socket = open_socket(address, timeout)
        try:
            if login is not None and login.tls is not None:
                self._socket = login.tls.wrap_socket(self._socket, server_hostname=address.host)
            # Every broker answers version 0, which says all that is needed.
            supported = self._exchange(ApiVersionsRequest(), 0)
            check(supported.error_code, f"ask {address} for its versions")
            self._versions = {a.api_key: (a.min_version, a.max_version) for a in supported.api_keys}
            if login is not None:
                conversation, response = login.converse(), None
                while request := conversation.next(response):
                    response = self.call(request, timeout)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def call(
        self, request: Request[ResponseT], timeout: float, max_version: int | None = None
    ) -> ResponseT:
        self._socket.settimeout(timeout)
        return self._exchange(request, self._version(request, max_version))

    def _version(self, request: Request[ResponseT], max_version: int | None) -> int:
        newest = request.MAX_VERSION if max_version is None else max_version
        if request.API_KEY >= _FIRST_PRIVATE_API_KEY:
            return newest
        lowest, highest = self._versions.get(request.API_KEY, (0, -1))
        version = min(newest, highest)
        if version < max(lowest, request.MIN_VERSION):
            api = type(request).__name__.removesuffix("Request")
            message = f"the broker at {self._address} serves no version of {api} that we know"
            raise BrokerError(ErrorCode.UNSUPPORTED_VERSION, message)
        return version

    def _encode(self, request: Request[ResponseT], version: int) -> bytes:
        try:
            return framing.encode_request(request, version, self._correlation_id, self._client_id)
        except (EncodeError, UnicodeEncodeError) as error:
            raise ArgumentError(f"a name or value cannot be sent: {error}") from None

    def _exchange(self, request: Request[ResponseT], version: int) -> ResponseT:
        self._correlation_id = (self._correlation_id + 1) % 2**31
        self._socket.sendall(self._encode(request, version))
        (size,) = framing.SIZE.unpack(self._read(framing.SIZE.size))
        if not framing.SIZE.size <= size <= _MAX_RESPONSE_BYTES:
            raise ConnectionError("it does not speak Kafka's protocol in plain text")
        frame = self._read(size)
        if framing.response_correlation_id(frame) != self._correlation_id:
            raise ConnectionError("it answered a request that was not sent")
        try:
            return framing.decode_response(request.response_type(), frame, version)
        except DecodeError as error:
            raise ConnectionError(f"its answer is malformed: {error}") from None

    def _read(self, size: int) -> bytearray:
        buffer = bytearray(size)
        rest = memoryview(buffer)
        while rest:
            count = self._socket.recv_into(rest)
            if count == 0:
                fresh = self._correlation_id <= 2
                hint = " at once, as if it expects TLS or SASL" if fresh else ""
                raise ConnectionError(f"it closed the connection{hint}")
            rest = rest[count:]
        return buffer
