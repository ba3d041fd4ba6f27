"""One partition's log on this node.

`base` has its state and its files. `appending`, `reading`, `trimming` (at the start) and
`truncation` (at the end) each add one job to that, and do not use each other.
"""

from typing import Self

from tinybroker.log.storage.checkpoint import CheckpointEntry
from tinybroker.log.storage.directory_io import DirectoryIO
from tinybroker.log.storage.recovery import read_purged_offset, recover
from tinybroker.log.storage.scanning import Damage
from tinybroker.log.storage.segments import LogSegments, Unrecoverable
from tinybroker.log.storage.unified_log.appending import AppendableLog
from tinybroker.log.storage.unified_log.base import WORTH_SYNCING_BYTES, ParentDirectory
from tinybroker.log.storage.unified_log.reading import ReadableLog
from tinybroker.log.storage.unified_log.trimming import TrimmableLog
from tinybroker.log.storage.unified_log.truncation import TruncatableLog


class UnifiedLog(AppendableLog, ReadableLog, TrimmableLog, TruncatableLog):
    """A partition's batches in order, with its leader epochs and the state of its producers.

    Always `log_start_offset <= high_watermark <= log_end_offset`. Its methods run on the loop,
    never wait for the disk, and fail with `KafkaError`. What syncs or removes files returns a
    future, runs in the order of the calls, and shows in the log's state only once it is durable.
    """

    def recover(self, entry: CheckpointEntry, *, same_boot: bool) -> None:
        """Load what the directory holds. Damage sets `error`; `OSError` is the caller's."""
        self.flushed_offset, self.high_watermark, self.cleaned_offset, self.delete_horizon_ms = (
            entry
        )
        try:
            start_offset, self.producer_state, self.epoch_cache = recover(
                self.io, self.segments, entry.recovery_point, entry.high_watermark, same_boot
            )
        except (Damage, Unrecoverable) as damage:
            self.close(str(damage))
            return
        self._activate(self.segments.all[-1])
        self.log_end_offset = self._active.next_offset
        purged_offset = read_purged_offset(self.io, self.path, self.cleaned_offset)
        self.purged_offset = min(purged_offset, self.log_end_offset)
        if start_offset > self.log_end_offset:
            self.restart_now_at(start_offset)
        else:
            self._lower_offsets(self.log_end_offset)
            self._move_start(start_offset)
            # Otherwise the folder's name may not be durable, or the checkpoint may be ahead.
            self._has_folder = entry.recovery_point > 0 and entry == self.checkpoint_entry
            if self._active.size - self._active.saved_size >= WORTH_SYNCING_BYTES:
                self._save()

    def relocate(self, io: DirectoryIO, parent: ParentDirectory[Self], path: str) -> None:
        """Go on in a durable copy of the directory."""
        producers, epochs = self.producer_state, self.epoch_cache
        self.truncations += 1  # what workers are doing with the old files no longer counts
        self.io, self._parent, self.path = io, parent, path
        self.segments = LogSegments(io, path)
        self._has_active_file = False
        self._replacements += 1
        with io.files.blocking():
            entry = self.checkpoint_entry._replace(recovery_point=self.log_end_offset)
            self.recover(entry, same_boot=True)
        if self.error is not None:
            raise self.refusal(Unrecoverable(self.error))
        self.producer_state, self.epoch_cache = producers, epochs
        self._flusher.release_held()

    def is_ready(self, *, to_lead: bool) -> bool:
        """Whether a role can begin without `prepare`."""
        if self.cuts_pending or (to_lead and self._coming_start):
            return False
        return self._has_folder or not self._parent.checkpoint_is_ahead(self)

    async def prepare(self) -> None:
        """Let the last role's changes end, and correct a checkpoint that has an earlier replica."""
        await self.changes.emptied()
        await self.correct_checkpoint()
