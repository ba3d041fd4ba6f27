"""Opening a log's directory, after a clean stop or after a crash at any step."""

import logging
import re
from typing import NamedTuple

from tinybroker.log.storage.directory_io import DirectoryIO, unless_short
from tinybroker.log.storage.files import EPOCHS_FILE, PURGED_FILE, START_FILE, read_file, unseal
from tinybroker.log.storage.leader_epoch_cache import NO_EPOCH, LeaderEpochCache
from tinybroker.log.storage.producer_state import ProducerStateManager
from tinybroker.log.storage.scanning import Damage
from tinybroker.log.storage.segment import LogSegment, file_stem
from tinybroker.log.storage.segments import LogSegments, Unrecoverable

logger = logging.getLogger(__name__)


_FILE_NAME = re.compile(r"([0-9]{20})\.(.+)")


class Recovered(NamedTuple):
    start_offset: int
    producers: ProducerStateManager
    epochs: LeaderEpochCache


def swap_path(folder: str, base_offset: int, end_offset: int) -> str:
    """A file of this name is complete, and replaces all segments that start in its range."""
    return f"{file_stem(folder, base_offset)}.{end_offset:020d}.swap"


def recover(
    io: DirectoryIO,
    segments: LogSegments,
    recovery_point: int,
    high_watermark: int,
    same_boot: bool,
) -> Recovered:
    """Fill `segments` from their directory. Raises `Damage` or `Unrecoverable`.

    Everything below `recovery_point` was flushed, so it is neither scanned nor ever cut. Above it,
    summaries and snapshots save a scan only under `same_boot`, when no write can have been lost.
    """
    folder = segments.folder
    _list_files(io, segments)
    start_offset = _read_start_offset(io, folder)
    # A power loss can bring back deleted segments, and torn, since no flush looks after them.
    deleted = segments.number_at(start_offset)
    segments.remove_first(deleted)
    del segments.all[:deleted]
    trusted_offset = max(recovery_point, segments.all[0].base_offset)
    if not same_boot and segments.snapshots.remove(trusted_offset + 1):
        io.disk.sync_dir(folder)

    first, file_sizes = _skip_summarised(io, segments, recovery_point, same_boot)
    resume_offset = segments.all[first].next_offset
    producers = segments.producers_at(resume_offset, high_watermark)
    epochs = _load_epochs(io, segments, first)
    for number, file_size in enumerate(file_sizes, first):
        segment = segments.all[number]
        try:
            segments.scan(segment, file_size, producers, epochs, high_watermark, recovery_point)
            following = segments.all[number + 1 : number + 2]
            if following and following[0].base_offset != segment.next_offset:
                raise Damage(segment.path, segment.size, segment.next_offset, "its end is missing")
        except Damage as damage:
            if max(damage.offset, start_offset) < recovery_point:
                raise
            _cut_tail(io, segments, number, damage)
            break
        if following:
            with unless_short():
                segments.snapshots.write(segment.next_offset, producers)
                segment.save()

    last = segments.all[-1]
    if max(last.next_offset, start_offset) < recovery_point:
        reason = f"it ends there, but was flushed up to offset {recovery_point}"
        raise Damage(last.path, last.size, last.next_offset, reason)
    if segments.snapshots.remove(last.next_offset + 1):
        io.disk.sync_dir(folder)
    return Recovered(max(start_offset, segments.all[0].base_offset), producers, epochs)


def _read_start_offset(io: DirectoryIO, folder: str) -> int:
    """Nothing else tells which records were deleted, so a log cannot do without this file."""
    path = f"{folder}/{START_FILE}"
    sealed = read_file(io.disk, path)
    if sealed is None and io.disk.link_target(path) is None:
        return 0
    if (content := unseal(sealed)) is None:
        raise Unrecoverable(
            f"{path!r} is damaged. Removing it brings back the deleted records of the first segment"
        )
    return int(content)


def read_purged_offset(io: DirectoryIO, folder: str, cleaned_offset: int) -> int:
    """If its file is damaged, any tombstone that compaction has passed is taken to be gone."""
    path = f"{folder}/{PURGED_FILE}"
    sealed = read_file(io.disk, path)
    if sealed is None:
        return 0
    if (content := unseal(sealed)) is None:
        logger.warning("%r is damaged, and is taken to hold %d", path, cleaned_offset)
        return cleaned_offset
    return int(content)


