"""Pacing the garbage collector, in a process that runs nothing but a node."""

import asyncio
import gc
import time

_NEVER = 1 << 30
_SHORTEST_INTERVAL_S = 5.0
_INTERVAL_PER_PASS = 200


def pace_collector() -> None:
    """Call this on the loop, once the node has started.

    Python makes a full pass whenever the heap has grown by a quarter, which is in the middle of
    the longest turns: those that create or move thousands of partitions. Here a pass has a turn
    of its own, and half a percent of the time at most. Young garbage is collected as usual.
    """
    loop = asyncio.get_running_loop()
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)

    def collect() -> None:
        started_s = time.thread_time()
        gc.collect()
        pass_s = time.thread_time() - started_s
        loop.call_later(max(_SHORTEST_INTERVAL_S, _INTERVAL_PER_PASS * pass_s), collect)

    loop.call_later(_SHORTEST_INTERVAL_S, collect)
