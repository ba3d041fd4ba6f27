import asyncio
import random
from functools import partial

from tests.support.clock import FakeClock
from tinybroker.ports.timeouts import Timeouts


def test_each_expires_at_its_deadline_unless_it_was_cancelled():
    async def play():
        clock, source = FakeClock(), random.Random(0)
        timeouts = Timeouts(clock.monotonic_ms, clock.call_later)
        pending, deadlines, expired = {}, {}, {}

        def expire(number):
            expired[number] = clock.monotonic_ms()

        for number in range(3000):
            delay_ms = source.choice([1, 7, 500, 30_000])
            pending[number] = timeouts.add(delay_ms, partial(expire, number))
            deadlines[number] = clock.monotonic_ms() + delay_ms
            if source.random() < 0.8:
                cancelled = source.choice(list(pending))
                pending.pop(cancelled).cancel()
                if cancelled not in expired:
                    del deadlines[cancelled]
            clock.advance(source.randrange(3))
        clock.advance(30_000)
        assert expired == deadlines
        assert list(expired) == sorted(expired, key=lambda number: (expired[number], number))

    asyncio.run(play())


def test_cancelled_ones_take_no_timer_and_do_not_pile_up():
    async def play():
        clock, delays = FakeClock(), []

        def later(delay_ms, callback):
            delays.append(delay_ms)
            return clock.call_later(delay_ms, callback)

        timeouts = Timeouts(clock.monotonic_ms, later)
        for _ in range(10_000):
            timeouts.add(500, print).cancel()
        assert delays == [500]
        assert len(timeouts._heap) < 100

    asyncio.run(play())
