"""Logging what holds the event loop, in a process that runs nothing but a node."""

import asyncio
import logging
import time
from itertools import islice, takewhile
from traceback import walk_stack
from types import FrameType

from tinybroker.ports.native import signals
from tinybroker.server.network.request_context import RequestContext

logger = logging.getLogger(__name__)

LONG_TURN_S = 0.1
_TICK_S = 0.025
_FRAMES_SHOWN = 6


class LongTurnLog:
    """Each tick of the loop puts off an alarm, which therefore interrupts only a long turn.

    Make it on the loop, in the main thread. Close it before the process ends, or the alarm will.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._doing = ""
        self._tick_s, self._cpu_s = time.monotonic(), time.thread_time()
        self._alarm = signals.Alarm(self._interrupted)
        self._tick()

    def close(self) -> None:
        self._timer.cancel()
        self._alarm.close()

    def _tick(self) -> None:
        self._alarm.set(LONG_TURN_S)
        self._timer = self._loop.call_later(_TICK_S, self._tick)
        now_s, cpu_s = time.monotonic(), time.thread_time()
        took_s, used_s = now_s - self._tick_s, cpu_s - self._cpu_s
        self._tick_s, self._cpu_s = now_s, cpu_s
        doing, self._doing = self._doing, ""
        if doing:
            # With little CPU it waited: for a disk, or for a machine that is busy.
            level = logging.WARNING if used_s >= LONG_TURN_S else logging.INFO
            text = "A turn of the event loop took %d ms, with %d ms of CPU, %s"
            logger.log(level, text, 1000 * took_s, 1000 * used_s, doing)

    def _interrupted(self, frame: FrameType | None) -> None:
        self._doing = _describe(frame) if frame else ""


def _describe(frame: FrameType) -> str:
    """Nothing if the loop was between callbacks, as when an idle process is stopped."""
    stack = takewhile(lambda each: not _is_the_loop(each[0]), walk_stack(frame))
    frames = [(each, line) for each, line in stack if _module(each).startswith("tinybroker")]
    if not frames:
        return ""
    places = (f"{_module(each)}.{each.f_code.co_name}:{line}" for each, line in frames)
    text = f"in {' < '.join(islice(places, _FRAMES_SHOWN))}"
    for each, _ in frames:
        if isinstance(context := each.f_locals.get("context"), RequestContext):
            client = f"{context.client_id[:100]!r} at {context.client_host}"
            return f"for API key {context.api_key} of {client}, {text}"
    return text


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_the_loop(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_run_once" or _module(frame) == "asyncio.runners"
