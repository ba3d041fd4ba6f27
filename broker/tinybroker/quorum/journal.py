"""All that Raft keeps on disk: the ballot, the log and its snapshot."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinybroker.errors import StartupError
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.quorum import stored
from tinybroker.quorum.roster import Key, Roster
from tinybroker.quorum.snapshots import Snapshot, SnapshotFiles
from tinybroker.storage.standalone import StandaloneLog
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.quorum_ballot import QuorumBallot

_SEGMENT_BYTES = 1 << 30  # each snapshot rolls the log long before
FETCH_BYTES = 1 << 20
_FLUSH_RETRY_MS = 100
_ROSTER_KEY = b"\x00\x00\x03\xe8"  # a control record of type 1000, well clear of Kafka's


class Ballot(NamedTuple):
    epoch: int = 0
    voted_for: Key | None = None


class Mark(NamedTuple):
    """A log that ends at `end_offset`, or before the next mark, has this last epoch and roster."""

    end_offset: int
    epoch: int
    roster: Roster


class Journal:
    """Every epoch opens with a roster record, so the marks are the log's epoch history too.

    A write that fails raises `KafkaError` and changes nothing.
    """

    def __init__(self, ports: Ports, tasks: Tasks, directory: str) -> None:
        self._ports = ports
        self._ballot_path = f"{directory}/ballot"
        self._log = StandaloneLog(
            ports,
            tasks,
            directory,
            segment_bytes=_SEGMENT_BYTES,
            on_failure=lambda message: tasks.crash(StartupError(message)),
        )
        self.snapshots = SnapshotFiles(ports.disk, directory)
        self.snapshot_offset = 0
        self.commit_offset = 0
        self.unapplied_snapshot: Snapshot | None = None
        self._marks = [Mark(0, 0, Roster())]
        try:
            ports.disk.sync_dir(directory)  # the last process may have died just before it did
            self.ballot = self._load_ballot()
            self._recover()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._log.abort()

    @property
    def start_offset(self) -> int:
        return self._marks[0].end_offset

    @property
    def end_offset(self) -> int:
        return self._log.log_end_offset

    @property
    def flushed_offset(self) -> int:
        return self._log.flushed_offset

    @property
    def last_epoch(self) -> int:
        return self._marks[-1].epoch

    @property
    def roster(self) -> Roster:
        return self._marks[-1].roster

    @property
    def roster_committed(self) -> bool:
        return self._marks[-1].end_offset <= self.commit_offset

    def possible_rosters(self) -> list[Roster]:
        """The committed roster and all after it, any of which may turn out to be the last."""
        return [mark.roster for mark in self._marks[self._index_at(self.commit_offset) :]]

    def mark_at(self, end_offset: int) -> Mark:
        return self._marks[self._index_at(end_offset)]

    def end_of_epoch(self, epoch: int) -> tuple[int, int] | None:
        """The highest epoch up to `epoch`, and its end offset. None if only a snapshot has it."""
        index = bisect_right(self._marks, epoch, key=lambda mark: mark.epoch)
        if index == 0:
            return None
        end = self._marks[index].end_offset - 1 if index < len(self._marks) else self.end_offset
        return self._marks[index - 1].epoch, end

    def cast(self, ballot: Ballot) -> None:
        self.store_ballot(ballot)
        self.ballot = ballot

    def append(self, values: Sequence[bytes]) -> int:
        """Append one atomic batch as the leader, and return the offset after it."""
        now_ms = self._ports.clock.wall_ms()
        batch = records.build_batch([records.Record(None, value, now_ms) for value in values])
        self._log.append(batch, self.ballot.epoch, from_client=False)
        return self.end_offset

    def append_roster(self, roster: Roster) -> int:
        record = records.Record(_ROSTER_KEY, roster.encode(), self._ports.clock.wall_ms())
        batch = records.build_batch([record], control=True)
        self._log.append(batch, self.ballot.epoch, from_client=False)
        self._marks.append(Mark(self.end_offset, self.ballot.epoch, roster))
        return self.end_offset

    def append_fetched(self, data: bytes) -> None:
        try:
            self._log.append_replicated(data)
        finally:  # a full disk may have let the first batches in
            for header, batch in records.iter_batches(data):
                if header.next_offset <= self.end_offset:
                    self._note(header, batch)

    def truncate_to(self, offset: int) -> None:
        assert offset >= self.commit_offset, "a leader lacks committed metadata"
        self._log.truncate_to(offset)
        del self._marks[self._index_at(offset) + 1 :]

    async def flush(self) -> None:
        """Waits out a lack of space or descriptors. Any other failure stops the node."""
        while True:
            try:
                with self._ports.timing("quorum_fsync"):
                    return await self._log.flush()
            except KafkaError:
                await self._ports.clock.sleep(_FLUSH_RETRY_MS)

    def commit(self, offset: int) -> None:
        self.commit_offset = max(self.commit_offset, offset)

    def read(self, offset: int) -> bytes:
        return self._log.read(offset, FETCH_BYTES)

    def batches(self, offset: int, end_offset: int) -> Iterator[tuple[list[bytes], int]]:
        """The values and the end offset of each batch. A roster record has no values."""
        for header, batch in self._scan(offset, end_offset):
            found = [] if header.is_control else records.read_records(batch)
            yield [record.value or b"" for record in found], header.next_offset

    def adopt_snapshot(self, end_offset: int) -> None:
        """Take note of a snapshot of this log that has been written.

        The log since the snapshot before is kept, so that a node a little behind needs neither.
        """
        if end_offset > self.snapshot_offset:
            keep_from, self.snapshot_offset = self.snapshot_offset, end_offset
            index = self._index_at(keep_from)
            self._marks[: index + 1] = [self._marks[index]._replace(end_offset=keep_from)]
            self._log.roll()
            self._log.high_watermark = self.commit_offset
            self._log.advance_start(keep_from)
        self.snapshots.delete_before(self.snapshot_offset)

    def install_snapshot(self, snapshot: Snapshot) -> None:
        """Replace the whole log with the leader's snapshot."""
        assert snapshot.end_offset >= self.commit_offset, "a snapshot lacks committed metadata"
        self.snapshots.write(snapshot)
        self._log.restart_at(snapshot.end_offset)
        self._start_from(snapshot)
        self.snapshots.delete_before(snapshot.end_offset)

    def store_ballot(self, ballot: Ballot) -> None:
        """Durably, before anyone hears of it: a node that forgot could vote twice in an epoch."""
        message = QuorumBallot(epoch=ballot.epoch)
        if ballot.voted_for is not None:
            message.voted_id, message.voted_directory_id = ballot.voted_for
        stored.save(self._ports.disk, self._ballot_path, stored.seal(message))

    def _load_ballot(self) -> Ballot:
        message = stored.load(self._ports.disk, self._ballot_path, QuorumBallot)
        if message is None:
            return Ballot()
        voted_for = Key(message.voted_id, message.voted_directory_id)
        return Ballot(message.epoch, voted_for if message.voted_id >= 0 else None)

    def _recover(self) -> None:
        snapshot = self.snapshots.newest()
        if snapshot is not None:
            self._start_from(snapshot)
        if self._log.log_start_offset > self.snapshot_offset:
            raise StartupError(
                f"{self._log.path!r} starts at offset {self._log.log_start_offset},"
                " and the snapshot of what came before is missing"
            )
        if snapshot is not None and not self._leads_up_to(snapshot):
            self._log.restart_at(snapshot.end_offset)
        for header, batch in self._scan(self.snapshot_offset, self.end_offset):
            self._note(header, batch)
        if self.ballot.epoch < self.last_epoch:
            self.ballot = Ballot(self.last_epoch)

    def _leads_up_to(self, snapshot: Snapshot) -> bool:
        """Not so after a crash between storing the leader's snapshot and dropping the old log."""
        return self._log.log_start_offset == snapshot.end_offset or (
            self.end_offset >= snapshot.end_offset
            and self._log.epochs.epoch_at(snapshot.end_offset - 1) == snapshot.last_epoch
        )

    def _start_from(self, snapshot: Snapshot) -> None:
        self._marks = [Mark(snapshot.end_offset, snapshot.last_epoch, snapshot.roster)]
        self.snapshot_offset = self.commit_offset = snapshot.end_offset
        self.unapplied_snapshot = snapshot if snapshot.end_offset > 0 else None

    def _scan(
        self, offset: int, end_offset: int
    ) -> Iterator[tuple[records.BatchHeader, memoryview]]:
        while offset < end_offset:
            data, offset = self._log.read_span(offset, FETCH_BYTES, end_offset)
            assert data, f"the metadata log has a gap at offset {offset}"
            yield from records.iter_batches(data)

    def _note(self, header: records.BatchHeader, batch: memoryview) -> None:
        if header.is_control:
            roster = Roster.decode(records.read_records(batch)[0].value or b"")
            self._marks.append(Mark(header.next_offset, header.leader_epoch, roster))

    def _index_at(self, end_offset: int) -> int:
        return bisect_right(self._marks, end_offset, key=lambda mark: mark.end_offset) - 1
