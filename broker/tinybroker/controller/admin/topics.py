"""Creating and deleting topics, and adding partitions to them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.internal_topics import COMPACTED, check_internal
from tinybroker.config.setting import ConfigError, quote
from tinybroker.config.topic import TopicConfig
from tinybroker.config.topic_names import METADATA_TOPIC, collision_key, name_problem
from tinybroker.controller.operation import (
    ControllerContext,
    ControllerSteps,
    in_batches,
)
from tinybroker.controller.partitions import placement
from tinybroker.coordinators.registry import INTERNAL_TOPICS, is_internal
from tinybroker.metadata.image import MetadataImage, TopicImage
from tinybroker.metadata.records import Record
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import DeleteTopicsRequest, RemoveTopicRecord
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
from tinybroker_protocol.messages.delete_topics_response import (
    DeletableTopicResult,
    DeleteTopicsResponse,
)

MAX_PARTITIONS_PER_REQUEST = 10_000
"""Kafka's own limit. It bounds a batch of metadata records."""

_DEFAULT = -1
NameOrId = tuple[str | None, bytes]
"""A name and an id, of which a request should give exactly one."""


def create_topics(
    context: ControllerContext, request: CreateTopicsRequest
) -> ControllerSteps[CreateTopicsResponse]:
    _require_modest(sum(max(0, _partition_count(context, topic)) for topic in request.topics))
    added = _NewPartitions(context)
    mentions = Counter(topic.name for topic in request.topics)
    results = []
    for some in in_batches({topic.name: topic for topic in request.topics}.values()):
        for topic in some:
            results.append(CreatableTopicResult(name=topic.name))
            with reported_in(results[-1]):
                _require_once(mentions[topic.name])
                results[-1] = added.create(topic)
        yield from added.end_batch(validate_only=request.validate_only)
    return CreateTopicsResponse(topics=results)


def create_partitions(
    context: ControllerContext, request: CreatePartitionsRequest
) -> ControllerSteps[CreatePartitionsResponse]:
    added = _NewPartitions(context)
    mentions = Counter(topic.name for topic in request.topics)
    results = []
    for some in in_batches({topic.name: topic for topic in request.topics}.values()):
        for topic in some:
            results.append(result := CreatePartitionsTopicResult(name=topic.name))
            with reported_in(result):
                _require_once(mentions[topic.name])
                added.extend(topic)
        yield from added.end_batch(validate_only=request.validate_only)
    return CreatePartitionsResponse(results=results)


def targets(request: DeleteTopicsRequest) -> list[NameOrId]:
    by_name: list[NameOrId] = [(name, ZERO_UUID) for name in request.topic_names]
    return by_name + [(topic.name, topic.topic_id) for topic in request.topics]


def delete_topics(
    context: ControllerContext, request: DeleteTopicsRequest
) -> ControllerSteps[DeleteTopicsResponse]:
    if not context.config.delete_topic_enable:
        code = (
            ErrorCode.TOPIC_DELETION_DISABLED if context.version >= 3 else ErrorCode.INVALID_REQUEST
        )
        raise KafkaError(code, "Topics cannot be deleted, since delete.topic.enable is false")
    mentions = Counter(targets(request))
    results = {}
    for some in in_batches(mentions):
        records: list[Record] = []
        for name, topic_id in some:
            result = DeletableTopicResult(name=name, topic_id=topic_id)
            with reported_in(result):
                topic = _find_topic(context.image, (name, topic_id), mentions)
                result.name, result.topic_id = topic.name, topic.id
                if (topic.name, ZERO_UUID) in mentions and (None, topic.id) in mentions:
                    raise KafkaError(
                        ErrorCode.INVALID_REQUEST, "The topic is given by name and by id."
                    )
                _refuse_if_internal(topic.name, "be deleted")
                records.append(RemoveTopicRecord(topic_id=topic.id))
            results[result.name, result.topic_id, result.error_code] = result
        yield records
    return DeleteTopicsResponse(responses=list(results.values()))


def _find_topic(
    image: MetadataImage, target: NameOrId, mentions: Mapping[NameOrId, int]
) -> TopicImage:
    name, topic_id = target
    if (name is None) == (topic_id == ZERO_UUID):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "Give either a topic's name or its id.")
    if mentions[target] > 1:
        what = "id" if name is None else "name"
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"Duplicate topic {what}.")
    if name is None:
        if topic_id not in image.topics_by_id:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID, "No topic has this id.")
        return image.topics_by_id[topic_id]
    if name not in image.topics:
        raise unknown_topic(name)
    return image.topics[name]


class _NewPartitions:
    """The partitions that one request adds. A refused topic leaves no trace in it."""

    def __init__(self, context: ControllerContext) -> None:
        self.records: list[Record] = []
        self._context = context
        self._image = context.image
        self._placer = placement.ReplicaPlacer(context.image)
        self._existing = context.image.partition_count
        self._added = 0

    def end_batch(self, *, validate_only: bool) -> ControllerSteps[None]:
        records, self.records = self.records, []
        yield () if validate_only else records
        self._placer = placement.ReplicaPlacer(self._image)  # nodes may have come or gone
        self._existing = self._image.partition_count - (0 if validate_only else self._added)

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
        topic_id, records = placement.new_topic(
            self._context,
            topic.name,
            assignments,
            config,
            grows_to=grows_to,
            pinned=bool(topic.assignments),
        )
        self._add(count, records)
        return CreatableTopicResult(
            error_message=None,
            name=topic.name,
            topic_id=topic_id,
            num_partitions=count,
            replication_factor=len(assignments[0]),
        )

    def extend(self, wanted: CreatePartitionsTopic) -> None:
        topic = self._image.topics.get(wanted.name)
        if topic is None:
            raise unknown_topic(wanted.name)
        _refuse_if_internal(topic.name, "gain partitions")  # a key's partition follows the count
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
        self._add(count, placement.new_partitions(self._context, topic, assignments, pinned=pinned))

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
        others = [each for each in INTERNAL_TOPICS if collision_key(each) == collision_key(name)]
        others += self._image.lookalikes.get(collision_key(name), ())
        if others and not is_internal(name):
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
        check_settings(self._context.config, topic.name, config, {})
        return config | COMPACTED if is_internal(topic.name) else config

    def _replication_factor(self, topic: CreatableTopic) -> tuple[int, int]:
        """The replicas to start with, and those to grow to as nodes join (0: no added)."""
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


def check_settings(
    broker: BrokerConfig, name: str, settings: Mapping[str, str], stored: Mapping[str, str]
) -> None:
    """Raise `KafkaError` unless a topic's `settings` may take the place of those `stored`."""
    try:
        TopicConfig.validate(broker, settings)
        if is_internal(name):
            check_internal(broker, {k: v for k, v in settings.items() if stored.get(k) != v})
    except ConfigError as error:
        raise KafkaError(ErrorCode.INVALID_CONFIG, str(error)) from None


def _refuse_if_internal(name: str, change: str) -> None:
    if topic := INTERNAL_TOPICS.get(name):
        raise KafkaError(
            ErrorCode.INVALID_TOPIC_EXCEPTION,
            f"The internal topic {name} cannot {change}: every {topic.key_name} would be lost.",
        )


def require_legal_name(name: str) -> None:
    if problem := name_problem(name):
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, problem)


def unknown_topic(name: str) -> KafkaError:
    message = f"The topic {quote(name)} does not exist."
    return KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, message)


def _partition_count(context: ControllerContext, topic: CreatableTopic) -> int:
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
