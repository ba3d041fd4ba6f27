"""The two directions of a connection's socket, each with its back-pressure."""

import asyncio

from tinybroker.ports.disk import Buffer
from tinybroker.ports.meter import Meter
from tinybroker.rpc.frames import FrameReader

_REQUESTS_PER_TURN = 64
_READ_AHEAD_REQUESTS = 8
_READ_AHEAD_BYTES = 1 << 20
_WRITE_AT_BYTES = 64 << 10


class RequestReader(FrameReader):
    """The frames that have arrived and not yet started. The socket is read only while few wait."""

    def __init__(self, transport: asyncio.Transport, max_bytes: int) -> None:
        super().__init__(max_bytes, _REQUESTS_PER_TURN)
        self.paused = False
        self._transport = transport

    @property
    def held_bytes(self) -> int:
        """What it keeps in memory while frames are waiting."""
        arrived_with = memoryview(self.frames[-1].obj).nbytes  # which a frame keeps alive
        return self.partial_bytes + max(sum(map(len, self.frames)), arrived_with)

    def regulate(self, *, read_ahead: bool) -> None:
        """Pause or resume the socket. Without `read_ahead`, one waiting frame is too many."""
        frames = self.frames
        enough = (
            self.uncut is not None
            or len(frames) >= (_READ_AHEAD_REQUESTS if read_ahead else 1)
            or sum(map(len, frames)) >= _READ_AHEAD_BYTES
        )
        if enough != self.paused and not self._transport.is_closing():
            self.paused = enough
            (self._transport.pause_reading if enough else self._transport.resume_reading)()


class ResponseWriter:
    """The responses of one turn, which leave in one write. None should start while it is paused."""

    def __init__(self, transport: asyncio.Transport, meter: Meter | None) -> None:
        self.paused = False
        self.unsent_bytes = 0  # in the transport, since it was paused
        self._transport = transport
        self._meter = meter
        self._parts: list[Buffer] = []
        self._size = 0

    def add(self, parts: list[Buffer]) -> None:
        self._parts += parts
        for part in parts:
            self._size += len(part)
        if self._size >= _WRITE_AT_BYTES:
            self.flush()

    def flush(self) -> None:
        parts, size = self._parts, self._size
        if not parts:
            return
        self._parts, self._size = [], 0
        if not self._transport.is_closing():
            self._transport.writelines(parts)
        if self.paused:  # the transport keeps the whole buffer until its end is sent
            self.unsent_bytes += size
        if self._meter is not None:
            self._meter.sent_bytes += size

    def discard(self) -> None:
        self._parts, self._size = [], 0
