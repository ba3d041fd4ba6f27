from tests.compat.differential.harness import NODE_ID, Difference, scenario
from tests.support.topics import TIMEOUT_MS, creatable
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_partitions_request import (
    CreatePartitionsAssignment,
    CreatePartitionsRequest,
    CreatePartitionsTopic,
)
from tinybroker_protocol.messages.create_topics_request import (
    CreatableReplicaAssignment,
    CreateTopicsRequest,
)
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest, DeleteTopicState
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic

UNKNOWN = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
BAD_ASSIGNMENT = ErrorCode.INVALID_REPLICA_ASSIGNMENT
MINIMUM = {"min.insync.replicas": "1"}  # see the difference `automatic-minimum`


def create(*topics, **fields):
    return CreateTopicsRequest(topics=list(topics), **fields)


def placed(name, *assignments, partitions=-1, replicas=-1):
    rows = [CreatableReplicaAssignment(partition_index=n, broker_ids=b) for n, b in assignments]
    return creatable(name, partitions, replicas, MINIMUM, rows)


def extend(name, count, assignments=None, *, times=1, **fields):
    if assignments is not None:
        assignments = [CreatePartitionsAssignment(broker_ids=each) for each in assignments]
    topic = CreatePartitionsTopic(name=name, count=count, assignments=assignments)
    return CreatePartitionsRequest(topics=[topic] * times, timeout_ms=TIMEOUT_MS, **fields)


def delete(*targets):
    """Each target is a name, an id, or a pair of both."""
    pairs = [
        {str: (each, ZERO_UUID), bytes: (None, each), tuple: each}[type(each)] for each in targets
    ]
    return DeleteTopicsRequest(
        topics=[DeleteTopicState(name=name, topic_id=topic_id) for name, topic_id in pairs],
        topic_names=[name for name, _ in pairs if name is not None],
        timeout_ms=TIMEOUT_MS,
    )


def check_partitions(peer, name, count):
    request = MetadataRequest(
        topics=[MetadataRequestTopic(name=name)], allow_auto_topic_creation=False
    )
    errors = [] if count else [UNKNOWN]
    peer.check(
        request,
        *errors,
        until=lambda answer: len(answer.topics[0].partitions) == count,
        differs=peer.placement,
    )


@scenario(CreateTopicsRequest)
def test_topics_are_created_with_counts_defaults_or_assignments(peer):
    counted, default, assigned = (peer.name(each) for each in ("counted", "default", "assigned"))
    config = {"retention.ms": "5000", "cleanup.policy": "compact,delete", **MINIMUM}
    peer.check(create(creatable(counted, 3, config=config)))
    peer.check(create(creatable(default, -1, -1, MINIMUM)))
    peer.check(create(placed(assigned, (1, [NODE_ID]), (0, [NODE_ID]))))
    for name, count in ((counted, 3), (default, 1), (assigned, 2)):
        check_partitions(peer, name, count)
    peer.check(create(creatable(counted, 0)), ErrorCode.TOPIC_ALREADY_EXISTS)


@scenario(CreateTopicsRequest)
def test_validation_creates_nothing(peer):
    request = create(creatable(peer.name("tried"), config=MINIMUM), validate_only=True)
    peer.check(request)
    peer.check(request)
    check_partitions(peer, peer.name("tried"), 0)


@scenario(CreateTopicsRequest)
def test_a_bad_topic_is_refused_and_does_not_hold_up_a_good_one(peer):
    name = peer.name("bad")
    peer.check(
        create(creatable(name, 0), creatable(peer.name("good.one"), config=MINIMUM)),
        ErrorCode.INVALID_PARTITIONS,
    )
    for illegal in ("", ".", "..", "../up", "é", "x" * 250, peer.name("good_one")):
        peer.check(create(creatable(illegal)), ErrorCode.INVALID_TOPIC_EXCEPTION)
    for partitions, replicas in ((1, 0), (0, -2), (1, len(peer.replicas) + 1)):
        request = create(creatable(name, partitions, replicas))
        peer.check(request, ErrorCode.INVALID_REPLICATION_FACTOR)
    for config in (
        {"retention.sm": "1"},
        {"retention.ms": None},
        {"retention.ms": ""},
        {"retention.ms": "-2"},
        {"segment.bytes": "1000"},
        {"cleanup.policy": "shred"},
        {"compression.gzip.level": "0"},
        {"min.cleanable.dirty.ratio": "1.5"},
        {"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"},
        {"remote.storage.enable": "true"},
    ):
        peer.check(create(creatable(name, config=config)), ErrorCode.INVALID_CONFIG)
    for assignments in ([(1, [1])], [(0, [1]), (0, [1])], [(0, [])], [(0, [1, 1])], [(0, [7])]):
        peer.check(create(placed(name, *assignments)), BAD_ASSIGNMENT)
    for request in (
        create(creatable(name), creatable(name)),
        create(creatable("__cluster_metadata")),
        create(placed(name, (0, [1]), partitions=1)),
        create(placed(name, (0, [1]), replicas=1)),
    ):
        peer.check(request, ErrorCode.INVALID_REQUEST)
    peer.check(create(creatable(name, 2**31 - 1)), ErrorCode.POLICY_VIOLATION)
    check_partitions(peer, name, 0)


@scenario(CreateTopicsRequest, since=7)
def test_a_time_out_of_zero_is_not_the_end_of_a_request(peer):
    (result,) = peer.call(create(creatable(peer.name("hurried")), timeout_ms=0)).topics
    peer.expect(
        Difference("zero-time-out"),
        result.error_code,
        ours=ErrorCode.NONE,
        kafka=ErrorCode.REQUEST_TIMED_OUT,
    )


@scenario(CreatePartitionsRequest)
def test_partitions_can_only_be_added(peer):
    name = peer.topic(partitions=2).name
    peer.check(extend(name, 9, validate_only=True))
    peer.check(extend(name, 3))
    peer.check(extend(name, 4, [[*peer.replicas]]))
    for count in (4, 1, -1):
        peer.check(extend(name, count), ErrorCode.INVALID_PARTITIONS)
    for assignments in ([], [[1], [1]], [[]], [[7]], [[1, 1]]):
        peer.check(extend(name, 5, assignments), BAD_ASSIGNMENT)
    peer.check(extend(name, 5, times=2), ErrorCode.INVALID_REQUEST)
    peer.check(extend(name, 20_000), ErrorCode.POLICY_VIOLATION)
    peer.check(extend(peer.name("absent"), 5), UNKNOWN)
    check_partitions(peer, name, 4)


@scenario(DeleteTopicsRequest)
def test_topics_are_deleted_by_name(peer):
    name = peer.topic().name
    peer.check(delete(name, name), ErrorCode.INVALID_REQUEST)
    peer.check(delete(name, "no good", peer.name("absent")), UNKNOWN)
    check_partitions(peer, name, 0)
    peer.check(delete(name), UNKNOWN)
    peer.check(delete())


@scenario(DeleteTopicsRequest, since=6)
def test_topics_are_deleted_by_id(peer):
    name, topic_id, _ = peer.topic()
    for targets in ([(name, topic_id)], [ZERO_UUID], [topic_id, topic_id], [name, topic_id]):
        peer.check(delete(*targets), ErrorCode.INVALID_REQUEST)
    peer.check(delete(topic_id))
    peer.check(delete(topic_id), ErrorCode.UNKNOWN_TOPIC_ID)
    check_partitions(peer, name, 0)
