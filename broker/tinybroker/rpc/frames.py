"""Cutting a byte stream into size-prefixed frames."""

import sys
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

    A frame that arrives in one piece is a view of that piece, and is never copied. Once
    `max_frames` are waiting, the rest stays `uncut` until the next `feed`, which may be of nothing.
    """

    __slots__ = ("_partial", "frames", "max_bytes", "max_frames", "uncut")

    def __init__(self, max_bytes: int, max_frames: int = sys.maxsize) -> None:
        self.max_bytes = max_bytes
        self.max_frames = max_frames
        self.uncut: memoryview | None = None
        self.frames: deque[memoryview] = deque()
        self._partial = bytearray()

    @property
    def partial_bytes(self) -> int:
        return len(self._partial)

    def clear(self) -> None:
        self.frames.clear()
        self.uncut = None
        self._partial = bytearray()

    def feed(self, data: bytes) -> None:
        """Add to `frames` every frame that `data` completes, without its size."""
        view = memoryview(data)
        if self.uncut is not None:
            view = memoryview(b"".join((self.uncut, view))) if data else self.uncut
            self.uncut = None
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
            if position < end and len(self.frames) >= self.max_frames:
                self.uncut = view[position:]
                return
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
