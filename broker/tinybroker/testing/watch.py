"""Ends a test whose broker has crashed, even while it is blocked in a Kafka client."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

from tinybroker.testing.supervisor import Supervisor


class _Interrupted(BaseException):
    """Not an `Exception`, which a client's retry loop would swallow."""


@contextlib.contextmanager
def failing_on_crash(supervisors: Sequence[Supervisor]) -> Iterator[None]:
    """Raise `CrashError` for a crash that the block has not been told of, whatever else it did."""
    __tracebackhide__ = True

    def crashed() -> bool:
        return any(each.observer.unreported for each in supervisors)

    try:
        with _interruptible(crashed) as interrupt:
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
def _interruptible(wanted: Callable[[], bool]) -> Iterator[Callable[[], None] | None]:
    """Only a signal ends a blocking call. SIGURG is ignored by default, so a late one is safe."""
    thread = threading.current_thread()
    if (
        not hasattr(signal, "SIGURG")
        or thread is not threading.main_thread()
        or signal.getsignal(signal.SIGURG) != signal.SIG_DFL
    ):
        yield None
        return

    def on_signal(*_: object) -> None:
        if wanted():
            raise _Interrupted

    ident = threading.get_ident()
    signal.signal(signal.SIGURG, on_signal)
    try:
        yield lambda: signal.pthread_kill(ident, signal.SIGURG)
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL)
