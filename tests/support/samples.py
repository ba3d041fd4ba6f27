"""A request for every API that touches the given topics, group and transactional id."""

from importlib import import_module

from tests.support import share
from tests.support.batches import batch
from tests.support.quotas import quota_entry
from tests.support.security import acl, acl_filter, upsertion
from tests.support.topics import creatable, fetch_request, list_offsets_request, produce_request


def request_type(api):
    return getattr(_messages(api), f"{api.title}Request")


def sample(api, topics, group, transactional_id):
    """With only default fields where the API names none of these."""
    m = _messages(api)
    fields = _FIELDS.get(api.name, lambda *_: {})(m, topics, group, transactional_id)
    return request_type(api)(**fields)


def _messages(api):
    return import_module(f"tinybroker_protocol.messages.{api.name}_request")


def _in_group(m, topics, group, _):
    return {"group_id": group, "member_id": "member"}


def _committing(topic_type, partition_type, topics):
    partitions = [partition_type(committed_offset=1)]
    return [topic_type(name=t.name, topic_id=t.id, partitions=partitions) for t in topics]


def _configs(resource_type, topics, group, **fields):
    owners = [(2, topic.name) for topic in topics] + [(32, group), (4, "")]
    return {
        "resources": [resource_type(resource_type=k, resource_name=n, **fields) for k, n in owners]
    }


def _offset_fetch(m, topics, group, _):
    old = [m.OffsetFetchRequestTopic(name=t.name, partition_indexes=[0]) for t in topics]
    new = [
        m.OffsetFetchRequestTopics(name=t.name, topic_id=t.id, partition_indexes=[0])
        for t in topics
    ]
    return {
        "group_id": group,
        "topics": old,
        "groups": [m.OffsetFetchRequestGroup(group_id=group, topics=new)],
    }


def _add_partitions(m, topics, _, name):
    wanted = [m.AddPartitionsToTxnTopic(name=t.name, partitions=[0]) for t in topics]
    return {
        "transactions": [m.AddPartitionsToTxnTransaction(transactional_id=name, topics=wanted)],
        "v3_and_below_transactional_id": name,
        "v3_and_below_topics": wanted,
    }


