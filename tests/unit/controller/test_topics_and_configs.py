"""What the differential tests cannot show on one node with default settings."""

import logging
from random import Random

import pytest

from tests.support.configs import (
    APPEND,
    BROKER,
    DELETE,
    GROUP,
    SET,
    TOPIC,
    edit_request,
    replace_request,
)
from tests.support.topics import creatable
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.overrides import log_ignored_once
from tinybroker.config.topic_names import OFFSETS_TOPIC
from tinybroker.controller import configs_targets, operations
from tinybroker.controller.state import ControllerState
from tinybroker.metadata.image import Broker, Image
from tinybroker.metadata.records import broker_record
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_partitions_request import (
    CreatePartitionsAssignment,
    CreatePartitionsRequest,
    CreatePartitionsTopic,
)
from tinybroker_protocol.messages.create_topics_request import (
    CreatableReplicaAssignment,
    CreateTopicsRequest,
)
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest


class Controller:
    def __init__(self, nodes=1, settings=None, fenced=()):
        config = BrokerConfig.parse(settings or {})
        self.state = ControllerState(1, Image(), config, Random(0), nodes=None)
        self.image = self.state.image
        brokers = [
            Broker(node, 1, Address("node", node), {}, fenced=node in fenced)
            for node in range(1, nodes + 1)
        ]
        self.state.accept([broker_record(broker) for broker in brokers])

    def run(self, request, version=None):
        context = self.state.context(version or request.MAX_VERSION)
        self.records, response = operations.find(request.API_KEY).operate(context, request)
        self.state.accept(self.records)
        return response

    def create(self, *topics):
        return self.run(CreateTopicsRequest(topics=list(topics))).topics

    def extend(self, name, count, assignments=None):
        if assignments is not None:
            assignments = [CreatePartitionsAssignment(broker_ids=each) for each in assignments]
        topic = CreatePartitionsTopic(name=name, count=count, assignments=assignments)
        return self.run(CreatePartitionsRequest(topics=[topic])).results[0]

    def edit(self, *arguments):
        return self.run(edit_request(*arguments)).responses[0]

    def partitions(self, name):
        return self.image.topics[name].partitions


def placed(name, *replicas):
    rows = [
        CreatableReplicaAssignment(partition_index=n, broker_ids=r) for n, r in enumerate(replicas)
    ]
    return creatable(name, -1, -1, assignments=rows)


@pytest.mark.parametrize(("nodes", "replicas", "minimum"), [(1, 1, 1), (2, 2, 1), (5, 3, 2)])
def test_the_defaults_follow_the_clusters_size(nodes, replicas, minimum):
    controller = Controller(nodes)
    (result,) = controller.create(creatable("t", -1, -1))
    (partition,) = controller.partitions("t")
    assert result.replication_factor == len(partition.replicas) == replicas
    assert (partition.min_isr, partition.wanted_replicas) == (minimum, 3)


def test_a_dead_node_counts_towards_the_default():
    (result,) = Controller(3, fenced=[3]).create(creatable("t", -1, -1))
    assert result.replication_factor == 3


def test_a_default_that_was_set_neither_grows_nor_shrinks():
    settings = {"default.replication.factor": 2, "num.partitions": 4}
    controller = Controller(3, settings)
    controller.create(creatable("t", -1, -1))
    assert [state.wanted_replicas for state in controller.partitions("t")] == [2] * 4
    (result,) = Controller(1, settings).create(creatable("t", -1, -1))
    assert result.error_code == ErrorCode.INVALID_REPLICATION_FACTOR


def test_an_internal_topic_starts_with_the_nodes_that_there_are():
    controller = Controller(1)
    controller.create(creatable(OFFSETS_TOPIC, 1, 5))
    (partition,) = controller.partitions(OFFSETS_TOPIC)
    assert (partition.replicas, partition.wanted_replicas) == ((1,), 5)


def test_assigned_partitions_are_pinned_and_must_be_of_one_size():
    controller = Controller(3)
    uneven, even = controller.create(placed("uneven", [1, 2], [3]), placed("t", [3, 1]))
    assert (uneven.error_code, even.error_code) == (ErrorCode.INVALID_REPLICA_ASSIGNMENT, 0)
    assert controller.extend("t", 2, [[2]]).error_code == ErrorCode.INVALID_REPLICA_ASSIGNMENT
    controller.extend("t", 2, [[2, 3]])
    controller.extend("t", 3)
    first, second, third = controller.partitions("t")
    assert (first.replicas, second.replicas, len(third.replicas)) == ((3, 1), (2, 3), 2)
    assert (first.pinned, second.pinned, third.pinned) == (True, True, False)


