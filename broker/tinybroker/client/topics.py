"""Creating, describing and deleting topics, and their offsets."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tinybroker.client.errors import ArgumentError, BrokerError, TimedOutError, check
from tinybroker.client.session import Session, UnknownTopicError
from tinybroker.config.address import Address
from tinybroker.config.setting import as_text
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)
from tinybroker_protocol.messages.list_offsets_request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from tinybroker_protocol.messages.metadata_response import MetadataResponseTopic

LATEST = -1
EARLIEST = -2

_BROKER_DEFAULT = -1
# Apache Kafka's brokers learn of a change a moment after its controller has confirmed it.
_PROPAGATION = 2.0


class Partition(NamedTuple):
    partition: int
    leader: int | None
    leader_epoch: int
    replicas: list[int]
    isr: list[int]


class Topic(NamedTuple):
    name: str
    id: bytes
    internal: bool
    partitions: list[Partition]


def check_range(name: str, value: object, lowest: int, highest: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
        raise ArgumentError(f"{name} must be an integer from {lowest} to {highest}, not {value!r}")


def check_name(topic: object) -> None:
    """Which names are allowed is for the broker to say."""
    if not isinstance(topic, str):
        raise ArgumentError(f"topic must be str, not {type(topic).__name__}")


def list_topics(session: Session) -> list[Topic]:
    described = session.retry("list the topics", session.metadata).topics
    return sorted(map(_topic, described))


def describe_topic(session: Session, name: str) -> Topic:
    def attempt() -> Topic:
        session.forget()
        return _topic(session.topic(name))

    return session.retry(f"describe topic {name!r}", attempt)


def ensure_topic(session: Session, name: str) -> int:
    """The number of partitions of a topic, which is created if the broker does so on first use."""
    return session.retry(f"find topic {name!r}", topic_finder(session, name))


def topic_finder(session: Session, name: str) -> Callable[[], int]:
    """One attempt of `ensure_topic`. A topic that is being created looks unknown for a moment."""
    deadline = time.monotonic() + min(_PROPAGATION, session.timeout / 2)

    def attempt() -> int:
        try:
            return len(session.topic(name, create=True).partitions)
        except UnknownTopicError as error:
            if time.monotonic() > deadline:
                raise
            raise BrokerError(error.code, "it does not exist yet") from None

    return attempt


def create_topic(
    session: Session,
    name: str,
    *,
    partitions: int | None = None,
    replication_factor: int | None = None,
    config: Mapping[str, object] | None = None,
) -> None:
    check_name(name)
    if partitions is not None:
        check_range("partitions", partitions, 1)
    if replication_factor is not None:
        check_range("replication_factor", replication_factor, 1, 2**15 - 1)
    what = f"create topic {name!r}"
    topic = CreatableTopic(
        name=name,
        num_partitions=partitions or _BROKER_DEFAULT,
        replication_factor=replication_factor or _BROKER_DEFAULT,
        configs=[
            CreatableTopicConfig(name=key, value=as_text(key, value))
            for key, value in (config or {}).items()
        ],
    )

    def send(timeout_ms: int) -> None:
        request = CreateTopicsRequest(topics=[topic], timeout_ms=timeout_ms)
        (result,) = session.call(request).topics
        check(result.error_code, what, result.error_message)

    _change(session, what, send, ErrorCode.TOPIC_ALREADY_EXISTS)
    _await_partitions(session, name, lambda count: count > 0)


def delete_topics(session: Session, names: Sequence[str]) -> None:
    from tinybroker_protocol.messages.delete_topics_request import (
        DeleteTopicsRequest,
        DeleteTopicState,
    )

    left = dict.fromkeys(names)
    if not left:
        return

    def send(timeout_ms: int) -> None:
        request = DeleteTopicsRequest(
            topics=[DeleteTopicState(name=name) for name in left],
            topic_names=list(left),
            timeout_ms=timeout_ms,
        )
        failures = []
        for result in session.call(request).responses:
            if result.error_code == ErrorCode.NONE:
                left.pop(result.name or "", None)
            else:
                failures.append(result)
        for result in sorted(failures, key=lambda each: each.error_code == absent):
            if result.error_code == absent:
                raise UnknownTopicError(absent, f"topic {result.name!r} does not exist")
            check(result.error_code, f"delete topic {result.name!r}", result.error_message)

    absent = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    _change(session, f"delete {', '.join(map(repr, names))}", send, absent)
    _await_partitions(session, names[-1], lambda count: count == 0)


def add_partitions(session: Session, name: str, total: int) -> None:
    from tinybroker_protocol.messages.create_partitions_request import (
        CreatePartitionsRequest,
        CreatePartitionsTopic,
    )

    describe_topic(session, name)
    what = f"give topic {name!r} {total} partitions"
    topic = CreatePartitionsTopic(name=name, count=total, assignments=None)

    def send(timeout_ms: int) -> None:
        request = CreatePartitionsRequest(topics=[topic], timeout_ms=timeout_ms)
        (result,) = session.call(request).results
        check(result.error_code, what, result.error_message)

    _change(session, what, send, ErrorCode.INVALID_PARTITIONS)
    _await_partitions(session, name, lambda count: count >= total)


def by_leader(session: Session, topic: str, partitions: Iterable[int]) -> dict[Address, list[int]]:
    leaders: dict[Address, list[int]] = {}
    for partition in partitions:
        leaders.setdefault(session.leader(topic, partition), []).append(partition)
    return leaders


def offsets(
    session: Session,
    topic: str,
    timestamp: int = LATEST,
    *,
    committed: bool = True,
    partitions: Iterable[int] | None = None,
) -> dict[int, int]:
    """Each partition's first offset at or after a time (-1 if none), its start or its end."""
    if partitions is None:
        partitions = range(len(describe_topic(session, topic).partitions))
    wanted = sorted(partitions)
    what = f"list the offsets of {topic!r}"

    def attempt() -> dict[int, int]:
        found = {}
        for leader, led in by_leader(session, topic, wanted).items():
            asked = [
                ListOffsetsPartition(partition_index=each, timestamp=timestamp) for each in led
            ]
            request = ListOffsetsRequest(
                replica_id=-1,
                isolation_level=int(committed),
                topics=[ListOffsetsTopic(name=topic, partitions=asked)],
                timeout_ms=session.patience_ms,
            )
            for answer in session.call(request, leader).topics[0].partitions:
                check(answer.error_code, what)
                found[answer.partition_index] = answer.offset
        return {partition: found[partition] for partition in wanted}

    return session.retry(what, attempt)


