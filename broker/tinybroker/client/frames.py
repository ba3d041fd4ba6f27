"""Cutting a byte stream into size-prefixed frames."""

from collections import deque

from tinybroker_protocol.framing import SIZE

_PREFIX = SIZE.size


class FrameSizeError(Exception):
    """The stream announces a frame that cannot be accepted."""

    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"a frame of {size} bytes is announced, and the limit is {limit}")
        self.prefix = SIZE.pack(size)


class FrameReader:
    """Holds only bytes that have arrived, whatever size was announced.

    A frame that arrives in one piece is a view of that piece, and is never copied.
    """

    __slots__ = ("_partial", "frames", "max_bytes")

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.frames: deque[memoryview] = deque()
        self._partial = bytearray()

    @property
    def partial_bytes(self) -> int:
        return len(self._partial)

    def feed(self, data: bytes) -> None:
        """Add to `frames` every frame that `data` completes, without its size."""
        view = memoryview(data)
        position = self._complete_partial(view) if self._partial else 0
        end = len(view)
        while end - position >= _PREFIX:
            (size,) = SIZE.unpack_from(view, position)
            if not 0 <= size <= self.max_bytes:
                raise FrameSizeError(size, self.max_bytes)
            after = position + _PREFIX + size
            if after > end:
                break
            self.frames.append(view[position + _PREFIX : after])
            position = after
        if position < end:
            self._partial += view[position:]

    def _complete_partial(self, view: memoryview) -> int:
        partial = self._partial
        used = min(max(0, _PREFIX - len(partial)), len(view))
        partial += view[:used]
        if len(partial) < _PREFIX:
            return used
        (size,) = SIZE.unpack_from(partial)
        if not 0 <= size <= self.max_bytes:
            raise FrameSizeError(size, self.max_bytes)
        missing: int = _PREFIX + size - len(partial)
        partial += view[used : used + missing]
        if len(partial) < _PREFIX + size:
            return len(view)
        self.frames.append(memoryview(partial).toreadonly()[_PREFIX:])
        self._partial = bytearray()
        return used + missing
