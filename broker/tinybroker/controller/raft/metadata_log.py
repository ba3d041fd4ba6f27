"""All that Raft keeps on disk: the election state, the log and its snapshot."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from tinybroker.controller.raft import events, stored
from tinybroker.controller.raft.log_state import ElectionState, LogState, MemberSetEntry, Snapshot
from tinybroker.controller.raft.member_set import MemberSet, ReplicaKey
from tinybroker.errors import StartupError
from tinybroker.log.storage.standalone import StandaloneLog
from tinybroker.ports import Ports
from tinybroker.ports.disk import Buffer, Disk
from tinybroker.ports.tasks import Tasks, shielded
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import QuorumBallot, QuorumFetchResponse, QuorumSnapshot

_SEGMENT_BYTES = 1 << 30  # each snapshot rolls the log long before
FETCH_BYTES = 1 << 20
SNAPSHOT_CHUNK_BYTES = 1 << 20
_PREFIX = "snapshot-"  # of a snapshot's file name
_FLUSH_RETRY_MS = 100
_MEMBER_SET_KEY = b"\x00\x00\x03\xe8"  # control record type 1000, well clear of Kafka's


class SnapshotFiles:
    """The snapshots on disk (KIP-630). Each is named for its end offset, and whole if so named."""

    def __init__(self, disk: Disk, directory: str) -> None:
        self._disk = disk
        self._directory = directory

    def newest(self) -> Snapshot | None:
        offsets = self._offsets()
        if not offsets:
            return None
        message = stored.load(self._disk, self._path(max(offsets)), QuorumSnapshot)
        return None if message is None else Snapshot.of(message)

    def write(self, snapshot: Snapshot) -> None:
        stored.save(self._disk, self._path(snapshot.end_offset), snapshot.encode())

    def read(self, end_offset: int, position: int, max_bytes: int) -> tuple[bytes, int]:
        """A part of a file, and the size of the whole."""
        path = self._path(end_offset)
        try:
            with closing(self._disk.open(path)) as file:
                return file.read(position, max_bytes), file.size()
        except OSError as error:
            message = f"cannot read {path!r}: {error.strerror}"
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message) from None

    def delete_before(self, end_offset: int) -> None:
        with suppress(OSError):  # the next snapshot tries again
            for offset in self._offsets():
                if offset < end_offset:
                    self._disk.remove(self._path(offset))

    def _offsets(self) -> list[int]:
        names = (name for name in self._disk.list_dir(self._directory) if name.startswith(_PREFIX))
        suffixes = (name.removeprefix(_PREFIX) for name in names)
        return [int(suffix) for suffix in suffixes if suffix.isdecimal()]

    def _path(self, end_offset: int) -> str:
        return f"{self._directory}/{_PREFIX}{end_offset:020}"


class MetadataLog:
    """One node's Raft directory, which carries out the writes that the state machine asks for.

    `state` follows the disk. A write that fails raises `KafkaError` and changes nothing, except
    that the first of several fetched batches may be in.
    """

    def __init__(self, ports: Ports, tasks: Tasks, directory: str) -> None:
        self._ports = ports
        self._election_path = f"{directory}/ballot"
        self._log = StandaloneLog(
            ports,
            tasks,
            directory,
            segment_bytes=_SEGMENT_BYTES,
            on_failure=lambda message: tasks.crash(StartupError(message)),
        )
        self.snapshots = SnapshotFiles(ports.disk, directory)
        self.state = LogState()
        self.unapplied_snapshot: Snapshot | None = None
        # So that applying never reads: each one's first and end offset, and it unless it is empty.
        self._unapplied: deque[tuple[int, int, Buffer | None]] = deque()
        try:
            ports.disk.sync_dir(directory)  # the last process may have died just before it did
            self._recover()
        except BaseException:
            self.close()
            raise
        self._log.io.files.may_block = False

    def close(self) -> None:
        self._log.abort()

    async def persist(self, ready: events.Ready) -> None:
        """Do the disk's part of a step. All but an append is durable on return."""
        if ready.election is not None:
            await self._ports.workers.run(partial(self.sync_election, ready.election))
            self.state.election = ready.election
        try:
            match ready.write:
                case events.TruncateTo(offset):
                    await self._truncate_to(offset)
                case Snapshot() as snapshot:
                    await self._install_snapshot(snapshot)
                case write:
                    self.append(write)
        finally:
            self._note_offsets()

    def append(self, write: events.LogWrite | None) -> None:
        """The disk's part of a step that does not wait for it."""
        try:
            if isinstance(write, events.AppendAsLeader):
                self._append_own(write)
            elif isinstance(write, events.AppendAsFollower):
                self._append_fetched(write.batches)
        finally:
            self._note_offsets()

    def sync_election(self, election: ElectionState) -> None:
        message = QuorumBallot(epoch=election.epoch)
        if election.voted_for is not None:
            message.voted_id, message.voted_directory_id = election.voted_for
        stored.save(self._ports.disk, self._election_path, stored.seal(message))

    def _append_own(self, write: events.AppendAsLeader) -> None:
        (epoch, content), now_ms = write, self._ports.clock.wall_ms()
        offset, batch = self._log.log_end_offset, None
        if isinstance(content, MemberSet):
            record = records.Record(_MEMBER_SET_KEY, content.encode(), now_ms)
            self._log.append(records.build_batch([record], control=True), epoch, from_client=False)
            self.state.entries.append(MemberSetEntry(self._log.log_end_offset, epoch, content))
        else:
            batch = records.build_batch([records.Record(None, value, now_ms) for value in content])
            self._log.append(batch, epoch, from_client=False)
        self._unapplied.append((offset, self._log.log_end_offset, batch))

    async def flush(self) -> None:
        """Make the appends durable. It waits out a lack of space or descriptors.

        Any other failure stops the node.
        """
        while True:
            try:
                with self._ports.timing("quorum_fsync"):
                    await self._log.flush()
                return self._note_offsets()
            except KafkaError:
                await self._ports.clock.sleep(_FLUSH_RETRY_MS)

    async def attach_data(self, response: QuorumFetchResponse, fetch_offset: int) -> None:
        """Read into the answer to a fetch the batches, or the chunk of a snapshot, that are due."""
        if response.snapshot_offset >= 0:
            chunk = response.snapshot_offset, response.snapshot_position, SNAPSHOT_CHUNK_BYTES
            read = partial(self.snapshots.read, *chunk)
            response.data, response.snapshot_size = await self._log.io.read(read)
        elif not response.error_code and response.diverging_end_offset < 0:
            response.data = bytes(await self._log.read_anyhow(fetch_offset, FETCH_BYTES))

    def batches(self, offset: int, end_offset: int) -> Iterator[tuple[list[bytes], int]]:
        """The values and the end offset of each batch. A member set's has no values.

        They come from memory, which holds all that are yet to be applied.
        """
        for start, end, batch in list(self._unapplied):
            assert start <= offset, "the batch has been applied"
            if start >= end_offset:
                return
            if start == offset:
                offset = end
                yield _values(batch), end

    def note_applied(self, end_offset: int) -> None:
        """From now on, `batches` need not give those before it."""
        while self._unapplied and self._unapplied[0][1] <= end_offset:
            self._unapplied.popleft()

    async def adopt_snapshot(self, end_offset: int) -> None:
        """Take note of a snapshot of this log that has been written.

        The log since the snapshot before is kept, so that a node a little behind needs neither.
        """
        state = self.state
        if end_offset > state.snapshot_offset:
            keep_from, state.snapshot_offset = state.snapshot_offset, end_offset
            index = state.index_at(keep_from)
            state.entries[: index + 1] = [state.entries[index]._replace(end_offset=keep_from)]
            self._log.roll()
            self._log.high_watermark = state.commit_offset
            await shielded(self._log.advance_start(keep_from))
        await self._log.io.change(partial(self.snapshots.delete_before, state.snapshot_offset))

    async def _truncate_to(self, offset: int) -> None:
        assert offset >= self.state.commit_offset, "a leader lacks committed metadata"
        await self._log.truncate_to(offset)
        del self.state.entries[self.state.index_at(offset) + 1 :]
        while self._unapplied and self._unapplied[-1][1] > offset:
            self._unapplied.pop()

    def _append_fetched(self, data: bytes) -> None:
        try:
            self._log.append_replicated(data)
        finally:  # a full disk may have let the first batches in
            for header, batch in records.iter_batches(data):
                if header.next_offset <= self._log.log_end_offset:
                    self._note(header, batch)

    async def _install_snapshot(self, snapshot: Snapshot) -> None:
        complete = snapshot.end_offset >= self.state.commit_offset
        assert complete, "a snapshot lacks committed metadata"
        await self._log.io.change(partial(self.snapshots.write, snapshot))
        await self._log.restart_at(snapshot.end_offset)
        self._start_from(snapshot)
        self._note_offsets()
        await self._log.io.change(partial(self.snapshots.delete_before, snapshot.end_offset))

    def _recover(self) -> None:
        state = self.state
        vote = stored.load(self._ports.disk, self._election_path, QuorumBallot)
        if vote is not None:
            voted_for = ReplicaKey(vote.voted_id, vote.voted_directory_id)
            state.election = ElectionState(vote.epoch, voted_for if vote.voted_id >= 0 else None)
        snapshot = self.snapshots.newest()
        if snapshot is not None:
            self._start_from(snapshot)
        if self._log.log_start_offset > state.snapshot_offset:
            raise StartupError(
                f"{self._log.path!r} starts at offset {self._log.log_start_offset},"
                " and the snapshot of what came before is missing"
            )
        if snapshot is not None and not self._leads_up_to(snapshot):
            self._log.restart_now_at(snapshot.end_offset)
        self._note_offsets()
        for header, batch in self._scan(state.snapshot_offset, state.end_offset):
            self._note(header, batch)
        if state.election.epoch < state.last_epoch:
            state.election = ElectionState(state.last_epoch)

    def _leads_up_to(self, snapshot: Snapshot) -> bool:
        """Not so after a crash between storing the leader's snapshot and dropping the old log."""
        return self._log.log_start_offset == snapshot.end_offset or (
            self._log.log_end_offset >= snapshot.end_offset
            and self._log.epoch_cache.epoch_at(snapshot.end_offset - 1) == snapshot.last_epoch
        )

    def _start_from(self, snapshot: Snapshot) -> None:
        entry = MemberSetEntry(snapshot.end_offset, snapshot.last_epoch, snapshot.member_set)
        self.state.entries = [entry]
        self._unapplied.clear()
        self.state.snapshot_offset = self.state.commit_offset = snapshot.end_offset
        self.unapplied_snapshot = snapshot if snapshot.end_offset > 0 else None

    def _scan(
        self, offset: int, end_offset: int
    ) -> Iterator[tuple[records.BatchHeader, memoryview]]:
        while offset < end_offset:
            data, offset = self._log.read_span(offset, FETCH_BYTES, end_offset)
            assert data, f"the metadata log has a gap at offset {offset}"
            yield from records.iter_batches(data)

    def _note(self, header: records.BatchHeader, batch: memoryview) -> None:
        kept = None if header.is_control else batch
        self._unapplied.append((header.base_offset, header.next_offset, kept))
        if header.is_control:
            members = MemberSet.decode(records.read_records(batch)[0].value or b"")
            entry = MemberSetEntry(header.next_offset, header.leader_epoch, members)
            self.state.entries.append(entry)

    def _note_offsets(self) -> None:
        self.state.end_offset = self._log.log_end_offset
        self.state.flushed_offset = self._log.flushed_offset


def _values(batch: Buffer | None) -> list[bytes]:
    return [] if batch is None else [record.value or b"" for record in records.read_records(batch)]