_FIELDS = {
    "produce": lambda m, ts, g, x: {
        "acks": -1,
        "timeout_ms": 30_000,
        "topic_data": [produce_request(t, {0: batch(b"v")}).topic_data[0] for t in ts],
    },
    "fetch": lambda m, ts, g, x: {"topics": [fetch_request(t, {0: 0}).topics[0] for t in ts]},
    "list_offsets": lambda m, ts, g, x: {
        "replica_id": -1,
        "topics": [list_offsets_request(t, {0: -1}).topics[0] for t in ts],
    },
    "offset_for_leader_epoch": lambda m, ts, g, x: {
        "topics": [
            m.OffsetForLeaderTopic(topic=t.name, partitions=[m.OffsetForLeaderPartition()])
            for t in ts
        ]
    },
    "delete_records": lambda m, ts, g, x: {
        "timeout_ms": 30_000,
        "topics": [
            m.DeleteRecordsTopic(name=t.name, partitions=[m.DeleteRecordsPartition()]) for t in ts
        ],
    },
    "alter_replica_log_dirs": lambda m, ts, g, x: {
        "dirs": [
            m.AlterReplicaLogDir(
                path="/nowhere",
                topics=[m.AlterReplicaLogDirTopic(name=t.name, partitions=[0]) for t in ts],
            )
        ]
    },
    "metadata": lambda m, ts, g, x: {
        "topics": [m.MetadataRequestTopic(name=t.name) for t in ts],
        "include_topic_authorized_operations": True,
        "include_cluster_authorized_operations": True,
    },
    "describe_cluster": lambda m, ts, g, x: {"include_cluster_authorized_operations": True},
    "describe_topic_partitions": lambda m, ts, g, x: {
        "topics": [m.TopicRequest(name=t.name) for t in ts]
    },
    "create_topics": lambda m, ts, g, x: {"topics": [creatable(t.name) for t in ts]},
    "delete_topics": lambda m, ts, g, x: {
        "timeout_ms": 30_000,
        "topic_names": [t.name for t in ts],
        "topics": [m.DeleteTopicState(topic_id=t.id) for t in ts],
    },
    "create_partitions": lambda m, ts, g, x: {
        "timeout_ms": 30_000,
        "topics": [m.CreatePartitionsTopic(name=t.name, count=2, assignments=None) for t in ts],
    },
    "describe_configs": lambda m, ts, g, x: _configs(
        m.DescribeConfigsResource, ts, g, configuration_keys=["retention.bytes"]
    ),
    "alter_configs": lambda m, ts, g, x: _configs(m.AlterConfigsResource, ts, g),
    "incremental_alter_configs": lambda m, ts, g, x: _configs(m.AlterConfigsResource, ts, g),
    "find_coordinator": lambda m, ts, g, x: {"key": g, "coordinator_keys": [g]},
    "join_group": lambda m, ts, g, x: {"group_id": g},
    "sync_group": lambda m, ts, g, x: {
        "group_id": g,
        "protocol_type": "consumer",
        "protocol_name": "range",
    },
    "heartbeat": _in_group,
    "leave_group": _in_group,
    "consumer_group_heartbeat": lambda m, ts, g, x: {
        **_in_group(m, ts, g, x),
        "member_epoch": 1,
        "subscribed_topic_names": [t.name for t in ts],
    },
    "offset_commit": lambda m, ts, g, x: {
        "group_id": g,
        "topics": _committing(m.OffsetCommitRequestTopic, m.OffsetCommitRequestPartition, ts),
    },
    "offset_fetch": _offset_fetch,
    "offset_delete": lambda m, ts, g, x: {
        "group_id": g,
        "topics": [
            m.OffsetDeleteRequestTopic(name=t.name, partitions=[m.OffsetDeleteRequestPartition()])
            for t in ts
        ],
    },
    "describe_groups": lambda m, ts, g, x: {"groups": [g], "include_authorized_operations": True},
    "consumer_group_describe": lambda m, ts, g, x: {"group_ids": [g]},
    "delete_groups": lambda m, ts, g, x: {"groups_names": [g]},
    "share_group_heartbeat": lambda m, ts, g, x: {
        **_in_group(m, ts, g, x),
        "member_epoch": 1,
        "subscribed_topic_names": [t.name for t in ts],
    },
    "share_group_describe": lambda m, ts, g, x: {"group_ids": [g]},
    "share_fetch": lambda m, ts, g, x: {
        **_in_group(m, ts, g, x),
        "share_session_epoch": 9,  # a session's topics are checked in test_share_groups.py
    },
    "share_acknowledge": lambda m, ts, g, x: {**_in_group(m, ts, g, x), "share_session_epoch": 9},
    "describe_share_group_offsets": lambda m, ts, g, x: {
        "groups": [
            m.DescribeShareGroupOffsetsRequestGroup(
                group_id=g,
                topics=[share.offsets_request(g, t, [0]).groups[0].topics[0] for t in ts],
            )
        ]
    },
    "alter_share_group_offsets": lambda m, ts, g, x: {
        "group_id": g,
        "topics": [share.alter_request(g, t, {0: 0}).topics[0] for t in ts],
    },
    "delete_share_group_offsets": lambda m, ts, g, x: {
        "group_id": g,
        "topics": share.delete_request(g, *ts).topics,
    },
    "init_producer_id": lambda m, ts, g, x: {"transactional_id": x},
    "add_partitions_to_txn": _add_partitions,
    "add_offsets_to_txn": lambda m, ts, g, x: {"transactional_id": x, "group_id": g},
    "txn_offset_commit": lambda m, ts, g, x: {
        "transactional_id": x,
        "group_id": g,
        "topics": _committing(m.TxnOffsetCommitRequestTopic, m.TxnOffsetCommitRequestPartition, ts),
    },
    "end_txn": lambda m, ts, g, x: {"transactional_id": x},
    "write_txn_markers": lambda m, ts, g, x: {
        "markers": [
            m.WritableTxnMarker(
                topics=[m.WritableTxnMarkerTopic(name=t.name, partition_indexes=[0]) for t in ts]
            )
        ]
    },
    "describe_transactions": lambda m, ts, g, x: {"transactional_ids": [x]},
    "describe_producers": lambda m, ts, g, x: {
        "topics": [m.TopicRequest(name=t.name, partition_indexes=[0]) for t in ts]
    },
    "describe_log_dirs": lambda m, ts, g, x: {"topics": None},
    "elect_leaders": lambda m, ts, g, x: {
        "topic_partitions": [m.TopicPartitions(topic=t.name, partitions=[0]) for t in ts]
    },
    "describe_acls": lambda m, ts, g, x: {
        name: getattr(acl_filter(resource_name_filter=g), name)
        for name in m.DescribeAclsRequest.__slots__
    },
    "create_acls": lambda m, ts, g, x: {"creations": [acl("read", "group", g, user="other")]},
    "delete_acls": lambda m, ts, g, x: {
        "filters": [acl_filter(m.DeleteAclsFilter, principal_filter="User:other")]
    },
    "alter_client_quotas": lambda m, ts, g, x: {"entries": [quota_entry({"client-id": g})]},
    "alter_user_scram_credentials": lambda m, ts, g, x: {"upsertions": [upsertion(g)]},
}
