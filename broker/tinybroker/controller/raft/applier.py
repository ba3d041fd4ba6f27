"""Feeds committed batches to the replicated state, and snapshots it from time to time."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Protocol

from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.raft.log_state import Snapshot
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker.ports.slices import pause
from tinybroker.ports.tasks import Tasks
from tinybroker.ports.workers import Workers
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

STEPS_PER_TURN = 1000  # a step is about one record
_STEPS_PER_BATCH = 20  # for all who are told of it


class ReplicatedState(Protocol):
    """The replicated state. Equal offsets mean equal states on every node.

    A change takes effect whole, in the last of its steps.
    """

    def apply_in_steps(self, values: Sequence[bytes], end_offset: int) -> Iterator[None]:
        """One committed batch. The quorum's own batches come with no values."""

    def snapshot(self) -> Iterable[bytes]:
        """The whole state as of the last batch. Later batches do not change what this gives."""

    def restore_in_steps(self, values: Sequence[bytes], end_offset: int) -> Iterator[None]:
        """Replace the whole state with a snapshot."""


class Applier:
    """Keeps a `ReplicatedState` at the commit offset. `offset` is how far it has come."""

    def __init__(
        self,
        log: MetadataLog,
        replicated: ReplicatedState,
        config: Callable[[], BrokerConfig],
        tasks: Tasks,
        workers: Workers,
    ) -> None:
        self.offset = 0
        self._log = log
        self._replicated = replicated
        self._config = config
        self._tasks = tasks
        self._workers = workers
        self._bytes_since_snapshot = 0
        self._writing = False
        self._steps: Iterator[None] | None = None  # what is left of the work that is begun

    def catch_up(self) -> bool:
        """Do one turn's part of the work, and say whether that was all."""
        if self._steps is None or self._log.unapplied_snapshot is not None:
            self._steps = self._replay()
        if len(list(islice(self._steps, STEPS_PER_TURN))) < STEPS_PER_TURN:
            self._steps = None
        return self._steps is None

    def _replay(self) -> Iterator[None]:
        log = self._log
        snapshot, log.unapplied_snapshot = log.unapplied_snapshot, None
        if snapshot is not None:
            yield from self._replicated.restore_in_steps(snapshot.values, snapshot.end_offset)
            self.offset, self._bytes_since_snapshot = snapshot.end_offset, 0
        while self.offset < log.state.commit_offset:
            for values, end_offset in log.batches(self.offset, log.state.commit_offset):
                yield from self._replicated.apply_in_steps(values, end_offset)
                self.offset = end_offset
                log.note_applied(end_offset)
                self._bytes_since_snapshot += records.HEADER_SIZE + sum(map(len, values))
                yield from repeat(None, _STEPS_PER_BATCH)
            self._snapshot_if_due()

    def _snapshot_if_due(self) -> None:
        log = self._log
        limit = self._config().metadata_log_max_record_bytes_between_snapshots
        if self._bytes_since_snapshot >= limit and not self._writing:
            self._bytes_since_snapshot, self._writing = 0, True
            _, epoch, member_set = log.state.entry_at(self.offset)
            head = Snapshot(self.offset, epoch, member_set, [])
            self._tasks.spawn_sliced(self._write(head, self._replicated.snapshot()))

    async def _write(self, head: Snapshot, values: Iterable[bytes]) -> None:
        encoded = []
        for value in values:
            encoded.append(value)
            await pause()
        snapshot = head._replace(values=encoded)
        try:
            await self._workers.run(lambda: self._log.snapshots.write(snapshot))
            await self._log.adopt_snapshot(snapshot.end_offset)
        except KafkaError as error:
            logger.warning("The metadata log was not shortened: %s", error.message)
        self._writing = False
