"""An asyncio loop on virtual time, whose callbacks belong to processes that can be frozen."""

import asyncio
from collections import deque
from contextvars import Context, ContextVar, copy_context
from heapq import heappop, heappush

from tests.simulation.violation import Violation

OWNER = ContextVar("owner")
_MOST_CALLBACKS_IN_AN_INSTANT = 100_000


class Owner:
    """What a callback runs as. A task, and whatever it starts, inherits its owner."""

    def __init__(self, loop, name):
        self.loop = loop
        self.name = name
        self.parked = None
        self.context = Context()
        self.context.run(OWNER.set, self)

    def freeze(self):
        if self.parked is None:
            self.parked = []

    def thaw(self):
        parked, self.parked = self.parked, None
        self.loop.ready.extend(parked or ())


class Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback = callback
        self.arguments = arguments
        self.context = context

    def cancel(self):
        self.callback = self.arguments = None


class Loop(asyncio.AbstractEventLoop):
    """Time stands still while anything is ready, and then jumps to the next timer.

    `after_instant` is called before each jump. The first failure ends `run`.
    """

    def __init__(self):
        self.now_ms = 0.0
        self.ready = deque()
        self.failure = None
        self.after_instant = lambda: None
        self.tasks = {}
        self._timers = []
        self._sequence = 0

    def run(self, is_done):
        """Run until `is_done()`, a failure, or there is nothing left to wait for."""
        ready, timers = self.ready, self._timers
        while True:
            self.run_ready()
            self.after_instant()
            if self.failure is not None or is_done():
                return
            if ready:
                continue
            while timers and timers[0][2].callback is None:
                heappop(timers)
            if not timers:
                return
            now_ms = self.now_ms = timers[0][0]
            while timers and timers[0][0] == now_ms:
                ready.append(heappop(timers)[2])

    def run_ready(self):
        ready = self.ready
        for _ in range(_MOST_CALLBACKS_IN_AN_INSTANT):
            if not ready:
                return
            handle = ready.popleft()
            if handle.callback is None:
                continue
            owner = handle.context[OWNER]
            if owner.parked is not None:
                owner.parked.append(handle)
                continue
            try:
                handle.context.run(handle.callback, *handle.arguments)
            except Exception as error:
                self.fail(Violation.of("crash", f"a callback of {owner.name} raised", error))
        self.fail(Violation("spin", f"{owner.name} keeps running while no time passes"))

    def fail(self, error):
        if self.failure is None:
            self.failure = error

    def at(self, when_ms, context, callback, *arguments):
        handle = Handle(callback, arguments, context)
        self._sequence += 1
        heappush(self._timers, (when_ms, self._sequence, handle))
        return handle

    def time(self):
        return self.now_ms / 1000

    def call_soon(self, callback, *arguments, context=None):
        handle = Handle(callback, arguments, copy_context() if context is None else context)
        self.ready.append(handle)
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, context=None):
        """A task is kept until the end, so that a frozen one is not collected half-way."""
        task = asyncio.Task(coroutine, loop=self, context=context)
        self.tasks[task] = None
        return task

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        self.fail(Violation.of("crash", context["message"], context.get("exception")))
