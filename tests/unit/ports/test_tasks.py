import asyncio

import pytest

from tinybroker.ports.tasks import shielded


def test_a_shielded_future_that_fails_after_one_waiter_has_left_logs_nothing(caplog):
    async def main():
        inner = asyncio.get_running_loop().create_future()
        left, waiting = shielded(inner), shielded(inner)
        left.cancel()
        await asyncio.wait([left])
        inner.set_exception(KeyError())
        with pytest.raises(KeyError):
            await waiting

    asyncio.run(main())

    assert caplog.records == []
