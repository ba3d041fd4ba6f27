"""Structures that have versions, and so an encoding."""

import struct
from collections.abc import Generator
from typing import ClassVar, Generic, Self, TypeVar

from tinybroker_protocol.codec.fields import Buffer
from tinybroker_protocol.codec.primitives import MAX_ELEMENTS, DecodeError
from tinybroker_protocol.codec.reader import Reader, build_reader, step_reader
from tinybroker_protocol.codec.structure import Structure
from tinybroker_protocol.codec.writer import StepWriter, Writer, build_writer, step_writer


class Message(Structure):
    """A request, a response or a stored record. Each version's code is compiled on first use."""

    API_KEY: ClassVar[int]
    MIN_VERSION: ClassVar[int]
    MAX_VERSION: ClassVar[int]
    FIRST_FLEXIBLE_VERSION: ClassVar[int] = 1 << 15  # Beyond any version.

    _readers: ClassVar[dict[int, Reader]]
    _writers: ClassVar[dict[int, Writer]]
    _step_writers: ClassVar[dict[int, StepWriter]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._readers = {}
        cls._writers = {}
        cls._step_writers = {}

    @classmethod
    def supports(cls, version: int) -> bool:
        return cls.MIN_VERSION <= version <= cls.MAX_VERSION

    @classmethod
    def decode(
        cls, buffer: Buffer, version: int, position: int = 0, max_elements: int = MAX_ELEMENTS
    ) -> Self:
        """Read a message, ignoring any bytes after it. `records` fields are views of `buffer`."""
        read = cls._readers.get(version)
        if read is None:
            if not cls.supports(version):
                raise DecodeError(f"{cls.__name__} has no version {version}")
            flexible = version >= cls.FIRST_FLEXIBLE_VERSION
            read = cls._readers[version] = build_reader(cls, version, flexible)
        message = object.__new__(cls)
        try:
            read(message, buffer, position, max_elements)
        except (IndexError, struct.error, DecodeError) as error:
            raise cls._unreadable(version, error) from None
        return message

    @classmethod
    def decode_in_steps(
        cls, buffer: Buffer, version: int, position: int = 0, max_elements: int = MAX_ELEMENTS
    ) -> Generator[None, None, Self]:
        """As `decode`, with a yield after every `ELEMENTS_PER_STEP` elements."""
        if not cls.supports(version):
            raise DecodeError(f"{cls.__name__} has no version {version}")
        read = step_reader(cls, version, version >= cls.FIRST_FLEXIBLE_VERSION)
        message = object.__new__(cls)
        try:
            yield from read(message, buffer, position, max_elements)
        except (IndexError, struct.error, DecodeError) as error:
            raise cls._unreadable(version, error) from None
        return message

    @classmethod
    def _unreadable(cls, version: int, error: Exception) -> DecodeError:
        if isinstance(error, DecodeError):
            return type(error)(f"{cls.__name__} v{version}: {error}")
        return DecodeError(f"{cls.__name__} v{version} is cut short")

    def encode(self, version: int) -> bytes:
        """The message's bytes, without the fields that this version lacks."""
        return b"".join(self.encode_parts(version))

    def encode_parts(self, version: int) -> list[Buffer]:
        """The same bytes in pieces, among which the `records` fields appear uncopied."""
        write = self._writers.get(version)
        if write is None:
            if not self.supports(version):
                raise ValueError(f"{type(self).__name__} has no version {version}")
            flexible = version >= self.FIRST_FLEXIBLE_VERSION
            write = self._writers[version] = build_writer(type(self), version, flexible)
        parts: list[Buffer] = []
        write(self, parts)
        return parts

    def write_in_steps(self, version: int, parts: list[Buffer]) -> Generator[None, None, None]:
        """Add those pieces to `parts`, which the caller may empty at each yield."""
        write = self._step_writers.get(version)
        if write is None:
            if not self.supports(version):
                raise ValueError(f"{type(self).__name__} has no version {version}")
            flexible = version >= self.FIRST_FLEXIBLE_VERSION
            write = self._step_writers[version] = step_writer(type(self), version, flexible)
        return write(self, parts)

    def encode_in_steps(self, version: int) -> Generator[None, None, bytes]:
        parts: list[Buffer] = []
        pieces = []
        for _ in self.write_in_steps(version, parts):
            pieces.append(b"".join(parts))
            parts.clear()
            yield
        return b"".join([*pieces, *parts])


ResponseT = TypeVar("ResponseT", bound=Message, covariant=True)


class Request(Message, Generic[ResponseT]):
    """A message that is answered by a `ResponseT` of the same version."""

    @classmethod
    def response_type(cls) -> type[ResponseT]:
        response: type[ResponseT] = cls.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]
        return response
