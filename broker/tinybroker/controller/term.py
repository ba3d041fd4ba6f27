"""One spell as the active controller, from its election until it resigns."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tinybroker.client.channel import Dialer
from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.state import ControllerState
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import Image, PartitionKey
from tinybroker.metadata.records import Record, encode
from tinybroker_protocol.errors import KafkaError

if TYPE_CHECKING:
    from tinybroker.quorum.runtime import Quorum


class Term:
    """Keeps the controller's state and the metadata log in step, and owns its tasks."""

    def __init__(
        self,
        node_id: int,
        state: ControllerState,
        quorum: "Quorum",
        dialer: Dialer,
        on_end: Callable[[], object],
    ) -> None:
        self.node_id = node_id
        self.state = state
        self.dialer = dialer
        self.clock = dialer.ports.clock
        self._quorum = quorum
        self._subscribers: list[Callable[[Delta], object]] = []
        self._running: dict[asyncio.Task[None], None] = {}
        self._last_write: asyncio.Future[None] | None = None
        self._ended: KafkaError | None = None
        self._on_end = on_end

    @property
    def image(self) -> Image:
        return self.state.image

    @property
    def config(self) -> BrokerConfig:
        return self.state.config

    def subscribe(self, callback: Callable[[Delta], object]) -> None:
        """Call back after each write, which is not yet committed. The callback must not write."""
        self._subscribers.append(callback)

    def write(self, records: Sequence[Record], revisit: Iterable[PartitionKey] = ()) -> None:
        """Append the records, and all that follows from them, as one batch.

        If the log refuses them, the state is ahead of it for good, and so the term ends.
        """
        if self._ended is not None:
            return
        values = [encode(record) for record in records]
        try:
            following, delta = self.state.accept(records, revisit)
            values += map(encode, following)
        except Exception as error:
            raise AssertionError("the controller's own records do not replay") from error
        if values:
            try:
                self.image.offset = self._quorum.append(values)
            except KafkaError as error:
                self.end(error)
                return
            self._last_write = self._quorum.committed(self.image.offset)
        for callback in self._subscribers:
            callback(delta)

    async def committed(self) -> None:
        """Wait until all that was written so far is committed. Raises `KafkaError`."""
        ended = self._ended
        if self._last_write is not None:
            await asyncio.shield(self._last_write)
        if ended is not None:
            raise ended

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self.dialer.tasks.spawn(work)
        if self._ended is not None:
            task.cancel()
        self._running[task] = None
        task.add_done_callback(self._running.pop)

    def end(self, reason: KafkaError) -> None:
        self._ended = reason
        for task in self._running:
            task.cancel()
        self._on_end()
