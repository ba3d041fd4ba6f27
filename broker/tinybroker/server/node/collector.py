"""Pacing the garbage collector, in a process that runs nothing but a node."""

import asyncio
import gc
import time

_NEVER = 1 << 30
_INTERVAL_S = 2.0
_SHORTEST_FULL_INTERVAL_S = 5.0
_INTERVAL_PER_PASS = 200
_LONG_PASS_S = 0.05
_LONG_PASS_INTERVAL_S = 300.0


def pace_collector() -> None:
    """Call this on the loop, once the node has started.

    Python makes a full pass whenever the heap has grown by a quarter, which is in the middle of
    the longest turns: those that create or move thousands of partitions. Here a pass has a turn
    of its own, and mostly looks only at what is new since the last. A full pass cannot be cut into
    slices, so one that would be long is rare. Young garbage is collected as usual.
    """
    loop = asyncio.get_running_loop()
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)

    def collect(full_pass_s: float, last_full_s: float) -> None:
        """`full_pass_s` is the most that a full pass would take."""
        full_pass_s += _timed_pass()
        if loop.time() - last_full_s >= _full_interval_s(full_pass_s):
            gc.unfreeze()
            full_pass_s, last_full_s = _timed_pass(), loop.time()
        gc.freeze()
        loop.call_later(_INTERVAL_S, collect, full_pass_s, last_full_s)

    loop.call_later(_INTERVAL_S, collect, 0.0, loop.time())


def _full_interval_s(pass_s: float) -> float:
    if pass_s >= _LONG_PASS_S:
        return _LONG_PASS_INTERVAL_S
    return max(_SHORTEST_FULL_INTERVAL_S, _INTERVAL_PER_PASS * pass_s)


def _timed_pass() -> float:
    started_s = time.thread_time()
    gc.collect()
    return time.thread_time() - started_s
