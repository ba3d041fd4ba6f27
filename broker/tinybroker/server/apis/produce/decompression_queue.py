"""Validating costly batches off the loop, one at a time, since each may inflate to 128 MiB."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from tinybroker.ports.workers import Workers
from tinybroker.server.network.request_context import Peer
from tinybroker_protocol import records

_USUAL_RATIO = 32
_LEAST_USUAL_BYTES = 4 << 20
_MOST_ORPHANS = 2


class DecompressionQueue:
    """A batch that inflates far more than is usual queues twice, so others wait for one at most."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._turn = asyncio.Lock()
        self._unusual = asyncio.Lock()
        self._waiting: dict[asyncio.Task[Any], Peer] = {}

    async def validate(
        self, peer: Peer, size: int, validate: Callable[..., records.ValidBatch]
    ) -> records.ValidBatch:
        """`validate` is called with `max_decompressed_bytes`, the most that it may inflate to."""
        usual = max(_LEAST_USUAL_BYTES, size * _USUAL_RATIO)
        if usual < records.MAX_DECOMPRESSED_BYTES:
            try:
                work = partial(validate, max_decompressed_bytes=usual)
                return await self._run(peer, work, self._turn)
            except records.DecompressionLimitError:
                pass
        work = partial(validate, max_decompressed_bytes=records.MAX_DECOMPRESSED_BYTES)
        return await self._run(peer, work, self._unusual, self._turn)

    async def _run(
        self, peer: Peer, work: Callable[[], records.ValidBatch], *locks: asyncio.Lock
    ) -> records.ValidBatch:
        task = asyncio.current_task()
        assert task is not None
        async with AsyncExitStack() as held:
            self._waiting[task] = peer
            peer.on_close(self._shed_orphans)
            try:
                for lock in locks:
                    await held.enter_async_context(lock)
            finally:
                self._waiting.pop(task, None)
            return await self._workers.run(work)

    def _shed_orphans(self) -> None:
        """A producer with `acks=0` may write and hang up, but no budget counts its bytes then."""
        orphans = [task for task, peer in self._waiting.items() if peer.closed]
        for task in orphans[_MOST_ORPHANS:]:
            del self._waiting[task]
            task.cancel()
