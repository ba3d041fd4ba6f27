"""What the differential tests cannot show on one node with default settings."""

import logging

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
from tests.support.rigs.controller import ControllerRig
from tests.support.topics import creatable
from tinybroker.config.overrides import log_ignored_once
from tinybroker.controller.admin import configs
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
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


def create(rig, *topics):
    return rig.call(CreateTopicsRequest(topics=list(topics))).topics


def extend(rig, name, count, assignments=None):
    if assignments is not None:
        assignments = [CreatePartitionsAssignment(broker_ids=each) for each in assignments]
    topic = CreatePartitionsTopic(name=name, count=count, assignments=assignments)
    return rig.call(CreatePartitionsRequest(topics=[topic])).results[0]


def edit(rig, *arguments):
    return rig.call(edit_request(*arguments)).responses[0]


def partitions(rig, name):
    return rig.image.topics[name].partitions


def placed(name, *replicas):
    rows = [
        CreatableReplicaAssignment(partition_index=n, broker_ids=r) for n, r in enumerate(replicas)
    ]
    return creatable(name, -1, -1, assignments=rows)


@pytest.mark.parametrize(("nodes", "replicas", "minimum"), [(1, 1, 1), (2, 2, 1), (5, 3, 2)])
def test_the_defaults_follow_the_clusters_size(nodes, replicas, minimum):
    rig = ControllerRig(nodes)
    (result,) = create(rig, creatable("t", -1, -1))
    (partition,) = partitions(rig, "t")
    assert result.replication_factor == len(partition.replicas) == replicas
    assert (partition.min_isr, partition.wanted_replicas) == (minimum, 3)


def test_a_dead_node_counts_towards_the_default():
    rig = ControllerRig(3)
    rig.fence(3)
    (result,) = create(rig, creatable("t", -1, -1))
    assert result.replication_factor == 3


def test_a_default_that_was_set_neither_grows_nor_shrinks():
    settings = {"default.replication.factor": 2, "num.partitions": 4}
    rig = ControllerRig(3, settings)
    create(rig, creatable("t", -1, -1))
    assert [state.wanted_replicas for state in partitions(rig, "t")] == [2] * 4
    (result,) = create(ControllerRig(1, settings), creatable("t", -1, -1))
    assert result.error_code == ErrorCode.INVALID_REPLICATION_FACTOR


def test_an_internal_topic_starts_with_the_nodes_that_there_are():
    rig = ControllerRig(1)
    create(rig, creatable(GroupCoordinator.TOPIC.name, 1, 5))
    (partition,) = partitions(rig, GroupCoordinator.TOPIC.name)
    assert (partition.replicas, partition.wanted_replicas) == ((1,), 5)


def test_assigned_partitions_are_pinned_and_must_be_of_one_size():
    rig = ControllerRig(3)
    uneven, even = create(rig, placed("uneven", [1, 2], [3]), placed("t", [3, 1]))
    assert (uneven.error_code, even.error_code) == (ErrorCode.INVALID_REPLICA_ASSIGNMENT, 0)
    assert extend(rig, "t", 2, [[2]]).error_code == ErrorCode.INVALID_REPLICA_ASSIGNMENT
    extend(rig, "t", 2, [[2, 3]])
    extend(rig, "t", 3)
    first, second, third = partitions(rig, "t")
    assert (first.replicas, second.replicas, len(third.replicas)) == ((3, 1), (2, 3), 2)
    assert (first.pinned, second.pinned, third.pinned) == (True, True, False)


def test_the_bound_on_partitions_counts_the_whole_request_and_can_be_raised():
    rig = ControllerRig(1, {"max.partitions": 5})
    results = create(rig, creatable("a", 3), creatable("b", 3), creatable("c", 2))
    assert [each.error_code for each in results] == [0, ErrorCode.POLICY_VIOLATION, 0]
    assert "max.partitions (5)" in extend(rig, "a", 4).error_message
    edit(rig, BROKER, "", ("max.partitions", SET, "6"))
    assert extend(rig, "a", 4).error_code == ErrorCode.NONE
    assert create(rig, creatable(GroupCoordinator.TOPIC.name, 50))[0].error_code == ErrorCode.NONE


