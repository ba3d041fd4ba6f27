"""Saving a snapshot of any running cluster. It only reads, and only as a client does."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tinybroker import real_time
from tinybroker.client import configs, groups, topics
from tinybroker.client.reader import Reader
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.client.topics import TopicDescription
from tinybroker.config.topic import RETENTION_PAUSES
from tinybroker.errors import ArgumentError, BrokerError, TimedOutError, check
from tinybroker.local.snapshots import file, schemas, settings, share_groups
from tinybroker.local.snapshots.batches import BatchRewriter
from tinybroker.local.snapshots.file import Contents, SavedOffset, SavedPartition, SavedTopic
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ListTransactionsRequest

MAX_PARTITIONS = 10_000  # what the controller creates in one step

_USUAL_REPLICAS = 3
_COMMIT_WAIT = 5.0


class SaveSummary(NamedTuple):
    topics: int
    partitions: int
    records: int
    groups: int
    bytes: int
    warnings: list[str]


def save(
    session: ClientSession, path: file.StrPath, names: str | Iterable[str] | None = None
) -> SaveSummary:
    """Save these topics, or all but the internal ones.

    Offsets are read before the logs' ends, so in a cluster that is in use, no group's offset lies
    beyond the records that are saved.
    """
    path = file.absolute(path)
    chosen = _choose(session, names)
    with file.writing(path) as writer:
        saved_ms = real_time.wall_ms()
        _await_commits(session)
        listed, unread = groups.list_groups(session), list[str]()
        offsets = list(_committed_offsets(session, listed))
        shared = [
            share_groups.save(session, group.id, unread)
            for group in listed
            if group.type == groups.SHARE
        ]
        copier = _TopicCopier(session, writer)
        saved: dict[str, SavedTopic] = {}
        for topic in chosen:
            try:
                saved[topic.name] = copier.copy(topic)
            except UnknownTopicError:  # deleted since it was listed
                if names is not None:
                    raise
        counts = {name: len(topic.partitions) for name, topic in saved.items()}
        offsets = [each for each in offsets if each.partition < counts.get(each.topic, 0)]
        shared = [
            group._replace(starts=[s for s in group.starts if s.partition < counts.get(s.topic, 0)])
            for group in shared
        ]
        shared = [group for group in shared if group.starts or names is None]
        registry, warnings = schemas.save(session)  # last, so that every record finds its schema
        contents = Contents(saved_ms, list(saved.values()), offsets, registry, shared)
        writer.finish(contents)
    return SaveSummary(
        topics=len(saved),
        partitions=sum(counts.values()),
        records=copier.record_count,
        groups=len({each.group for each in offsets}) + len(shared),
        bytes=writer.position,
        warnings=settings.left_out(contents) + share_groups.left_out(contents) + unread + warnings,
    )


def _choose(session: ClientSession, names: str | Iterable[str] | None) -> list[TopicDescription]:
    if names is None:
        chosen = [topic for topic in topics.list_topics(session) if not topic.internal]
    else:
        names = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        for name in names:
            topics.check_name(name)
        chosen = [topics.describe_topic(session, name) for name in sorted(set(names))]
    for topic in chosen:
        if topic.internal:
            raise ArgumentError(f"topic {topic.name!r} is internal, so no snapshot holds it")
    if (count := sum(len(topic.partitions) for topic in chosen)) > MAX_PARTITIONS:
        raise ArgumentError(
            f"a snapshot holds {MAX_PARTITIONS} partitions, not {count}: name the topics to save"
        )
    return chosen


def _await_commits(session: ClientSession) -> None:
    """A producer hears of its commit before the markers are written, and it must not seem open."""
    request = ListTransactionsRequest(state_filters=["PrepareCommit"])
    awaited: set[int] | None = None

    def attempt() -> None:
        nonlocal awaited
        session.metadata([])
        answers = [session.call(request, address) for address in session.brokers.values()]
        found = {each.producer_id for answer in answers for each in answer.transaction_states}
        awaited = found if awaited is None else awaited & found
        if awaited:
            raise BrokerError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, "a commit is under way")

    with contextlib.suppress(BrokerError, TimedOutError):  # Kafka before 3.0 cannot list them
        session.retry("await commits", attempt, timeout=min(_COMMIT_WAIT, session.timeout))


def _committed_offsets(
    session: ClientSession, listed: list[groups.GroupListing]
) -> Iterator[SavedOffset]:
    for group in listed:
        if group.type != groups.SHARE:
            for partition, commit in groups.commits(session, group.id).items():
                yield SavedOffset(group.id, *partition, *commit)


class _TopicCopier:
    """Copies topics into a snapshot, one fetch at a time."""

    def __init__(self, session: ClientSession, writer: file.SnapshotWriter) -> None:
        self.record_count = 0
        self._session = session
        self._writer = writer

    def copy(self, topic: TopicDescription) -> SavedTopic:
        session, name = self._session, topic.name
        own, inherited = configs.by_source(session, name)
        own |= configs.by_source(session, name, [RETENTION_PAUSES])[0]
        defaults = {key: inherited[key] for key in settings.DEFAULTS_TO_SAVE if key in inherited}
        starts = topics.offsets(session, name, topics.EARLIEST, committed=False)
        ends = topics.offsets(session, name, committed=False, partitions=starts)
        copies = [self._copy_partition(name, each, starts[each], ends[each]) for each in starts]
        self.record_count += sum(count for _, count in copies)
        factor = len(topic.partitions[0].replicas)
        is_usual = factor == min(_USUAL_REPLICAS, len(session.brokers))
        return SavedTopic(name, None if is_usual else factor, own, defaults, [p for p, _ in copies])

    def _copy_partition(
        self, topic: str, partition: int, start_offset: int, end_offset: int
    ) -> tuple[SavedPartition, int]:
        writer, position = self._writer, self._writer.position
        rewriter = BatchRewriter(start_offset)
        while rewriter.end_offset < end_offset:
            try:
                fetched = self._fetch(topic, partition, rewriter.end_offset)
            except BrokerError as error:
                if error.code != ErrorCode.OFFSET_OUT_OF_RANGE:
                    raise
                start_offset = topics.offsets(
                    self._session, topic, topics.EARLIEST, partitions=[partition]
                )[partition]
                if start_offset <= rewriter.end_offset:
                    raise
                # Retention has overtaken the copy, which begins anew.
                rewriter, position = BatchRewriter(start_offset), writer.position
                continue
            for header, batch in fetched:
                if rewriter.end_offset < end_offset:
                    for piece in rewriter.rewrite(header, batch):
                        writer.write(piece)
        for piece in rewriter.abort_open():
            writer.write(piece)
        size = writer.position - position
        saved = SavedPartition(rewriter.start_offset, rewriter.end_offset, position, size)
        return saved, rewriter.record_count

    def _fetch(
        self, topic: str, partition: int, offset: int
    ) -> list[tuple[records.BatchHeader, memoryview]]:
        """At least one sound batch, since the log is known to go on."""
        session = self._session
        what = f"read offset {offset} of partition {partition} of {topic!r}"
        reader = Reader(session, topic, {partition: offset}, committed=False)

        def attempt() -> list[tuple[records.BatchHeader, memoryview]]:
            found = []
            for answer in reader.fetch(session.leader(topic, partition), [partition], 0):
                check(answer.error_code, what)
                try:
                    batches = list(records.iter_batches(answer.records or b""))
                except KafkaError as error:
                    raise BrokerError(error.code, f"could not {what}: {error.message}") from None
                found += [each for each in batches if each[0].next_offset > offset]
            if not all(records.crc_matches(batch) for _, batch in found):
                check(ErrorCode.CORRUPT_MESSAGE, what, "a batch fails its checksum")
            if not found:
                check(ErrorCode.OFFSET_NOT_AVAILABLE, what, "the leader sends no records")
            return found

        return session.retry(what, attempt)
