"""Opening a log's directory, after a clean stop or after a crash at any step."""

import logging
import re
from typing import NamedTuple

from tinybroker.storage.epochs import NO_EPOCH, Epochs
from tinybroker.storage.files import read_file, unseal
from tinybroker.storage.producers import Producers
from tinybroker.storage.scanning import Damage
from tinybroker.storage.segment import Segment, file_stem
from tinybroker.storage.segments import Segments, Unrecoverable
from tinybroker.storage.volume import Volume, unless_short

logger = logging.getLogger(__name__)

EPOCHS_FILE = "leader-epoch-checkpoint"
START_FILE = "log-start-offset"

_FILE_NAME = re.compile(r"([0-9]{20})\.(.+)")


class Recovered(NamedTuple):
    start_offset: int
    producers: Producers
    epochs: Epochs


def swap_path(folder: str, base_offset: int, end_offset: int) -> str:
    """A file of this name is complete, and replaces all segments that start in its range."""
    return f"{file_stem(folder, base_offset)}.{end_offset:020d}.swap"


def recover(
    volume: Volume, segments: Segments, recovery_point: int, high_watermark: int, same_boot: bool
) -> Recovered:
    """Fill `segments` from their directory. Raises `Damage` or `Unrecoverable`.

    Everything below `recovery_point` was flushed, so it is neither scanned nor ever cut. Above it,
    summaries and snapshots save a scan only under `same_boot`, when no write can have been lost.
    """
    folder = segments.folder
    _list_files(volume, segments)
    start_offset = int(unseal(read_file(volume.disk, f"{folder}/{START_FILE}")) or 0)
    trusted_offset = max(recovery_point, segments.all[0].base_offset)
    if not same_boot and segments.snapshots.remove(trusted_offset + 1):
        volume.disk.sync_dir(folder)

    first, file_sizes = _skip_summarised(volume, segments, recovery_point, same_boot)
    resume_offset = segments.all[first].next_offset
    producers = segments.producers_at(resume_offset, high_watermark)
    epochs = _load_epochs(volume, segments, first)
    for number, file_size in enumerate(file_sizes, first):
        segment = segments.all[number]
        try:
            segments.scan(segment, file_size, producers, epochs, high_watermark)
            following = segments.all[number + 1 : number + 2]
            if following and following[0].base_offset != segment.next_offset:
                raise Damage(segment.path, segment.size, segment.next_offset, "its end is missing")
        except Damage as damage:
            if max(damage.offset, start_offset) < recovery_point:
                raise
            _cut_tail(volume, segments, number, damage)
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
        volume.disk.sync_dir(folder)
    return Recovered(max(start_offset, segments.all[0].base_offset), producers, epochs)


def _list_files(volume: Volume, segments: Segments) -> None:
    disk, folder = volume.disk, segments.folder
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
            complete_swap(volume, [Segment(volume, folder, base) for base in replaced], end_offset)
            _list_files(volume, segments)
            return
    for base in sorted(set(by_kind.get("summary", [])).difference(bases)):
        if bases and bases[0] < base < bases[-1]:
            raise Unrecoverable(f"{file_stem(folder, base) + '.log'!r} is missing")
        Segment(volume, folder, base).remove_derived()
    segments.snapshots.offsets = by_kind.get("snapshot", [])
    if bases:
        sizes = [disk.file_size(file_stem(folder, base) + ".log") for base in bases]
        segments.all = [Segment(volume, folder, *found) for found in zip(bases, sizes, strict=True)]


def complete_swap(volume: Volume, replaced: list[Segment], end_offset: int) -> None:
    """Put a swap file in the place of the segments that it was made from."""
    first = replaced[0]
    folder = first.path.rpartition("/")[0]
    for segment in replaced[1:]:
        segment.remove()
    first.remove_derived()
    volume.files.close(first.path)
    volume.disk.rename(swap_path(folder, first.base_offset, end_offset), first.path)


def _skip_summarised(
    volume: Volume, segments: Segments, recovery_point: int, same_boot: bool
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
            segment.written_ms = volume.disk.modified_ms(segment.path)
        is_last = segment is segments.all[-1]
        if file_sizes or not same_boot or is_last or segment.size < file_size:
            if not file_sizes:
                first = number
            file_sizes.append(file_size)
    if removed:
        volume.disk.sync_dir(segments.folder)
    return first, file_sizes


def _load_epochs(volume: Volume, segments: Segments, number: int) -> Epochs:
    """The epochs of what is described so far, up to and including that segment."""
    offset = segments.all[number].next_offset
    epochs = Epochs.decode(read_file(volume.disk, f"{segments.folder}/{EPOCHS_FILE}") or b"")
    epochs.cut_from(offset)
    # The file is not synced, but it only grows between truncations, and these remove it. So it is
    # complete if it has the last batch's epoch.
    if segments.last_epoch_up_to(number) in (epochs.latest, NO_EPOCH):
        return epochs
    logger.info("Rebuilding the leader epochs of %r", segments.folder)
    return segments.epochs_below(offset)


def _cut_tail(volume: Volume, segments: Segments, number: int, damage: Damage) -> None:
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
    volume.disk.sync_dir(segments.folder)
    segments.all[number].cut_file()
