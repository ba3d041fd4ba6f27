"""Creating topics, and adding partitions to them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tinybroker.config.setting import ConfigError, quote
from tinybroker.config.topic import TopicConfig
from tinybroker.config.topic_names import METADATA_TOPIC, collision_key, is_internal, name_problem
from tinybroker.controller import creation, placement
from tinybroker.controller.operation import Context, Outcome
from tinybroker.metadata.records import Record
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_partitions_request import (
    CreatePartitionsRequest,
    CreatePartitionsTopic,
)
from tinybroker_protocol.messages.create_partitions_response import (
    CreatePartitionsResponse,
    CreatePartitionsTopicResult,
)
from tinybroker_protocol.messages.create_topics_request import CreatableTopic, CreateTopicsRequest
from tinybroker_protocol.messages.create_topics_response import (
    CreatableTopicResult,
    CreateTopicsResponse,
)

MAX_PARTITIONS_PER_REQUEST = 10_000
"""Kafka's own limit. It bounds a batch of metadata records."""

_DEFAULT = -1


def create_topics(context: Context, request: CreateTopicsRequest) -> Outcome[CreateTopicsResponse]:
    _require_modest(sum(max(0, _partition_count(context, topic)) for topic in request.topics))
    growth = _Growth(context)
    mentions = Counter(topic.name for topic in request.topics)
    results = []
    for name, topic in {topic.name: topic for topic in request.topics}.items():
        try:
            _require_once(mentions[name])
            results.append(growth.create(topic))
        except KafkaError as error:
            results.append(
                CreatableTopicResult(name=name, error_code=error.code, error_message=error.message)
            )
    records = [] if request.validate_only else growth.records
    return Outcome(records, CreateTopicsResponse(topics=results))


def create_partitions(
    context: Context, request: CreatePartitionsRequest
) -> Outcome[CreatePartitionsResponse]:
    growth = _Growth(context)
    mentions = Counter(topic.name for topic in request.topics)
    results = []
    for name, topic in {topic.name: topic for topic in request.topics}.items():
        result = CreatePartitionsTopicResult(name=name)
        try:
            _require_once(mentions[name])
            growth.extend(topic)
        except KafkaError as error:
            result.error_code, result.error_message = error.code, error.message
        results.append(result)
    records = [] if request.validate_only else growth.records
    return Outcome(records, CreatePartitionsResponse(results=results))


