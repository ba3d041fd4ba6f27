"""Appending records to the partitions of one topic, for `produce` and `topics copy`."""

import contextlib
import random
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from tinybroker.client import configs, topics
from tinybroker.client.session import ClientSession
from tinybroker.client.writer import TOO_LARGE, ProducerRecord, Writer
from tinybroker.errors import ArgumentError, BrokerError, TinybrokerError
from tinybroker.local.terminal import warn
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.records import partition_for_key

# A partition's number in a damaged file must not make a topic of millions.
_MOST_PARTITIONS_TO_ADD = 1000
# A batch that gets one of these is halved, until it fits or the record at fault is found.
_OF_ONE_RECORD = (*TOO_LARGE, ErrorCode.INVALID_RECORD, ErrorCode.INVALID_TIMESTAMP)

repartition_option = click.option(
    "--repartition", is_flag=True, help="Place records by their keys, not in their old partitions."
)


class Outgoing(NamedTuple):
    """A record, what an error calls it, and its partition if that is chosen."""

    origin: str
    record: ProducerRecord
    partition: int | None = None


class Sender:
    """It keeps count of where records went. A topic that it creates gains the partitions named."""

    def __init__(self, session: ClientSession, topic: str) -> None:
        self.count = 0
        self._session = session
        self._writer = Writer(session)
        self._topic = topic
        self._is_new = not topics.exists(session, topic)
        self.partitions = topics.ensure_topic(session, topic)
        self._turn = random.randrange(self.partitions)
        self._extents: dict[int, tuple[int, int]] = {}
        self._settings: dict[str, str] | None = None
        self._warned = False

    def summary(self) -> dict[str, object]:
        written = [
            {"partition": partition, "first_offset": first, "last_offset": last}
            for partition, (first, last) in sorted(self._extents.items())
        ]
        return {"topic": self._topic, "records": self.count, "partitions": written}

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Let an error say how many records were written before it."""
        try:
            yield
        except TinybrokerError as error:
            raise TinybrokerError(f"{error}; records written: {self.count}") from None

    def send(self, items: Sequence[Outgoing]) -> None:
        """Records without a key or a partition that arrive together stay together, in order."""
        self._turn = (self._turn + 1) % self.partitions
        batches: dict[int, list[Outgoing]] = {}
        for item in items:
            batches.setdefault(self._place(item), []).append(item)
        self._warn_of_timestamps([t for i in items if (t := i.record.timestamp_ms) and t > 0])
        for partition, batch in batches.items():
            self._append(partition, batch)

    def _place(self, item: Outgoing) -> int:
        partition, key = item.partition, item.record.key
        if partition is None:
            return self._turn if key is None else partition_for_key(key, self.partitions)
        if partition >= self.partitions:
            self.partitions = len(topics.describe_topic(self._session, self._topic).partitions)
        if partition >= self.partitions:
            if not self._is_new or partition >= _MOST_PARTITIONS_TO_ADD:
                raise ArgumentError(f"{item.origin}: {self.lacking(partition)}")
            topics.add_partitions(self._session, self._topic, partition + 1)
            self.partitions = partition + 1
        return partition

    def lacking(self, partition: int) -> str:
        return (
            f"topic {self._topic!r} has no partition {partition}, only 0 to {self.partitions - 1}: "
            "add some with `topics alter`, or give --repartition to place records by their keys"
        )

    def _warn_of_timestamps(self, timestamps: list[int]) -> None:
        if self._warned or not timestamps:
            return
        if self._settings is None:
            self._settings = {}
            with contextlib.suppress(BrokerError):  # this user may only be allowed to write
                self._settings = configs.effective(self._session, self._topic)
        age_ms = time.time_ns() // 1_000_000 - min(timestamps)
        deletes = "delete" in self._settings.get("cleanup.policy", "")
        if self._settings.get("message.timestamp.type") == "LogAppendTime":
            self._warned = True
            warn(f"topic {self._topic!r} has LogAppendTime, so the records get new timestamps")
        elif deletes and 0 <= int(self._settings.get("retention.ms", -1)) < age_ms:
            self._warned = True
            warn(
                f"records are older than the retention.ms of {self._topic!r}, and may soon be gone"
            )

    def _append(self, partition: int, items: Sequence[Outgoing]) -> None:
        try:
            offset = self._writer.append(self._topic, partition, [each.record for each in items])
        except BrokerError as error:
            if error.code not in _OF_ONE_RECORD or len(items) == 1:
                raise TinybrokerError(f"{items[0].origin}: {error}") from None
            half = len(items) // 2
            self._append(partition, items[:half])
            self._append(partition, items[half:])
            return
        self.count += len(items)
        first, _ = self._extents.get(partition, (offset, offset))
        self._extents[partition] = (first, offset + len(items) - 1)
