"""A log outside any store, as the metadata quorum keeps one."""

import logging
from collections.abc import Callable

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic import TopicConfig
from tinybroker.errors import StartupError
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.storage.files import make_dirs_durably, read_file, seal, unseal
from tinybroker.storage.log import Log
from tinybroker.storage.open_files import OpenFiles
from tinybroker.storage.readable_log import Marks
from tinybroker.storage.volume import Volume, unless_short
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

_MAX_OPEN_FILES = 4


class StandaloneLog(Log):
    """Opened and recovered by its constructor. It has no retention and is never compacted."""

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
        volume = Volume(ports, tasks, path, OpenFiles(ports.disk, _MAX_OPEN_FILES), self._fail)
        super().__init__(volume, self, path, config)
        try:
            make_dirs_durably(ports.disk, path)
            recovery_point = int(unseal(read_file(ports.disk, self._checkpoint_path)) or 0)
            self.recover(Marks(recovery_point), same_boot=False)
        except (OSError, KafkaError) as error:
            self.close(f"Cannot open the log in {path!r}: {error}")
        if self.error is not None:
            self.abort()
            raise StartupError(self.error)

    def abort(self) -> None:
        """Close the files. What has been flushed needs nothing more."""
        self.close("The log is closed")
        self.volume.close("The log is closed")

    def create_folder(self, log: Log) -> None:
        """The constructor has made it."""

    def lower_checkpoint(self, log: Log) -> None:
        if self.volume.disk.exists(self._checkpoint_path):
            self._write_checkpoint()
            self.volume.files.get(self._checkpoint_path).sync()

    def flushed(self, log: Log) -> None:
        try:
            with unless_short():
                self._write_checkpoint()
        except OSError as error:
            raise self.refusal(error) from None

    def went_offline(self, log: Log) -> None:
        logger.error("%s", self.error)
        self._fail(str(self.error))

    def _write_checkpoint(self) -> None:
        """In place and unsynced: an old or a torn recovery point only makes recovery cautious."""
        file = self.volume.files.get(self._checkpoint_path, create=True)
        file.write(0, [seal(b"%020d\n" % self.flushed_offset)])

    def _fail(self, message: str) -> None:
        self.close(message)
        if self._on_failure is not None:
            self._on_failure(message)
