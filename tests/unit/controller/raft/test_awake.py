import asyncio

import pytest

from tests.support.clock import FakeClock
from tinybroker.controller.raft.awake import AwakeClock
from tinybroker.ports.tasks import Tasks


@pytest.fixture
def clocks():
    async def make():
        clock = FakeClock()
        return clock, AwakeClock(clock, Tasks(clock, lambda error: pytest.fail(repr(error))))

    return asyncio.run(make())


def test_time_counts_in_full_while_the_process_runs(clocks):
    clock, awake = clocks
    clock.advance(5030)
    assert awake.now_ms() == 5030


def test_an_hour_of_sleep_counts_as_a_moment_even_before_any_timer_has_fired(clocks):
    clock, awake = clocks
    clock.suspend(3_600_000)
    woken_ms = awake.now_ms()
    assert woken_ms < 200
    clock.advance(1000)
    assert awake.now_ms() == woken_ms + 1000
