import asyncio

import pytest

from tinybroker.coordinators.schemas.errors import RegistryError
from tinybroker.server.apis.schemas import waiting
from tinybroker_protocol.messages import SchemaCallRequest


@pytest.mark.parametrize(("limit", "most"), [("MAX_CALLS", 1), ("MAX_BODIES_BYTES", 3)])
def test_a_call_counts_until_it_ends_though_its_caller_has_gone(monkeypatch, limit, most):
    monkeypatch.setattr(waiting, limit, most)
    check, look_up = SchemaCallRequest(method="POST", body=b"{}"), SchemaCallRequest(method="GET")

    async def test():
        calls, release = waiting.WaitingCalls(), asyncio.Event()
        held = asyncio.create_task(release.wait())

        def quick():
            return asyncio.create_task(asyncio.sleep(0, "done"))

        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await calls.run(check, lambda: held)
        with pytest.raises(RegistryError, match="Too many"):
            await calls.run(check, quick)
        assert await calls.run(look_up, quick) == "done"
        release.set()
        await held
        assert await calls.run(check, quick) == "done"

    asyncio.run(test())
