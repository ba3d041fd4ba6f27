"""Creating, describing and deleting topics, and their offsets."""

import base64
import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tinybroker import real_time
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.config.address import Address
from tinybroker.config.setting import as_text
from tinybroker.errors import ArgumentError, BrokerError, TimedOutError, check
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
_MAX_TEXT_BYTES = 2**15 - 1
# Apache Kafka's brokers learn of a change a moment after its controller has confirmed it.
_PROPAGATION_TIMEOUT = 2.0


class PartitionDescription(NamedTuple):
    partition: int
    leader: int | None
    leader_epoch: int
    replicas: list[int]
    isr: list[int]


class TopicDescription(NamedTuple):
    name: str
    id: bytes
    internal: bool
    partitions: list[PartitionDescription]


def check_range(name: str, value: object, lowest: int, highest: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
        raise ArgumentError(f"{name} must be an integer from {lowest} to {highest}, not {value!r}")


def check_name(topic: object) -> None:
    """Check the type of a topic's name. The broker decides which names are allowed."""
    check_text("topic", topic)


def check_text(name: str, value: object) -> None:
    """That it is a string which a request can hold."""
    if not isinstance(value, str):
        raise ArgumentError(f"{name} must be str, not {type(value).__name__}")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ArgumentError(f"{name} {value!r} cannot be sent: it is not valid Unicode") from None
    if size > _MAX_TEXT_BYTES:
        raise ArgumentError(f"{name} cannot be sent: it is over {_MAX_TEXT_BYTES} bytes long")


def list_topics(session: ClientSession) -> list[TopicDescription]:
    described = session.retry("list the topics", session.metadata).topics
    return sorted(map(description_of, described))


def describe_topic(session: ClientSession, name: str) -> TopicDescription:
    check_name(name)

    def attempt() -> TopicDescription:
        session.forget_metadata()
        return description_of(session.topic(name))

    return session.retry(f"describe topic {name!r}", attempt)


def exists(session: ClientSession, name: str) -> bool:
    try:
        describe_topic(session, name)
    except UnknownTopicError:
        return False
    return True


def ensure_topic(session: ClientSession, name: str) -> int:
    """The number of partitions of a topic, which is created if the broker does so on first use."""
    check_name(name)
    return session.retry(f"find topic {name!r}", topic_finder(session, name))


def topic_finder(session: ClientSession, name: str) -> Callable[[], int]:
    """One attempt of `ensure_topic`. A topic that is being created looks unknown for a moment."""
    deadline = real_time.monotonic() + min(_PROPAGATION_TIMEOUT, session.timeout / 2)

    def attempt() -> int:
        try:
            return len(session.topic(name, create=True).partitions)
        except UnknownTopicError as error:
            if real_time.monotonic() > deadline:
                raise
            raise BrokerError(error.code, "it does not exist yet") from None

    return attempt


def create_topic(
    session: ClientSession,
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
    if not isinstance(config, Mapping | None):
        raise ArgumentError(f"config must be a dict of settings, not {config!r}")
    for key in config or ():
        check_text("the name of a setting", key)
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

    _retry_change(session, what, send, ErrorCode.TOPIC_ALREADY_EXISTS)
    _await_partitions(session, name, lambda count: count > 0)


def delete_topics(session: ClientSession, names: Sequence[str]) -> None:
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
    _retry_change(session, f"delete {', '.join(map(repr, names))}", send, absent)
    _await_partitions(session, names[-1], lambda count: count == 0)


def add_partitions(session: ClientSession, name: str, total: int) -> None:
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

    _retry_change(session, what, send, ErrorCode.INVALID_PARTITIONS)
    _await_partitions(session, name, lambda count: count >= total)


def by_leader(
    session: ClientSession, topic: str, partitions: Iterable[int]
) -> dict[Address, list[int]]:
    """The partitions grouped by their leader's address, for one request to each."""
    leaders: dict[Address, list[int]] = {}
    for partition in partitions:
        leaders.setdefault(session.leader(topic, partition), []).append(partition)
    return leaders


def offsets(
    session: ClientSession,
    topic: str,
    timestamp: int = LATEST,
    *,
    committed: bool = True,
    partitions: Iterable[int] | None = None,
) -> dict[int, int]:
    """An offset in each partition: its `EARLIEST`, its `LATEST`, or the first at or after a time.

    The offset for a time is -1 if no record is that late.
    """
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
                timeout_ms=session.broker_timeout_ms,
            )
            for answer in session.call(request, leader).topics[0].partitions:
                check(answer.error_code, what)
                found[answer.partition_index] = answer.offset
        return {partition: found[partition] for partition in wanted}

    return session.retry(what, attempt)


def _retry_change(
    session: ClientSession, what: str, send: Callable[[int], None], already_done: ErrorCode
) -> None:
    """Retry a request that is not idempotent.

    An attempt that got no answer may have been applied. After one, the error `already_done` counts
    as success.
    """
    maybe_applied = False

    def attempt() -> None:
        nonlocal maybe_applied
        session.metadata([])  # so that a dead or stale connection fails before the change is sent
        try:
            send(session.broker_timeout_ms)
        except OSError:
            maybe_applied = True
            raise
        except BrokerError as error:
            maybe_applied |= error.code == ErrorCode.REQUEST_TIMED_OUT
            if not (maybe_applied and error.code == already_done):
                raise

    session.retry(what, attempt)


def _await_partitions(
    session: ClientSession, name: str, as_expected: Callable[[int], bool]
) -> None:
    """Wait a moment for the metadata to show a change in a topic's number of partitions."""

    def attempt() -> None:
        session.forget_metadata()
        (topic,) = session.metadata([name]).topics
        if not as_expected(len(topic.partitions)):
            raise BrokerError(ErrorCode.LEADER_NOT_AVAILABLE, "the change is not visible yet")

    with contextlib.suppress(TimedOutError):  # it was made; someone else may have undone it since
        session.retry(f"see topic {name!r}", attempt, timeout=_PROPAGATION_TIMEOUT)


def description_of(described: MetadataResponseTopic) -> TopicDescription:
    partitions = [
        PartitionDescription(
            each.partition_index,
            each.leader_id if each.leader_id >= 0 else None,
            each.leader_epoch,
            each.replica_nodes,
            each.isr_nodes,
        )
        for each in sorted(described.partitions, key=lambda each: each.partition_index)
    ]
    return TopicDescription(
        described.name or "", described.topic_id, described.is_internal, partitions
    )


def id_text(topic: TopicDescription) -> str:
    """A topic's id as Kafka's tools print it."""
    return base64.urlsafe_b64encode(topic.id).rstrip(b"=").decode()
