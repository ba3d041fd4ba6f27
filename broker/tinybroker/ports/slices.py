"""Long work on the event loop, cut into slices between which everything else runs.

A coroutine marks with `await pause()` where it may be interrupted, and `SliceScheduler.run` decides
whether it is. So the work needs no clock, and a pause that is not taken costs under a microsecond.
"""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator, Iterable
from heapq import heappop, heappush
from itertools import count
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

ROUND_S = 0.005  # for all sliced work together, in one round of the loop
STEP_S = 0.001  # for one piece of work, before the others get their turn
MOST_LONG_JOBS = 8
_LONG_JOB_S = 0.005
_WOKEN_PER_ROUND = 64


@types.coroutine
def pause() -> Generator[None, None, None]:
    """Let others run, if this work has had its time. Any state may have changed afterwards.

    Outside `SliceScheduler.run` it always lets them.
    """
    yield


@types.coroutine
def in_slices(steps: Generator[None, None, T]) -> Generator[None, None, T]:
    """The result of a generator that knows nothing of the loop. Each of its yields is a pause."""
    return (yield from steps)


def at_once(steps: Generator[None, None, T]) -> T:
    """The same result without a pause, where the work is known to be small."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


class Paced(Generic[T]):
    """For `async for`: the items as they are now, with a pause before each."""

    __slots__ = ("_items",)

    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(list(items))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        for item in self._items:
            await pause()
            return item
        raise StopAsyncIteration


class TimeAccount:
    """Whom work is charged to: one connection, or one activity of the node.

    Work for the node itself, or for another node, waits only where it pauses.
    """

    __slots__ = ("is_node", "spent_s", "used_s")

    def __init__(self, *, is_node: bool = False) -> None:
        self.is_node = is_node
        self.spent_s = 0.0
        self.used_s = 0.0  # its place among the others, which idleness raises too


class SliceScheduler:
    """Shares `ROUND_S` of each round of the loop. The account that has used least goes first.

    An account saves nothing up while it is idle. Few of clients' long jobs advance at a time, since
    each holds a half-built answer in memory.
    """

    def __init__(
        self, soon: Callable[[Callable[[], object]], None], now: Callable[[], float]
    ) -> None:
        self._soon = soon
        self._now = now
        self._left_s = ROUND_S
        self._floor_s = 0.0  # where an account starts that has been idle
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = count()
        self._round_due = False
        self._long_jobs = asyncio.Semaphore(MOST_LONG_JOBS)

    @types.coroutine
    def run(
        self, work: Coroutine[Any, Any, T], account: TimeAccount | None = None
    ) -> Generator[Any, None, T]:
        """Await `work`, and charge its every step to `account`, by default one of the node's."""
        account = account or TimeAccount(is_node=True)
        now, paused, is_long, job_s = self._now, False, False, 0.0
        failure: BaseException | None = None
        try:
            while True:
                try:
                    if failure is None and (paused or not account.is_node):
                        if job_s >= _LONG_JOB_S and not (is_long or account.is_node):
                            is_long = yield from self._long_jobs.acquire().__await__()
                        if self._round_due or self._left_s <= 0:
                            yield from self._wait_for_turn(account)
                        else:  # nobody competes, so no debt is kept
                            self._floor_s = max(self._floor_s, account.used_s)
                except asyncio.CancelledError as error:
                    failure = error
                started_s = now()
                try:
                    awaited = work.send(None) if failure is None else work.throw(failure)
                    while awaited is None and now() - started_s < STEP_S:
                        awaited = work.send(None)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                finally:
                    failure, took_s = None, now() - started_s
                    self._left_s -= took_s
                    account.spent_s += took_s
                    account.used_s = max(account.used_s, self._floor_s) + took_s
                paused = awaited is None
                job_s = job_s + took_s if paused else 0.0
                if not paused:
                    if is_long:
                        is_long = False
                        self._long_jobs.release()
                    try:
                        yield awaited
                    except (Exception, asyncio.CancelledError) as error:
                        failure = error
        finally:
            if is_long:
                self._long_jobs.release()
            work.close()

    def _wait_for_turn(self, account: TimeAccount) -> Generator[Any, None, None]:
        place_s, arrival = max(account.used_s, self._floor_s), next(self._arrivals)
        while True:
            turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            heappush(self._waiting, (place_s, arrival, turn))
            if not self._round_due:
                self._round_due = True
                self._soon(self._round)
            yield from turn.__await__()
            if account.used_s - place_s > STEP_S / 2:  # its other jobs have had this turn
                place_s = account.used_s
            elif self._left_s > 0:  # or those woken before it have used up the round
                self._floor_s = max(self._floor_s, place_s)
                return

    def _round(self) -> None:
        self._left_s = ROUND_S
        for _ in range(min(len(self._waiting), _WOKEN_PER_ROUND)):
            turn = heappop(self._waiting)[2]
            if not turn.done():
                turn.set_result(None)
        self._round_due = bool(self._waiting)
        if self._round_due:
            self._soon(self._round)
