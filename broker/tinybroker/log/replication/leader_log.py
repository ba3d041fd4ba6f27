"""A replicated log as the coordinators see it."""

import asyncio
from typing import Protocol

from tinybroker.log.storage.producer_state import ProducerStateEntry
from tinybroker.ports.disk import Buffer


class LeaderLog(Protocol):
    """One partition, for as long as this node leads it in one leader epoch.

    Once that epoch is over, every method fails with `KafkaError(NOT_LEADER_OR_FOLLOWER)`.
    """

    @property
    def partition(self) -> int: ...

    @property
    def leader_epoch(self) -> int: ...

    @property
    def log_start_offset(self) -> int: ...

    @property
    def log_end_offset(self) -> int: ...

    @property
    def high_watermark(self) -> int: ...

    def read(self, offset: int, max_bytes: int) -> Buffer:
        """Whole batches, at least one, from `offset` up to the log end. Empty only at the end.

        Raises `ColdRead` if they are not in memory.
        """

    async def read_anyhow(self, offset: int, max_bytes: int) -> Buffer:
        """The same, from the disk if need be."""

    def producer(self, producer_id: int) -> ProducerStateEntry | None: ...

    def write(self, batch: Buffer, *, transaction_version: int = 0) -> int:
        """Append one batch of this node's own, as `acks=all` does; return the offset after it.

        On a `KafkaError` (too few in-sync replicas, too large, storage, a fenced producer),
        nothing was appended. A marker of `transaction_version` 2 must raise the producer's epoch.
        """

    def committed(self, end_offset: int, timeout_ms: int) -> "asyncio.Future[None]":
        """Done when the high watermark reaches `end_offset`; at once if it already has.

        Fails with a `KafkaError` when the time is up, the ISR falls below its minimum or the epoch
        ends. The records may still be committed later.
        """

    async def flush(self) -> None:
        """Make all that has been appended survive a power loss on this node."""


class LeadershipListener(Protocol):
    """Told as this node gains and loses the partitions of one topic. A new epoch is both."""

    def elected(self, log: LeaderLog) -> None: ...

    def resigned(self, index: int) -> None: ...
