"""New producer ids, from blocks that the controller gives to one node only."""

import asyncio
from collections.abc import Awaitable, Callable

from tinybroker.ports.tasks import Tasks, shielded
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import AllocateProducerIdsRequest, AllocateProducerIdsResponse

AskController = Callable[[AllocateProducerIdsRequest, int], Awaitable[AllocateProducerIdsResponse]]

_TIMEOUT_MS = 5000


class OutOfIds(Exception):
    """The block is used up."""


class ProducerIdManager:
    """Hands out this node's block, and asks for the next when it is used up."""

    def __init__(self, node_id: int, tasks: Tasks, ask: AskController) -> None:
        self._node_id = node_id
        self._tasks = tasks
        self._ask = ask
        self._unused = iter(range(0))
        self._refill: asyncio.Task[bool] | None = None

    async def take(self) -> int:
        while True:
            try:
                return self.take_now()
            except OutOfIds:
                await self.refill()

    def take_now(self) -> int:
        producer_id = next(self._unused, None)
        if producer_id is None:
            raise OutOfIds
        return producer_id

    async def refill(self) -> None:
        """Raises COORDINATOR_LOAD_IN_PROGRESS, which clients retry, while no controller answers."""
        if self._refill is None or self._refill.done():
            self._refill = self._tasks.spawn(self._get_block())
        if not await shielded(self._refill):
            raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)

    async def _get_block(self) -> bool:
        request = AllocateProducerIdsRequest(broker_id=self._node_id, broker_epoch=-1)
        try:
            block = await self._ask(request, _TIMEOUT_MS)
        except KafkaError:
            return False
        start = block.producer_id_start
        self._unused = iter(range(start, start + block.producer_id_len))
        return True
