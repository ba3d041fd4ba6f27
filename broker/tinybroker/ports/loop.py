"""The event loop of a node: libuv's where there is one, or else asyncio's own."""

import asyncio

from tinybroker import real_time
from tinybroker.ports.native import sockets

_REUSED_BUFFER_BYTES = 8 << 20


class _RealTimeLoop(asyncio.SelectorEventLoop):
    """Like uvloop, it goes on while a test freezes Python's clocks."""

    def time(self) -> float:
        return real_time.monotonic()


def new_event_loop() -> asyncio.AbstractEventLoop:
    # glibc hands large buffers back to the kernel as they are freed, and faulting the next one in
    # costs more than filling it. Having once freed a block, it keeps up to twice that much instead.
    bytes(_REUSED_BUFFER_BYTES)
    try:
        return sockets.new_libuv_loop()
    except ImportError:
        return _RealTimeLoop()
