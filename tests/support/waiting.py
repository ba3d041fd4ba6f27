"""Waiting for a condition, so that no test needs a fixed pause."""

import asyncio
import time

POLL_INTERVAL_S = 0.02


def wait_until(condition, what="the condition", timeout=60):
    """Return the first true value of `condition()`, or fail and name what never came."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; the last value was {value!r}")
        time.sleep(POLL_INTERVAL_S)
    return value


async def eventually(condition):
    """As `wait_until`, for a test that runs on an event loop."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)
