import asyncio
import os
import sys
import time
from functools import partial

import psutil
import pytest

from tests.support.waiting import eventually
from tinybroker.ports import isolation
from tinybroker.ports.isolation import IsolatedWorkError
from tinybroker.ports.workers import ThreadWorkers


def with_workers(test):
    async def run():
        workers = ThreadWorkers()
        try:
            return await test(workers)
        finally:
            workers.close()

    return asyncio.run(run())


def is_gone(pid):
    return not psutil.pid_exists(pid)


def test_one_other_process_does_the_work_and_ends_with_the_workers():
    async def test(workers):
        return await asyncio.gather(*(workers.run_isolated(os.getpid) for _ in range(3)))

    (pid,) = set(with_workers(test))
    assert pid != os.getpid() and is_gone(pid)


def test_work_that_fails_or_never_ends_is_reported_and_the_next_is_done(monkeypatch):
    failures = {"ValueError": partial(int, "x"), "process failed": partial(os._exit, 1)}
    if sys.platform == "linux":
        failures["1024 MiB"] = partial(bytearray, isolation.MEMORY_BYTES)

    async def test(workers):
        for message, work in failures.items():
            with pytest.raises(IsolatedWorkError, match=message):
                await workers.run_isolated(work)
        with monkeypatch.context() as patch, pytest.raises(IsolatedWorkError, match="took over"):
            patch.setattr(isolation, "DEADLINE_S", 0.05)
            await workers.run_isolated(partial(time.sleep, 60))
        return await workers.run_isolated(partial(int, "7"))

    assert with_workers(test) == 7


def test_an_idle_process_ends(monkeypatch):
    monkeypatch.setattr(isolation, "IDLE_S", 0.01)

    async def test(workers):
        await eventually(partial(is_gone, await workers.run_isolated(os.getpid)))
        return await workers.run_isolated(partial(int, "7"))

    assert with_workers(test) == 7
