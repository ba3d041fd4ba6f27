"""`kafka-console-consumer`."""

import contextlib
import functools
import math
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from tinybroker.client import configs, groups, topics
from tinybroker.client.groups import TopicPartition
from tinybroker.client.reader import Reader, Record
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.container.scripts.common import is_on, one_of, with_client
from tinybroker.container.scripts.group_member import GroupMember
from tinybroker.container.scripts.record_format import RecordFormat
from tinybroker.errors import ArgumentError, BrokerError
from tinybroker.local.terminal import pairs_option
from tinybroker_protocol.errors import ErrorCode

_POLL_S = 0.2
_REFRESH_S = 2.0  # for new topics and partitions, and for commits
_FORMATTERS = [
    f"{at}.DefaultMessageFormatter" for at in ("kafka.tools", "org.apache.kafka.tools.consumer")
]


class Consumption:
    """The records of some partitions, or of its share of them in a group."""

    def __init__(
        self,
        session: ClientSession,
        find: Callable[[], list[TopicPartition]],
        start: int | str,
        member: GroupMember | None,
        committed: bool,
    ) -> None:
        """`start` is an offset, "earliest" or "latest"."""
        self.done: dict[TopicPartition, int] = {}  # what the caller has printed, to be committed
        self._session = session
        self._find = find
        self._start = start
        self._member = member
        self._committed = committed
        self._known: list[TopicPartition] | None = None
        self._readers: dict[str, Reader] = {}
        self._refresh_s = 0.0

    def poll(self) -> Iterator[Record]:
        if self._member is not None and self._known and not self._member.is_current():
            self._assign(self._known)
        if time.monotonic() >= self._refresh_s:
            self._commit()
            if (partitions := self._find()) != self._known:
                self._assign(partitions)
            self._refresh_s = time.monotonic() + _REFRESH_S
        if not self._readers:
            time.sleep(_POLL_S)
        for topic, reader in self._readers.items():
            try:
                yield from reader.poll(_POLL_S / len(self._readers))
            except UnknownTopicError:
                self._refresh_s = 0.0
            except BrokerError as error:
                if error.code != ErrorCode.OFFSET_OUT_OF_RANGE:
                    raise
                self._reset(topic, reader)
            self.done |= {(topic, index): offset for index, offset in reader.positions.items()}

    def close(self) -> None:
        self._commit()
        if self._member is not None:
            self._member.leave()

    def _commit(self) -> None:
        if self._member is not None:
            self._member.commit({k: at for k, at in self.done.items() if k in (self._known or ())})

    def _assign(self, partitions: list[TopicPartition]) -> None:
        # A partition that appears while it waits holds nothing older than this consumer.
        start = self._start if self._known is None or self._member else "earliest"
        self._known, places = partitions, self.done
        if self._member is not None and partitions:
            self._commit()
            partitions = self._member.join(sorted({topic for topic, _ in partitions}))
            places = groups.committed(self._session, self._member.group)
        self._readers, self.done = {}, {}
        for topic in dict(partitions):
            indexes = [index for name, index in partitions if name == topic]
            starts = self._offsets(topic, indexes, start)
            positions = {index: places.get((topic, index), starts[index]) for index in indexes}
            self.done |= {(topic, index): offset for index, offset in positions.items()}
            self._readers[topic] = Reader(
                self._session, topic, positions, committed=self._committed
            )

    def _reset(self, topic: str, reader: Reader) -> None:
        """Only the positions that lie outside their logs move."""
        indexes = list(reader.positions)
        starts, ends = (self._offsets(topic, indexes, end) for end in ("earliest", "latest"))
        for index, offset in reader.positions.items():
            if not starts[index] <= offset <= ends[index]:
                reader.positions[index] = (starts if self._start == "earliest" else ends)[index]

    def _offsets(self, topic: str, indexes: list[int], start: int | str) -> dict[int, int]:
        if isinstance(start, int):
            return dict.fromkeys(indexes, start)
        at = topics.EARLIEST if start == "earliest" else topics.LATEST
        return topics.offsets(
            self._session, topic, at, committed=self._committed, partitions=indexes
        )


