"""The calls that one end of the registry holds, and their bound."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from tinybroker.config.broker import MIB
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker_protocol.messages import SchemaCallRequest

T = TypeVar("T")

MAX_CALLS = 512  # of those that may need a check, and as many of the others
MAX_BODIES_BYTES = 32 * MIB


def may_need_a_check(request: SchemaCallRequest) -> bool:
    return request.method != "GET" or "format=" in request.query


class WaitingCalls:
    """A call runs to its end, and counts until then, even if its caller has gone."""

    def __init__(self) -> None:
        self._counts = {False: 0, True: 0}
        self._bodies_bytes = 0

    async def run(self, request: SchemaCallRequest, start: Callable[[], "asyncio.Task[T]"]) -> T:
        """Raises `RegistryError` if there is no room."""
        kind, size = may_need_a_check(request), len(request.body)
        if self._counts[kind] >= MAX_CALLS or self._bodies_bytes + size > MAX_BODIES_BYTES:
            message = "Too many calls wait for the registry. Try again"
            raise RegistryError(RegistryCode.TOO_MANY_REQUESTS, message)

        def count(change: int) -> None:
            self._counts[kind] += change
            self._bodies_bytes += change * size

        count(1)
        task = start()
        task.add_done_callback(lambda _: count(-1))
        return await asyncio.shield(task)
