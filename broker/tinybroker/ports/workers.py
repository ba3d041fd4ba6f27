"""Blocking work, kept off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from tinybroker.ports.isolation import IsolatedProcess

T = TypeVar("T")


class Workers(Protocol):
    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` elsewhere. It must not touch anything that the loop changes meanwhile."""

    async def run_isolated(self, work: Callable[[], T]) -> T:
        """Run `work` in another process, within limits of time and memory.

        It is for Python that may run long, which in a thread would fight the loop for the
        interpreter's lock. It and its result are pickled. Raises `isolation.IsolatedWorkError`.
        """

    def close(self) -> None:
        """Wait for the work that has begun, and drop the rest. Later work may follow."""


class ThreadWorkers:
    """Threads, each started when the others are busy.

    Every kind of work limits how many it takes, so that none has to wait for another.
    """

    THREADS = 48

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._isolated: IsolatedProcess | None = None

    async def run(self, work: Callable[[], T]) -> T:
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.THREADS, thread_name_prefix="tinybroker-worker")
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)

    async def run_isolated(self, work: Callable[[], T]) -> T:
        if self._isolated is None:
            from tinybroker.ports import isolation

            self._isolated = isolation.IsolatedProcess()
        return await self._isolated.run(work)

    def close(self) -> None:
        if self._isolated is not None:
            self._isolated.close()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
