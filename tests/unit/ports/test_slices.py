"""Sliced work, on a clock that only the work moves."""

import asyncio
from collections import Counter

import pytest

from tests.support.clock import FakeClock
from tinybroker.ports.slices import MOST_LONG_JOBS, ROUND_S, STEP_S, Paced, TimeAccount, pause
from tinybroker.ports.tasks import Tasks

ITEM_S = STEP_S / 8


class Loop:
    """`done` has the name of each item of work, and the round of the loop that it fell in."""

    def __init__(self):
        self.now_s, self.round, self.done = 0.0, 0, []
        clock = FakeClock()
        clock.precise_s = lambda: self.now_s
        self.tasks = Tasks(clock, lambda error: pytest.fail(repr(error)))
        self._count_round()

    def _count_round(self):
        self.round += 1
        asyncio.get_running_loop().call_soon(self._count_round)

    async def work(self, name, items):
        async for _ in Paced(range(items)):
            self.now_s += ITEM_S
            self.done.append((name, self.round))
        return name

    def start(self, name, items, account=None):
        return self.tasks.spawn_sliced(self.work(name, items), account or TimeAccount())

    def names(self):
        return [name for name, _ in self.done]

    async def until(self, count):
        while len(self.done) < count:
            await asyncio.sleep(0)


def on_a_loop(test):
    async def main():
        await test(Loop())

    return lambda: asyncio.run(main())


@on_a_loop
async def test_a_round_is_bounded_whether_jobs_are_few_and_long_or_many_and_short(loop):
    jobs = [loop.start(n, 1000) for n in range(3)] + [loop.start(n, 2) for n in range(3, 1000)]
    assert await asyncio.gather(*jobs) == list(range(1000))
    per_round = Counter(number for _, number in loop.done)
    assert max(per_round.values()) * ITEM_S <= ROUND_S + 2 * STEP_S
    assert loop.round < 3 * len(loop.done) * ITEM_S / ROUND_S


@on_a_loop
async def test_short_work_is_not_interrupted(loop):
    await loop.start("short", 6)
    assert len({number for _, number in loop.done}) == 1


@on_a_loop
async def test_a_light_client_goes_ahead_of_those_that_have_had_their_time(loop):
    heavy = [loop.start(n, 200) for n in range(50)]
    await loop.until(3000)
    asked = loop.round
    await loop.start("light", 1)
    assert dict(loop.done)["light"] - asked <= 4
    await asyncio.gather(*heavy)


@on_a_loop
async def test_a_client_gains_nothing_by_many_jobs_nor_by_having_been_idle(loop):
    greedy = TimeAccount()
    jobs = [loop.start("greedy", 1000, greedy) for _ in range(4)]
    await loop.until(1000)
    await loop.start("late", 500)
    meanwhile = loop.names()[loop.names().index("late") :].count("greedy")
    assert 250 <= meanwhile <= 1000
    await asyncio.gather(*jobs)


@on_a_loop
async def test_few_long_jobs_advance_at_a_time(loop):
    jobs = [loop.start(n, 400) for n in range(3 * MOST_LONG_JOBS)]
    await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
    assert sum(count > 100 for count in Counter(loop.names()).values()) == MOST_LONG_JOBS
    await asyncio.gather(*jobs)


@on_a_loop
async def test_a_node_waits_only_where_it_pauses(loop):
    async def answer():
        return loop.round

    jobs = [loop.start(n, 8) for n in range(200)]
    await loop.until(100)
    asked = loop.round
    assert await loop.tasks.spawn_sliced(answer()) == asked + 1
    await asyncio.gather(*jobs)


@on_a_loop
async def test_cancellation_reaches_the_work_wherever_it_waits_and_frees_its_place(loop):
    ended = []

    async def job(wait):
        try:
            await wait()
        except asyncio.CancelledError:
            await pause()
            ended.append(wait)
            raise

    waits = [asyncio.Event().wait] + [lambda: loop.work("endless", 10_000)] * 2 * MOST_LONG_JOBS
    jobs = [loop.tasks.spawn_sliced(job(wait), TimeAccount()) for wait in waits]
    await loop.until(2000)
    for each in jobs:
        each.cancel()
    await asyncio.wait(jobs)
    assert len(ended) == len(waits) and all(each.cancelled() for each in jobs)
    assert await loop.start("next", 200) == "next"