def _list_files(io: DirectoryIO, segments: LogSegments) -> None:
    disk, folder = io.disk, segments.folder
    by_kind: dict[str, list[int]] = {}
    for name in disk.list_dir(folder):
        match = _FILE_NAME.fullmatch(name)
        if match is None:
            continue
        if name.endswith((".cleaned", ".deleted", ".tmp")):
            disk.remove(f"{folder}/{name}")
        else:
            by_kind.setdefault(match[2], []).append(int(match[1]))
    bases = by_kind.get("log", [])
    for kind, offsets in by_kind.items():
        if kind.endswith(".swap"):
            base_offset, end_offset = offsets[0], int(kind.removesuffix(".swap"))
            replaced = [base for base in bases if base_offset <= base < end_offset]
            _replace(io, [LogSegment(io, folder, base) for base in replaced], end_offset)
            _list_files(io, segments)
            return
    for base in sorted(set(by_kind.get("summary", [])).difference(bases)):
        if bases and bases[0] < base < bases[-1]:
            raise Unrecoverable(f"{file_stem(folder, base) + '.log'!r} is missing")
        LogSegment(io, folder, base).remove_derived()
    segments.snapshots.offsets = by_kind.get("snapshot", [])
    if bases:
        sizes = [disk.file_size(file_stem(folder, base) + ".log") for base in bases]
        segments.all = [LogSegment(io, folder, *found) for found in zip(bases, sizes, strict=True)]


def complete_swap(segments: LogSegments, number: int, count: int) -> None:
    """Put a swap file in the place of the segments that it was made from."""
    *replaced, following = segments.all[number : number + count + 1]
    _replace(segments.io, replaced, following.base_offset)


def _replace(io: DirectoryIO, replaced: list[LogSegment], end_offset: int) -> None:
    first = replaced[0]
    folder = first.path.rpartition("/")[0]
    for segment in replaced[1:]:
        segment.remove()
    first.remove_derived()
    io.files.close(first.path)
    io.disk.rename(swap_path(folder, first.base_offset, end_offset), first.path)


def _skip_summarised(
    io: DirectoryIO, segments: LogSegments, recovery_point: int, same_boot: bool
) -> tuple[int, list[int]]:
    """Find the first segment that must be scanned. Returns it, and the file sizes from it on."""
    first = segments.number_at(recovery_point)
    if segments.all[first].described:  # it was not found on disk
        return first, []
    file_sizes: list[int] = []
    removed = False
    for number, segment in enumerate(segments.all[first:], first):
        file_size = segment.size
        loaded = segment.load()
        if not (
            loaded
            and not file_sizes
            and segment.size <= file_size
            and (same_boot or segment.next_offset <= recovery_point)
        ):
            segment.forget()
            if loaded:
                segment.remove_derived()
                removed = True
        if segment.size < file_size:
            segment.written_ms = io.disk.modified_ms(segment.path)
        is_last = segment is segments.all[-1]
        if file_sizes or not same_boot or is_last or segment.size < file_size:
            if not file_sizes:
                first = number
            file_sizes.append(file_size)
    if removed:
        io.disk.sync_dir(segments.folder)
    return first, file_sizes


def _load_epochs(io: DirectoryIO, segments: LogSegments, number: int) -> LeaderEpochCache:
    """The epochs of what is described so far, up to and including that segment."""
    offset = segments.all[number].next_offset
    epochs = LeaderEpochCache.decode(read_file(io.disk, f"{segments.folder}/{EPOCHS_FILE}") or b"")
    epochs.cut_from(offset)
    # The file is not synced, but it only grows between truncations, and these remove it. So it is
    # complete if it has the last batch's epoch.
    if segments.last_epoch_up_to(number) in (epochs.latest, NO_EPOCH):
        return epochs
    logger.info("Rebuilding the leader epochs of %r", segments.folder)
    return segments.epochs_below(offset)


def _cut_tail(io: DirectoryIO, segments: LogSegments, number: int, damage: Damage) -> None:
    logger.warning(
        "Cutting %r at offset %d (byte %d), in the part that was never flushed: %s",
        segments.all[number].path,
        damage.offset,
        damage.position,
        damage.reason,
    )
    segments.snapshots.remove(damage.offset + 1)
    while len(segments.all) > number + 1:
        segments.all.pop().remove()
    io.disk.sync_dir(segments.folder)
    segments.all[number].cut_file()
