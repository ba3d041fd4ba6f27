"""An asyncio loop on virtual time, whose callbacks belong to processes that can be frozen."""

import asyncio
from collections import deque
from contextvars import Context, ContextVar, copy_context
from functools import partial
from heapq import heappop, heappush
from itertools import count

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


class Handle(list):
    """A context, and a callback with its arguments. A list, so that making one runs no Python."""

    __slots__ = ()
    cancel = list.clear


class Loop(asyncio.AbstractEventLoop):
    """Time stands still while anything is ready, and then jumps to the next timer.

    `after_instant` is called before each jump. The first failure ends `run`.
    """

    def __init__(self):
        self.now_ms = 0.0
        self.ready = deque()
        self.failure = None
        self.after_instant = lambda: None
        self.tasks = []
        self.create_future = partial(asyncio.Future, loop=self)
        self._timers = []
        self._sequence = count()
        self._most_tasks = 0

    def run(self, is_done):
        """Run until `is_done()`, a failure, or there is nothing left to wait for."""
        ready, timers, run_ready = self.ready, self._timers, self.run_ready
        while True:
            run_ready()
            self.after_instant()
            if self.failure is not None or is_done():
                return
            if ready:
                continue
            while timers and not timers[0][2]:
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
            if not handle:
                continue
            context, call = handle
            owner = context[OWNER]
            if owner.parked is not None:
                owner.parked.append(handle)
                continue
            try:
                context.run(*call)
            except Exception as error:
                self.fail(Violation.of("crash", f"a callback of {owner.name} raised", error))
        self.fail(Violation("spin", f"{owner.name} keeps running while no time passes"))

    def fail(self, error):
        if self.failure is None:
            self.failure = error

    def at(self, when_ms, context, *call):
        handle = Handle((context, call))
        heappush(self._timers, (when_ms, next(self._sequence), handle))
        return handle

    def after(self, delay_ms, callback):
        """A `FakeClock`'s timer. Some time always passes, so that a loop of them is no spin."""
        handle = Handle((copy_context(), (callback,)))
        when_ms = self.now_ms + (delay_ms if delay_ms > 0.01 else 0.01)
        heappush(self._timers, (when_ms, next(self._sequence), handle))
        return handle

    def time(self):
        return self.now_ms / 1000

    def call_soon(self, *call, context=None):
        handle = Handle((copy_context() if context is None else context, call))
        self.ready.append(handle)
        return handle

    def create_task(self, coroutine, *, context=None):
        """A task is kept until it has ended well, so that a frozen one is not collected."""
        if len(self.tasks) > self._most_tasks:
            self.tasks = [t for t in self.tasks if not t.done() or t.cancelled() or t.exception()]
            self._most_tasks = len(self.tasks) + 200
        task = asyncio.Task(coroutine, loop=self, context=context)
        self.tasks.append(task)
        return task

    get_debug = bool  # every future asks, and this says False without a Python call

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        self.fail(Violation.of("crash", context["message"], context.get("exception")))
