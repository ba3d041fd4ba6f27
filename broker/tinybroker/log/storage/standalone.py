"""A log outside `LogManager`, as the metadata quorum keeps one."""

import logging
from collections.abc import Callable
from functools import partial

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic import TopicConfig
from tinybroker.errors import StartupError
from tinybroker.log.storage.checkpoint import CheckpointEntry
from tinybroker.log.storage.directory_io import DirectoryIO, OpenFiles, unless_short
from tinybroker.log.storage.files import make_dirs_durably, read_file, seal, sync_file, unseal
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

_MAX_OPEN_FILES = 4


class StandaloneLog(UnifiedLog):
    """A log that is its own `ParentDirectory`, and has neither retention nor compaction."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        path: str,
        *,
        segment_bytes: int,
        on_failure: Callable[[str], None] | None = None,
    ) -> None:
        self._on_failure = on_failure
        self._checkpoint_path = f"{path}/recovery-point"
        settings = {"internal.segment.bytes": str(segment_bytes), "retention.ms": "-1"}
        config = TopicConfig.resolve(BrokerConfig.parse({}), settings)
        io = DirectoryIO(ports, tasks, path, OpenFiles(ports.disk, _MAX_OPEN_FILES), self._fail)
        super().__init__(io, self, path, config)
        try:
            make_dirs_durably(ports.disk, path)
            recovery_point = int(unseal(read_file(ports.disk, self._checkpoint_path)) or 0)
            self.recover(CheckpointEntry(recovery_point), same_boot=False)
        except (OSError, KafkaError) as error:
            self.close(f"Cannot open the log in {path!r}: {error}")
        if self.error is not None:
            self.abort()
            raise StartupError(self.error)

    def abort(self) -> None:
        """Close the files. What has been flushed needs nothing more."""
        self.close("The log is closed")
        self.io.close("The log is closed")

    def create_folder(self, log: UnifiedLog) -> None:
        """The constructor has made it."""

    def checkpoint_is_ahead(self, log: UnifiedLog) -> bool:
        """Only a cut asks, and the file is not read to find out."""
        return self.io.disk.exists(self._checkpoint_path)

    def lower_checkpoint_now(self, log: UnifiedLog) -> None:
        if self.checkpoint_is_ahead(log):
            self._write_checkpoint()
            sync_file(self.io.disk, self._checkpoint_path)

    async def lower_checkpoint(self, log: UnifiedLog) -> None:
        if self.checkpoint_is_ahead(log):
            self._write_checkpoint()
            await self.io.change(partial(sync_file, self.io.disk, self._checkpoint_path))

    def flushed(self, log: UnifiedLog) -> None:
        try:
            with unless_short():
                self._write_checkpoint()
        except OSError as error:
            raise self.refusal(error) from None

    def went_offline(self, log: UnifiedLog) -> None:
        logger.error("%s", self.error)
        self._fail(str(self.error))

    def _write_checkpoint(self) -> None:
        """In place and unsynced: an old or a torn recovery point only makes recovery cautious."""
        file = self.io.files.get(self._checkpoint_path, create=True)
        file.write(0, [seal(b"%020d\n" % self.checkpoint_entry.recovery_point)])

    def _fail(self, message: str) -> None:
        self.close(message)
        if self._on_failure is not None:
            self._on_failure(message)
