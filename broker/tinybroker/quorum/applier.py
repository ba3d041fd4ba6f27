"""Feeds committed batches to the state machine, and snapshots it from time to time."""

import logging
from collections.abc import Callable

from tinybroker.config.broker import BrokerConfig
from tinybroker.ports.tasks import Tasks
from tinybroker.ports.workers import Workers
from tinybroker.quorum.contract import StateMachine
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.snapshots import Snapshot
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)


class Applier:
    def __init__(
        self,
        journal: Journal,
        machine: StateMachine,
        config: Callable[[], BrokerConfig],
        tasks: Tasks,
        workers: Workers,
    ) -> None:
        self.offset = 0
        self._journal = journal
        self._machine = machine
        self._config = config
        self._tasks = tasks
        self._workers = workers
        self._bytes_since_snapshot = 0
        self._writing = False

    def catch_up(self) -> None:
        journal = self._journal
        snapshot, journal.unapplied_snapshot = journal.unapplied_snapshot, None
        if snapshot is not None:
            self.offset, self._bytes_since_snapshot = snapshot.end_offset, 0
            self._machine.restore(snapshot.values, snapshot.end_offset)
        if self.offset == journal.commit_offset:
            return
        for values, end_offset in journal.batches(self.offset, journal.commit_offset):
            self.offset = end_offset
            self._bytes_since_snapshot += records.HEADER_SIZE + sum(map(len, values))
            self._machine.apply(values, self.offset)
        limit = self._config().metadata_log_max_record_bytes_between_snapshots
        if self._bytes_since_snapshot >= limit and not self._writing:
            self._bytes_since_snapshot, self._writing = 0, True
            mark = journal.mark_at(self.offset)
            values = list(self._machine.snapshot())
            self._tasks.spawn(self._write(Snapshot(self.offset, mark.epoch, mark.roster, values)))

    async def _write(self, snapshot: Snapshot) -> None:
        try:
            await self._workers.run(lambda: self._journal.snapshots.write(snapshot))
            self._journal.adopt_snapshot(snapshot.end_offset)
        except KafkaError as error:
            logger.warning("The metadata log was not shortened: %s", error.message)
        self._writing = False
