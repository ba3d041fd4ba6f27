"""Blocking work, kept off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


class Workers(Protocol):
    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` elsewhere. It must not touch anything that the loop changes meanwhile."""

    def close(self) -> None:
        """Wait for the work that has begun, and drop the rest. Later work may follow."""


class ThreadWorkers:
    """A few threads, started on first use. Each caller awaits its work, which bounds the queue."""

    THREADS = 4

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None

    async def run(self, work: Callable[[], T]) -> T:
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.THREADS, thread_name_prefix="tinybroker-worker")
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
