"""The size prefix and the headers around requests and responses.

Encoders return a frame with its size prefix. Decoders take a frame without it.
"""

import struct
from collections.abc import Generator
from typing import TypeVar

from tinybroker_protocol.codec import Buffer, DecodeError, Message
from tinybroker_protocol.codec.primitives import (
    MAX_ELEMENTS,
    MAX_STRING_BYTES,
    fit_string,
    read_string,
)
from tinybroker_protocol.codec.reader import read_tags

SIZE = struct.Struct(">i")
REQUEST_HEAD = struct.Struct(">hhi")  # API key, version, correlation id

# Below this, copying a buffer costs less than handing it to the socket separately.
LARGE_PART_BYTES = 16 * 1024

_SIZED_REQUEST_HEAD = struct.Struct(">ihhih")  # ... and the length of the client id
_CLIENT_ID_LENGTH = struct.Struct(">8xh")
_CORRELATION_ID = struct.Struct(">i")
_SIZED_RESPONSE_HEAD = struct.Struct(">ii")
_SIZED_FLEXIBLE_RESPONSE_HEAD = struct.Struct(">iix")

# A client reads this response before it knows what the broker speaks, so its header never changes.
_API_VERSIONS_KEY = 18

MessageT = TypeVar("MessageT", bound=Message)


def encode_request(
    request: Message, version: int, correlation_id: int, client_id: str | None
) -> bytes:
    client = (client_id or "").encode()
    if len(client) > MAX_STRING_BYTES:
        client = fit_string(client, "client_id")
    tags = b"\0" if version >= request.FIRST_FLEXIBLE_VERSION else b""
    parts = [client, tags, *request.encode_parts(version)]
    size = _CLIENT_ID_LENGTH.size + sum(map(len, parts))
    length = -1 if client_id is None else len(client)
    head = _SIZED_REQUEST_HEAD.pack(size, request.API_KEY, version, correlation_id, length)
    return b"".join([head, *parts])


def decode_request(
    request_type: type[MessageT], frame: Buffer, version: int, max_elements: int = MAX_ELEMENTS
) -> tuple[str | None, MessageT]:
    """The client id and the request."""
    client_id, position = request_header(request_type, frame, version, max_elements)
    return client_id, request_type.decode(frame, version, position, max_elements)


def request_header(
    request_type: type[Message], frame: Buffer, version: int, max_elements: int
) -> tuple[str | None, int]:
    """The client id, and where the request begins."""
    client_id = None
    position = _CLIENT_ID_LENGTH.size
    if len(frame) < position:
        raise DecodeError("the request's header is cut short")
    (length,) = _CLIENT_ID_LENGTH.unpack_from(frame)
    if length >= 0:
        client_id = read_string(frame[position : position + length], "client_id")
        position += length
    if version >= request_type.FIRST_FLEXIBLE_VERSION:
        position = _skip_tags(frame, position, max_elements)
    return client_id, position


def encode_response(response: Message, version: int, correlation_id: int) -> bytes:
    body = b"".join(response.encode_parts(version))
    return _response_head(response, version, correlation_id, len(body)) + body


def response_parts(
    response: Message, version: int, correlation_id: int
) -> list[Buffer] | Generator[None, None, list[Buffer]]:
    """The frame in pieces: each value of `LARGE_PART_BYTES` or more as it is, the rest joined.

    For a response with more elements than one step writes, the further steps that give them.
    """
    parts: list[Buffer] = []
    steps = response.write_in_steps(version, parts)
    for _ in steps:
        return _finish_response(response, version, correlation_id, parts, steps)
    size = sum(map(len, parts))
    parts.insert(0, _response_head(response, version, correlation_id, size))
    return [b"".join(parts)] if size < LARGE_PART_BYTES else _join_small(parts)


def _finish_response(
    response: Message,
    version: int,
    correlation_id: int,
    parts: list[Buffer],
    steps: Generator[None, None, None],
) -> Generator[None, None, list[Buffer]]:
    pieces: list[Buffer] = []
    for _ in steps:
        pieces += _join_small(parts)
        parts.clear()
        yield
    pieces += _join_small(parts)
    return [_response_head(response, version, correlation_id, sum(map(len, pieces))), *pieces]


def _join_small(parts: list[Buffer]) -> list[Buffer]:
    pieces: list[Buffer] = []
    start = 0
    for index in [i for i, part in enumerate(parts) if len(part) >= LARGE_PART_BYTES]:
        pieces += (b"".join(parts[start:index]), parts[index])
        start = index + 1
    if start < len(parts):
        pieces.append(b"".join(parts[start:]))
    return pieces


def response_correlation_id(frame: Buffer) -> int:
    if len(frame) < _CORRELATION_ID.size:
        raise DecodeError("the response's header is cut short")
    correlation_id: int = _CORRELATION_ID.unpack_from(frame)[0]
    return correlation_id


def decode_response(response_type: type[MessageT], frame: Buffer, version: int) -> MessageT:
    position = _CORRELATION_ID.size
    flexible = version >= response_type.FIRST_FLEXIBLE_VERSION
    if flexible and response_type.API_KEY != _API_VERSIONS_KEY:
        position = _skip_tags(frame, position)
    return response_type.decode(frame, version, position)


def _response_head(response: Message, version: int, correlation_id: int, body_size: int) -> bytes:
    if version >= response.FIRST_FLEXIBLE_VERSION and response.API_KEY != _API_VERSIONS_KEY:
        return _SIZED_FLEXIBLE_RESPONSE_HEAD.pack(body_size + 5, correlation_id)
    return _SIZED_RESPONSE_HEAD.pack(body_size + 4, correlation_id)


def _skip_tags(frame: Buffer, position: int, most: int = MAX_ELEMENTS) -> int:
    try:
        if frame[position] == 0:
            return position + 1
        return read_tags(None, 0, frame, position, most)[0]
    except IndexError:
        raise DecodeError("the header is cut short") from None