class _Growth:
    """The partitions that one request adds. A refused topic leaves no trace in it."""

    def __init__(self, context: Context) -> None:
        self.records: list[Record] = []
        self._context = context
        self._image = context.image
        self._placer = placement.Placer(context.image)
        self._existing = context.image.partition_count
        self._added = 0

    def create(self, topic: CreatableTopic) -> CreatableTopicResult:
        self._check_name(topic.name)
        config = self._checked_config(topic)
        count = _partition_count(self._context, topic)
        grows_to = 0
        if topic.assignments:
            assignments = self._checked_assignments(_by_index(topic))
            self._require_room(topic.name, count)
        else:
            factor, grows_to = self._replication_factor(topic)
            if count <= 0:
                raise KafkaError(
                    ErrorCode.INVALID_PARTITIONS,
                    f"The partitions must number at least 1, or -1 for the default, not {count}",
                )
            self._require_room(topic.name, count)
            assignments = self._placer.place(count, factor)
        topic_id, records = creation.new_topic(
            self._context,
            topic.name,
            assignments,
            config,
            grows_to=grows_to,
            pinned=bool(topic.assignments),
        )
        self._add(count, records)
        return CreatableTopicResult(
            name=topic.name,
            topic_id=topic_id,
            num_partitions=count,
            replication_factor=len(assignments[0]),
        )

    def extend(self, wanted: CreatePartitionsTopic) -> None:
        topic = self._image.topics.get(wanted.name)
        if topic is None:
            raise unknown_topic(wanted.name)
        count = wanted.count - len(topic.partitions)
        if count <= 0:
            raise KafkaError(
                ErrorCode.INVALID_PARTITIONS,
                f"Topic already has {len(topic.partitions)} partition(s), "
                f"so {wanted.count} would not be an increase",
            )
        if wanted.assignments is not None and len(wanted.assignments) != count:
            raise KafkaError(
                ErrorCode.INVALID_REPLICA_ASSIGNMENT,
                f"{count} partition(s) are to be added, "
                f"but {len(wanted.assignments)} assignment(s) were given",
            )
        self._require_room(topic.name, count)
        factor = len(topic.partitions[0].target)
        if wanted.assignments is None:
            assignments = self._placer.place(count, factor)
        else:
            given = [each.broker_ids for each in wanted.assignments]
            assignments = self._checked_assignments(given, factor)
        pinned = wanted.assignments is not None
        self._add(count, creation.new_partitions(self._context, topic, assignments, pinned=pinned))

    def _add(self, count: int, records: Sequence[Record]) -> None:
        self._added += count
        self.records += records

    def _require_room(self, name: str, count: int) -> None:
        _require_modest(self._added + count)
        # A full cluster must still get its internal topics, or no group could form.
        held, limit = self._existing + self._added, self._context.config.max_partitions
        if held + count > limit and not (is_internal(name) and name not in self._image.topics):
            raise KafkaError(
                ErrorCode.POLICY_VIOLATION,
                f"The cluster has {held} partition(s), and {count} more would exceed "
                f"max.partitions ({limit})",
            )

    def _check_name(self, name: str) -> None:
        if name == METADATA_TOPIC:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"The name {name} is reserved")
        require_legal_name(name)
        if name in self._image.topics:
            raise KafkaError(ErrorCode.TOPIC_ALREADY_EXISTS, f"Topic '{name}' already exists.")
        if others := self._image.lookalikes.get(collision_key(name)):
            raise KafkaError(
                ErrorCode.INVALID_TOPIC_EXCEPTION,
                f"Topic '{name}' collides with existing topic: {others[0]} "
                "('.' and '_' count as one)",
            )

    def _checked_config(self, topic: CreatableTopic) -> Mapping[str, str]:
        config = {}
        for entry in topic.configs:
            if entry.value is None:
                message = f"Null value not supported for topic configs: {quote(entry.name)}"
                raise KafkaError(ErrorCode.INVALID_CONFIG, message)
            config[entry.name] = entry.value
        try:
            TopicConfig.validate(self._context.config, config)
        except ConfigError as error:
            raise KafkaError(ErrorCode.INVALID_CONFIG, str(error)) from None
        return config

    def _replication_factor(self, topic: CreatableTopic) -> tuple[int, int]:
        """The replicas to start with, and those to grow to as nodes join (0: no growth)."""
        factor, config = topic.replication_factor, self._context.config
        if factor <= 0 and factor != _DEFAULT:
            raise KafkaError(
                ErrorCode.INVALID_REPLICATION_FACTOR,
                f"The replication factor must be positive, or -1 for the default, not {factor}",
            )
        if factor == _DEFAULT and not config.is_set("default.replication.factor"):
            grows_to = placement.DEFAULT_REPLICAS
        else:
            factor = config.default_replication_factor if factor == _DEFAULT else factor
            if not is_internal(topic.name):
                return factor, 0
            grows_to = factor
        return placement.fitting_factor(self._image, grows_to), grows_to

    def _checked_assignments(
        self, assignments: Sequence[Sequence[int]], factor: int | None = None
    ) -> list[tuple[int, ...]]:
        factor = factor or len(assignments[0])
        for replicas in assignments:
            placement.check_assignment(self._image, replicas)
            if len(replicas) != factor:
                raise KafkaError(
                    ErrorCode.INVALID_REPLICA_ASSIGNMENT,
                    f"The assignment gives a partition {len(replicas)} replica(s), "
                    f"but the topic's others have {factor}",
                )
        return [tuple(replicas) for replicas in assignments]


def require_legal_name(name: str) -> None:
    if problem := name_problem(name):
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, problem)


def unknown_topic(name: str) -> KafkaError:
    message = f"The topic {quote(name)} does not exist."
    return KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, message)


def _partition_count(context: Context, topic: CreatableTopic) -> int:
    if topic.assignments:
        return len(topic.assignments)
    return (
        context.config.num_partitions if topic.num_partitions == _DEFAULT else topic.num_partitions
    )


def _by_index(topic: CreatableTopic) -> list[list[int]]:
    if (topic.num_partitions, topic.replication_factor) != (_DEFAULT, _DEFAULT):
        raise KafkaError(
            ErrorCode.INVALID_REQUEST,
            "With an assignment, the number of partitions and the replication factor must be -1",
        )
    ordered = sorted(topic.assignments, key=lambda each: each.partition_index)
    if any(each.partition_index != index for index, each in enumerate(ordered)):
        raise KafkaError(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            "An assignment must name each partition once, counting from 0 without a gap",
        )
    return [each.broker_ids for each in ordered]


def _require_once(mentions: int) -> None:
    if mentions > 1:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "Duplicate topic name.")


def _require_modest(partitions: int) -> None:
    if partitions > MAX_PARTITIONS_PER_REQUEST:
        raise KafkaError(
            ErrorCode.POLICY_VIOLATION,
            f"One request may add {MAX_PARTITIONS_PER_REQUEST} partitions, not {partitions}",
        )
