"""Ends a test whose broker has crashed or whose time is up, even if it is blocked in a client."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

from tinybroker.local.supervisor import Supervisor
from tinybroker.ports.native import signals

_LOOK_S = 0.25

_checks: list[Callable[[], None]] = []  # the handler of the signal calls each, and any may raise


class _Interrupted(BaseException):
    """Not an `Exception`, which a client's retry loop would swallow."""


@contextlib.contextmanager
def failing_on_crash(supervisors: Sequence[Supervisor]) -> Iterator[None]:
    """Raise `CrashError` for a crash that the block has not been told of, whatever else it did."""
    __tracebackhide__ = True

    def crashed() -> bool:
        return any(each.history.unreported_crashes for each in supervisors)

    def check() -> None:
        if crashed():
            raise _Interrupted

    try:
        with interruptible(check) as interrupt:
            for each in supervisors:
                each.alarm = interrupt
            yield
    except KeyboardInterrupt:
        raise
    except BaseException:
        if not crashed():
            raise
    finally:
        for each in supervisors:
            each.alarm = None
    for each in supervisors:
        each.raise_crashes()


@contextlib.contextmanager
def watching(overdue: Callable[[], bool], end: Callable[[], None] | None) -> Iterator[None]:
    """Call `end` from another thread, whenever the block is found to be `overdue`."""
    over = threading.Event()

    def watch() -> None:
        while end is not None and not over.wait(_LOOK_S):
            if overdue():
                end()

    thread = threading.Thread(target=watch, name="tinybroker-watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextlib.contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[Callable[[], None] | None]:
    """Gives a function that makes this thread call `check`. Only a signal ends a blocking call."""
    before = signal.getsignal(signals.INTERRUPT)
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or before not in (signal.SIG_DFL, _on_signal):
        yield None
        return
    _checks.append(check)
    signal.signal(signals.INTERRUPT, _on_signal)
    try:
        yield signals.interrupt_main_thread
    finally:
        _checks.remove(check)
        signal.signal(signals.INTERRUPT, before)


def _on_signal(*_: object) -> None:
    __tracebackhide__ = True
    for check in _checks:
        check()
