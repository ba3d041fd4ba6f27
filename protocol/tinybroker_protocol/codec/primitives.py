"""Unsigned varints and strings, the limits of the encoding, and its errors."""

from tinybroker_protocol.codec.fields import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError

MAX_STRING_BYTES = 0x7FFF

# One byte on the wire can become an object of a hundred, so a frame's size is not bound enough.
# This counts the elements of all arrays in one message, and its tagged fields.
MAX_ELEMENTS = 1_000_000

# Of arrays of structures or strings, where a message is read or written in steps.
ELEMENTS_PER_STEP = 1000


class DecodeError(ValueError):
    """The bytes are not a message of that type and version."""


class ElementLimitError(DecodeError):
    """The message has more elements than the caller allows. It may be sound otherwise."""


class EncodeError(KafkaError):
    """A string does not fit the wire format. A peer's input can cause it, so it is expected."""


def read_varint(buffer: Buffer, position: int) -> tuple[int, int]:
    """An unsigned varint, and the position after it."""
    value = buffer[position]
    if value < 0x80:
        return value, position + 1
    byte = buffer[position + 1]
    if byte < 0x80:
        return value - 0x80 + byte * 0x80, position + 2
    value, position = value - 0x80 + (byte - 0x80) * 0x80, position + 2
    for shift in (14, 21, 28):
        byte = buffer[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DecodeError("a varint is longer than five bytes")


def varint(value: int) -> bytes:
    """The bytes of an unsigned varint."""
    if value < 0x80:
        return value.to_bytes()
    if value < 0x4000:
        return (value << 8 & 0x7F00 | 0x8000 | value >> 7).to_bytes(2)
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_string(data: Buffer, name: str) -> str:
    """Decode as Kafka does, replacing what is not UTF-8, if the result can be written again."""
    if len(data) <= MAX_STRING_BYTES:
        text = str(data, "utf-8", "replace")
        if len(text.encode()) <= MAX_STRING_BYTES:
            return text
    raise DecodeError(f"{name} is longer than {MAX_STRING_BYTES} bytes")


def fit_string(data: bytes, name: str) -> bytes:
    """Cut an overlong error message, which may quote a peer's input. Refuse any other string."""
    if name.endswith("error_message"):
        return data[:MAX_STRING_BYTES].decode(errors="ignore").encode()
    problem = f"{name} takes {len(data)} bytes, and a string may take {MAX_STRING_BYTES}"
    raise EncodeError(ErrorCode.UNKNOWN_SERVER_ERROR, problem)