@click.command()
@click.option("--topic")
@click.option("--include", "--whitelist", metavar="REGEX")
@click.option("--group")
@click.option("--from-beginning", is_flag=True)
@click.option("--partition", type=click.IntRange(0, 2**31 - 1))
@click.option("--offset", metavar="earliest|latest|N")
@click.option("--max-messages", type=int, default=-1)
@click.option("--timeout-ms", type=int, default=-1, help="End after so long without a record.")
@click.option("--isolation-level", type=click.Choice(["read_uncommitted", "read_committed"]))
@click.option("--formatter", type=click.Choice(_FORMATTERS), expose_value=False)
@click.option("--key-deserializer", metavar="CLASS")
@click.option("--value-deserializer", metavar="CLASS")
@pairs_option("--formatter-property", "--property", "layout")
@with_client("consumer")
def command(session: ClientSession, properties: dict[str, str], **options: Any) -> None:
    """Print records as they arrive. It joins a group only if one is named."""
    parts = {f"{part}.deserializer": options[f"{part}_deserializer"] for part in ("key", "value")}
    layout = RecordFormat({k: name for k, name in parts.items() if name} | options["layout"])
    consumption = _consumption(session, properties, options)
    most, count = options["max_messages"], 0
    patience_s = options["timeout_ms"] / 1000 if options["timeout_ms"] >= 0 else math.inf

    @functools.cache
    def timestamp_type(topic: str) -> str:
        with contextlib.suppress(BrokerError):  # this user may only be allowed to read
            if layout.wants("timestamp"):
                return configs.effective(session, topic)["message.timestamp.type"]
        return "CreateTime"

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        deadline_s = None
        while count != most and time.monotonic() < (deadline_s or math.inf):
            for record in consumption.poll():
                sys.stdout.buffer.write(layout.line(record, timestamp_type(record.topic)))
                consumption.done[record.topic, record.partition] = record.offset + 1
                count, deadline_s = count + 1, None
                if count == most:
                    break
            sys.stdout.buffer.flush()
            deadline_s = deadline_s or time.monotonic() + patience_s
    finally:
        consumption.close()
        click.echo(f"Processed a total of {count} messages", err=True)


def _consumption(session: ClientSession, properties: dict[str, str], options: Any) -> Consumption:
    one_of(options, "topic", "include")
    topic, partition, offset = options["topic"], options["partition"], options["offset"]
    group = options["group"] or properties.get("group.id")
    if partition is not None and (group or not topic):
        raise click.UsageError("--partition needs --topic, and does not go with a group.")
    if offset is not None and (partition is None or options["from_beginning"]):
        raise click.UsageError("--offset needs --partition, and does not go with --from-beginning.")
    reset = "earliest" if options["from_beginning"] else properties.get("auto.offset.reset")
    start = (offset or reset or "latest").strip().lower()
    if start not in ("earliest", "latest") and not (offset and re.fullmatch("[0-9]{1,18}", start)):
        raise click.UsageError(f"Cannot start at {start!r}: give earliest, latest or an --offset.")
    try:
        pattern = re.compile((options["include"] or "").replace(",", "|").strip("\"'"))
    except re.error as error:
        raise ArgumentError(f"--include is no regular expression: {error}") from None

    def find() -> list[TopicPartition]:
        if topic is None:
            every = (each for each in topics.list_topics(session) if not each.internal)
            counts = {t.name: len(t.partitions) for t in every if pattern.fullmatch(t.name)}
        else:
            session.forget_metadata()
            try:
                counts = {topic: topics.ensure_topic(session, topic)}
            except UnknownTopicError:
                return []
        found = [(name, index) for name, count in counts.items() for index in range(count)]
        return [each for each in found if partition in (None, each[1])]

    isolation = options["isolation_level"] or properties.get("isolation.level")
    commits = is_on(properties, "enable.auto.commit", True)
    member = GroupMember(session, group, commits=commits) if group else None
    place = int(start) if start.isdigit() else start
    return Consumption(session, find, place, member, isolation == "read_committed")
