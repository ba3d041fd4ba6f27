"""Starting a data directory from a snapshot, but only one that holds nothing yet."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import StartupError
from tinybroker.local import layout
from tinybroker.server.node.broker_server import BrokerServer

if TYPE_CHECKING:
    from tinybroker.local.snapshots.file import StrPath, VerifiedSnapshot

_UNFINISHED_FILE = ".seeding"


class Seed(NamedTuple):
    """A snapshot that is to go into a directory.

    From `begin` to `finish` a file there says so, since half of a snapshot looks like data.
    """

    snapshot: "VerifiedSnapshot"
    note: Path | None

    def begin(self) -> None:
        if self.note is not None:
            try:
                self.note.parent.mkdir(parents=True, exist_ok=True)
                self.note.touch()
            except OSError as error:
                raise StartupError(
                    f"cannot use {str(self.note.parent)!r}: {error.strerror}"
                ) from None

    def finish(self) -> None:
        if self.note is not None:
            self.note.unlink(missing_ok=True)


def find_seed(path: "StrPath | None", directory: str | None, *, is_blank: bool) -> Seed | None:
    """What a cluster is to start from, if anything. It has no `directory` if it keeps no data."""
    note = None if directory is None else Path(directory, _UNFINISHED_FILE)
    unfinished = note is not None and os.path.exists(note)
    if unfinished and path is None and not is_blank:
        raise StartupError(
            f"{directory!r} holds only a part of a snapshot, since its first start was cut short: "
            "give the snapshot again, or delete the directory"
        )
    if path is None or not (is_blank or unfinished):
        if note is not None and unfinished:  # no node ever started, so it is not seeded at all
            note.unlink()
        return None
    from tinybroker.local.snapshots.file import verify

    return Seed(verify(path), note)


def seed_sole_node(
    path: str | None, config: BrokerConfig
) -> Callable[[BrokerServer], Awaitable[None]] | None:
    """For a node that has no supervisor: what seeds it once it serves, if anything is to."""
    directory = config.metadata_log_dir or config.log_dirs[0]
    is_blank = not any(map(layout.is_member, (directory, *config.log_dirs)))
    seed = find_seed(path, directory, is_blank=is_blank)
    if seed is None:
        return None
    refusal = "--snapshot seeds one node, or a local cluster with --nodes, but this node has others"
    if config.controller_quorum_voters.keys() - {config.node_id} or len(config.process_roles) < 2:
        raise StartupError(refusal)
    seed.begin()

    async def restore(node: BrokerServer) -> None:
        from tinybroker.local.snapshots.restoring import restore_alone

        if len(node.components.quorum.member_set.members) > 1:  # their data is not ours to replace
            seed.finish()
            raise StartupError(refusal)
        await restore_alone(node, seed.snapshot)
        seed.finish()

    return restore
