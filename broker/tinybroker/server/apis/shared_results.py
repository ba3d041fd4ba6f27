"""Work that many clients ask for at once, done once."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from tinybroker.ports.slices import TimeAccount
from tinybroker.ports.tasks import Tasks, shielded

T = TypeVar("T")

KEPT_MS = 1000
_MOST_KEPT = 4


class SharedResults(Generic[T]):
    """The last few results, each kept for a moment. Nobody may change one."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._results: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, compute: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """`key` must name all that the result depends on. `compute` may pause, but not fail."""
        results = self._results
        if (task := results.get(key)) is None:
            if len(results) >= _MOST_KEPT:
                del results[next(iter(results))]
            task = results[key] = self._tasks.spawn_sliced(compute(), TimeAccount())
            task.add_done_callback(lambda _: self._tasks.later(KEPT_MS, lambda: self._forget(key)))
        return task.result() if task.done() else await shielded(task)

    def _forget(self, key: Hashable) -> None:
        self._results.pop(key, None)