@pytest.mark.parametrize(
    ("version", "code"), [(2, ErrorCode.INVALID_REQUEST), (3, ErrorCode.TOPIC_DELETION_DISABLED)]
)
def test_deletion_can_be_switched_off(version, code):
    rig = ControllerRig(1, {"delete.topic.enable": False})
    create(rig, creatable("t"))
    with pytest.raises(KafkaError) as caught:
        rig.call(DeleteTopicsRequest(topic_names=["t"]), version)
    assert caught.value.code == code


def test_only_what_changes_is_written():
    rig = ControllerRig(1)
    create(rig, creatable("t", config={"retention.ms": "1", "flush.ms": "2"}))
    rig.call(replace_request(TOPIC, "t", ("retention.ms", "1"), ("segment.ms", "3")))
    written = {record.name: record.value for record in rig.records}
    assert written == {"flush.ms": None, "segment.ms": "3"}


def test_any_node_can_be_configured_and_the_clusters_minimum_can_be_removed():
    rig = ControllerRig(3)
    create(rig, creatable("t", 1, 3))
    assert edit(rig, BROKER, "3", ("log.retention.ms", SET, "1")).error_code == 0
    edit(rig, BROKER, "", ("min.insync.replicas", SET, "3"))
    assert partitions(rig, "t")[0].min_isr == 3
    edit(rig, BROKER, "", ("min.insync.replicas", DELETE, None))
    assert partitions(rig, "t")[0].min_isr == 2


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("log.retention.hours", "set log.retention.ms"),
        ("log.retention.sm", "Did you mean log.retention.ms?"),
        ("log.cleaner.max.compaction.lag.ms", "cannot be greater"),
    ],
)
def test_a_refused_broker_setting_comes_with_its_cause(key, cause):
    rig = ControllerRig(1, {"log.cleaner.min.compaction.lag.ms": 5})
    assert cause in edit(rig, BROKER, "", (key, SET, "1")).error_message
    assert rig.records == []


def test_a_list_cannot_grow_past_what_can_be_described():
    rig = ControllerRig(1)
    create(rig, creatable("t"))
    key = "leader.replication.throttled.replicas"
    codes = [
        edit(rig, TOPIC, "t", (key, APPEND, f"{node}:{'1' * 20_000}")).error_code for node in (1, 2)
    ]
    assert codes == [ErrorCode.NONE, ErrorCode.INVALID_CONFIG]


def test_the_groups_with_settings_are_bounded(monkeypatch):
    monkeypatch.setattr(configs, "MAX_CONFIGURED_GROUPS", 1)
    rig, key = ControllerRig(1), "consumer.session.timeout.ms"
    edit(rig, GROUP, "a", (key, SET, "50000"))
    assert edit(rig, GROUP, "b", (key, SET, "50000")).error_code == ErrorCode.POLICY_VIOLATION
    edit(rig, GROUP, "a", (key, DELETE, None))
    assert edit(rig, GROUP, "b", (key, SET, "50000")).error_code == ErrorCode.NONE


def test_a_topics_tuning_setting_is_logged_once(caplog):
    caplog.set_level(logging.INFO, "tinybroker.config")
    log_ignored_once.cache_clear()
    create(ControllerRig(1), *(creatable(name, config={"preallocate": "true"}) for name in "ab"))
    assert sum("preallocate" in line for line in caplog.messages) == 1


def test_a_name_collides_until_the_last_topic_that_looks_like_it_is_gone():
    rig = ControllerRig(1)
    create(rig, creatable("a.b.c"), creatable("a_b.c"))
    for name in ("a.b.c", "a_b.c"):
        (refused,) = create(rig, creatable("a_b_c"))
        assert f"collides with existing topic: {name}" in refused.error_message
        rig.call(DeleteTopicsRequest(topic_names=[name]), 5)
    assert create(rig, creatable("a_b_c"))[0].error_code == ErrorCode.NONE