def test_the_bound_on_partitions_counts_the_whole_request_and_can_be_raised():
    controller = Controller(1, {"max.partitions": 5})
    results = controller.create(creatable("a", 3), creatable("b", 3), creatable("c", 2))
    assert [each.error_code for each in results] == [0, ErrorCode.POLICY_VIOLATION, 0]
    assert "max.partitions (5)" in controller.extend("a", 4).error_message
    controller.edit(BROKER, "", ("max.partitions", SET, "6"))
    assert controller.extend("a", 4).error_code == ErrorCode.NONE
    assert controller.create(creatable(OFFSETS_TOPIC, 50))[0].error_code == ErrorCode.NONE


@pytest.mark.parametrize(
    ("version", "code"), [(2, ErrorCode.INVALID_REQUEST), (3, ErrorCode.TOPIC_DELETION_DISABLED)]
)
def test_deletion_can_be_switched_off(version, code):
    controller = Controller(1, {"delete.topic.enable": False})
    controller.create(creatable("t"))
    with pytest.raises(KafkaError) as caught:
        controller.run(DeleteTopicsRequest(topic_names=["t"]), version)
    assert caught.value.code == code


def test_only_what_changes_is_written():
    controller = Controller()
    controller.create(creatable("t", config={"retention.ms": "1", "flush.ms": "2"}))
    controller.run(replace_request(TOPIC, "t", ("retention.ms", "1"), ("segment.ms", "3")))
    written = {record.name: record.value for record in controller.records}
    assert written == {"flush.ms": None, "segment.ms": "3"}


def test_any_node_can_be_configured_and_the_clusters_minimum_can_be_removed():
    controller = Controller(3)
    controller.create(creatable("t", 1, 3))
    assert controller.edit(BROKER, "3", ("log.retention.ms", SET, "1")).error_code == 0
    controller.edit(BROKER, "", ("min.insync.replicas", SET, "3"))
    assert controller.partitions("t")[0].min_isr == 3
    controller.edit(BROKER, "", ("min.insync.replicas", DELETE, None))
    assert controller.partitions("t")[0].min_isr == 2


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("log.retention.hours", "set log.retention.ms"),
        ("log.retention.sm", "Did you mean log.retention.ms?"),
        ("log.cleaner.max.compaction.lag.ms", "cannot be greater"),
    ],
)
def test_a_refused_broker_setting_comes_with_its_cause(key, cause):
    controller = Controller(1, {"log.cleaner.min.compaction.lag.ms": 5})
    assert cause in controller.edit(BROKER, "", (key, SET, "1")).error_message
    assert controller.records == []


def test_a_list_cannot_grow_past_what_can_be_described():
    controller = Controller()
    controller.create(creatable("t"))
    key = "leader.replication.throttled.replicas"
    codes = [
        controller.edit(TOPIC, "t", (key, APPEND, f"{node}:{'1' * 20_000}")).error_code
        for node in (1, 2)
    ]
    assert codes == [ErrorCode.NONE, ErrorCode.INVALID_CONFIG]


def test_the_groups_with_settings_are_bounded(monkeypatch):
    monkeypatch.setattr(configs_targets, "MAX_CONFIGURED_GROUPS", 1)
    controller, key = Controller(), "consumer.session.timeout.ms"
    controller.edit(GROUP, "a", (key, SET, "50000"))
    assert controller.edit(GROUP, "b", (key, SET, "50000")).error_code == ErrorCode.POLICY_VIOLATION
    controller.edit(GROUP, "a", (key, DELETE, None))
    assert controller.edit(GROUP, "b", (key, SET, "50000")).error_code == ErrorCode.NONE


def test_a_topics_tuning_setting_is_logged_once(caplog):
    caplog.set_level(logging.INFO, "tinybroker.config")
    log_ignored_once.cache_clear()
    Controller().create(*(creatable(name, config={"preallocate": "true"}) for name in "ab"))
    assert sum("preallocate" in line for line in caplog.messages) == 1


def test_a_name_collides_until_the_last_topic_that_looks_like_it_is_gone():
    controller = Controller()
    controller.create(creatable("a.b.c"), creatable("a_b.c"))
    for name in ("a.b.c", "a_b.c"):
        (refused,) = controller.create(creatable("a_b_c"))
        assert f"collides with existing topic: {name}" in refused.error_message
        controller.run(DeleteTopicsRequest(topic_names=[name]), 5)
    assert controller.create(creatable("a_b_c"))[0].error_code == ErrorCode.NONE
