"""A message as it is stored: behind its version and a checksum."""

from struct import Struct
from typing import TypeVar

from tinybroker.errors import StartupError
from tinybroker.log.storage.files import read_file, write_atomically
from tinybroker.ports.disk import Disk
from tinybroker_protocol import records
from tinybroker_protocol.codec import Message
from tinybroker_protocol.errors import ErrorCode, KafkaError

MessageT = TypeVar("MessageT", bound=Message)

_HEAD = Struct(">hI")


def seal(message: Message) -> bytes:
    body = message.encode(message.MAX_VERSION)
    return _HEAD.pack(message.MAX_VERSION, records.crc32c(body)) + body


def unseal(kind: type[MessageT], content: bytes, source: str) -> MessageT:
    """Raises `StartupError`, naming `source`: a node cannot go on without what was stored."""
    body = memoryview(content)[_HEAD.size :]
    version, crc = _HEAD.unpack_from(content) if body else (0, None)
    if crc != records.crc32c(body):
        raise StartupError(f"{source} is damaged: its checksum does not match")
    if not kind.supports(version):
        raise StartupError(f"{source} has format {version}, which needs a newer tinybroker")
    return kind.decode(body, version)


def load(disk: Disk, path: str, kind: type[MessageT]) -> MessageT | None:
    """None if there is no such file."""
    try:
        content = read_file(disk, path)
    except OSError as error:
        raise StartupError(f"cannot read {path!r}: {error.strerror}") from None
    return None if content is None else unseal(kind, content, repr(path))


def save(disk: Disk, path: str, content: bytes) -> None:
    """Replace a file atomically and durably. Raises `KafkaError`."""
    try:
        write_atomically(disk, path, content)
    except OSError as error:
        message = f"cannot write {path!r}: {error.strerror}"
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message) from None