def _change(session: Session, what: str, send: Callable[[int], None], repeated: ErrorCode) -> None:
    """Retry a change. After an attempt with no clear outcome, `repeated` means that it worked."""
    unclear = False

    def attempt() -> None:
        nonlocal unclear
        session.metadata([])  # so that a dead or stale connection does not count as unclear
        try:
            send(session.patience_ms)
        except OSError:
            unclear = True
            raise
        except BrokerError as error:
            unclear |= error.code == ErrorCode.REQUEST_TIMED_OUT
            if not (unclear and error.code == repeated):
                raise

    session.retry(what, attempt)


def _await_partitions(session: Session, name: str, as_expected: Callable[[int], bool]) -> None:
    def attempt() -> None:
        session.forget()
        (topic,) = session.metadata([name]).topics
        if not as_expected(len(topic.partitions)):
            raise BrokerError(ErrorCode.LEADER_NOT_AVAILABLE, "the change is not visible yet")

    with contextlib.suppress(TimedOutError):  # it was made; someone else may have undone it since
        session.retry(f"see topic {name!r}", attempt, timeout=_PROPAGATION)


def _topic(described: MetadataResponseTopic) -> Topic:
    partitions = [
        Partition(
            each.partition_index,
            each.leader_id if each.leader_id >= 0 else None,
            each.leader_epoch,
            each.replica_nodes,
            each.isr_nodes,
        )
        for each in sorted(described.partitions, key=lambda each: each.partition_index)
    ]
    return Topic(described.name or "", described.topic_id, described.is_internal, partitions)
