"""Coroutine twins of blocking methods, so that a test's own event loop goes on while they wait.

Each call has a thread of its own: in a pool, waits could fill every place and keep out the call
that would end them.
"""

import asyncio
import contextlib
import contextvars
import functools
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

B = TypeVar("B")
P = ParamSpec("P")
R = TypeVar("R")


class _AbandonedCall(BaseException):
    """Unwinds the thread of a cancelled call. No handler of errors may take it for a failure."""


class _ThreadCall:
    """What the thread of a call knows of the task that awaits it."""

    def __init__(self) -> None:
        self.cancelled = False
        self.handling = sys.exception()


_current: contextvars.ContextVar[_ThreadCall | None] = contextvars.ContextVar("call", default=None)


class AsyncTwin(Generic[B]):
    """The base of a class whose methods, made by `twin`, are those of a blocking object."""

    def __init__(self, blocking: B) -> None:
        self._blocking = blocking

    def __repr__(self) -> str:
        return f"{self._blocking!r}.aio"


def twin(
    method: Callable[Concatenate[B, P], R],
) -> Callable[Concatenate[AsyncTwin[B], P], Coroutine[Any, Any, R]]:
    """The method as a coroutine, with the same parameters, result and errors."""

    @functools.wraps(method)
    async def call(self: AsyncTwin[B], /, *arguments: P.args, **options: P.kwargs) -> R:
        __tracebackhide__ = True
        bound: Callable[P, R] = getattr(self._blocking, method.__name__)  # a subclass's, if any
        return await _in_thread(functools.partial(bound, *arguments, **options))

    return call


def stop_if_cancelled() -> None:
    """Blocking code calls this between its steps, where it can end and leave nothing half done."""
    call = _current.get()
    if call is not None and call.cancelled:
        raise _AbandonedCall


def handled_exception() -> BaseException | None:
    """The exception that the caller is handling, be it this thread or a task that awaits it."""
    call = _current.get()
    return sys.exception() if call is None else call.handling


def blocks_a_loop() -> bool:
    """Whether an event loop stands still for as long as this thread waits."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _in_thread(work: Callable[[], R]) -> R:
    """A cancellation returns at once. The thread ends at its next `stop_if_cancelled`."""
    __tracebackhide__ = True
    loop = asyncio.get_running_loop()
    call, ended = _ThreadCall(), asyncio.Event()
    results: list[R] = []
    errors: list[BaseException] = []

    def run() -> None:
        __tracebackhide__ = True
        _current.set(call)
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ended.set)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[run], name="tinybroker-aio", daemon=True)
    thread.start()
    try:
        await ended.wait()
    finally:
        call.cancelled = not ended.is_set()
    if errors:
        raise errors.pop()
    return results[0]
