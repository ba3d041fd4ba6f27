"""The machine's clocks, whatever a test has done to Python's.

freezegun replaces the functions of `time` but for `clock_gettime`. time-machine changes them in
place, that one too where it is asked for the calendar, so then the C library is asked instead.
Windows has no such function, so there the system is always asked.
"""

import functools
import sys
from collections.abc import Callable
from time import sleep as sleep

monotonic: Callable[[], float]
"""Seconds, for deadlines. All processes of a machine agree on them."""

if sys.platform == "win32":
    import ctypes

    _kernel, _frequency = ctypes.PyDLL("kernel32"), ctypes.c_int64()
    _kernel.QueryPerformanceFrequency(ctypes.byref(_frequency))
    _MS_FROM_1601_TO_1970 = 11_644_473_600_000

    def _read(clock: Callable[[object], object]) -> int:
        ticks = ctypes.c_int64()
        clock(ctypes.byref(ticks))
        return ticks.value

    def _read_counter() -> float:
        return _read(_kernel.QueryPerformanceCounter) / _frequency.value

    monotonic = _read_counter

    def wall_ms() -> int:
        return _read(_kernel.GetSystemTimePreciseAsFileTime) // 10_000 - _MS_FROM_1601_TO_1970

else:
    from time import CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime, clock_gettime_ns

    monotonic = functools.partial(clock_gettime, CLOCK_MONOTONIC)

    def wall_ms() -> int:
        """Milliseconds since the Unix epoch."""
        if "_time_machine" in sys.modules:
            return _libc_clock()()
        return clock_gettime_ns(CLOCK_REALTIME) // 1_000_000

    @functools.cache
    def _libc_clock() -> Callable[[], int]:
        """time-machine's own way out raises if another thread ends the travel meanwhile."""
        import ctypes

        read, timespec = ctypes.PyDLL(None).clock_gettime, ctypes.c_long * 2

        def read_ms() -> int:
            now = timespec()
            read(CLOCK_REALTIME, now)
            return int(now[0] * 1000 + now[1] // 1_000_000)

        return read_ms
