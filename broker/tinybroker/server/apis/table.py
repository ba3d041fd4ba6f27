"""Every API that a node serves, with its versions and permissions. ApiVersions is made from it.

A family is a folder beside this file. Its `__init__` declares the parts of the node that it needs,
and each of its APIs is a module with `handle(parts, context, request)`, and often `refuse`.
A module is imported when its API is first used.
"""

from tinybroker.config.acl_terms import AclOperation as Op
from tinybroker.config.acl_terms import ResourceType
from tinybroker.server.apis.api import Api
from tinybroker.server.apis.needs import (
    BEING_A_NODE,
    NOTHING,
    Needs,
    by_handler,
    cluster,
    each,
    listed,
    named,
    special,
)
from tinybroker_protocol.api_keys import ApiKey as Key

TOPIC, GROUP, CLUSTER = ResourceType.TOPIC, ResourceType.GROUP, ResourceType.CLUSTER
TXN = ResourceType.TRANSACTIONAL_ID

# Permissions that several rows need, or that are too long for one.
_CONSUME = named(Op.READ, GROUP, "group_id")
_REBALANCE = special("groups.awaiting_members", Op.READ, GROUP)
_COMMIT = _CONSUME + each(Op.READ, TOPIC, "topics")
_TRANSACT = named(Op.WRITE, TXN, "transactional_id")
_WRITE = _TRANSACT + each(Op.WRITE, TOPIC, "topic_data", "responses")
_CONFIGURE = special("topics.configs", Op.ALTER_CONFIGS, TOPIC)
_GROUP_OPERATIONS = special("groups.report_operations", Op.DESCRIBE, GROUP)
_OPERATE = special("nodes.node_or_operator", Op.ALTER, CLUSTER, always=True)
_SEE_PARTITIONS = special("topics.describe_partitions", Op.DESCRIBE, TOPIC)
_SEE_EPOCHS = each(Op.DESCRIBE, TOPIC, "topics", unless=Op.CLUSTER_ACTION)
_SUBSCRIBE = _CONSUME + special("groups.subscription", Op.DESCRIBE, TOPIC)
_DELETE_OFFSETS = special("groups.delete_offsets", Op.READ, TOPIC)
_IDEMPOTENT = special("transactions.idempotent", Op.IDEMPOTENT_WRITE, CLUSTER)
_ADD_PARTITIONS = special("transactions.add_partitions", Op.WRITE, TXN)
_VERIFY = special("nodes.verifier", Op.CLUSTER_ACTION, CLUSTER, always=True)
_SEE_GROUPS = each(Op.DESCRIBE, GROUP, "group_ids", "groups") + _GROUP_OPERATIONS
_SEE_ASSIGNMENTS = special("groups.assignments", Op.DESCRIBE, TOPIC)
_SEE_TRANSACTIONS = each(Op.DESCRIBE, TXN, "transactional_ids", "transaction_states")
_HIDE_TOPICS = special("transactions.hide_topics", Op.DESCRIBE, TOPIC)
_SEE_SHARE_OFFSETS = special("share.describe_offsets", Op.DESCRIBE, TOPIC)
_SHARE_OFFSETS = special("share.change_offsets", Op.READ, TOPIC)
_DELETE_SHARE_OFFSETS = named(Op.DELETE, GROUP, "group_id") + _SHARE_OFFSETS
_SET_PASSWORDS = special("nodes.credentials", Op.ALTER, CLUSTER, always=True)


def kafka(key: Key, first: int, last: int, needs: Needs, *, concurrent: bool = False) -> Api:
    """One of Kafka's APIs, from its `first` version that is served to its `last`."""
    return Api(int(key), key.name.lower(), first, last, needs, True, concurrent)


def own(key: int, name: str, needs: Needs, *, concurrent: bool = False) -> Api:
    """One of tinybroker's own APIs, which clients are not told of."""
    return Api(key, name, 0, 0, needs, False, concurrent)


FAMILIES = {
    "handshake": (
        kafka(Key.API_VERSIONS, 0, 5, NOTHING),
        kafka(Key.SASL_HANDSHAKE, 0, 1, NOTHING),
        kafka(Key.SASL_AUTHENTICATE, 0, 2, NOTHING),
        own(1000, "quorum_hello", BEING_A_NODE),
    ),
    "discovery": (
        kafka(Key.METADATA, 0, 13, special("topics.metadata", Op.DESCRIBE, TOPIC)),
        kafka(Key.DESCRIBE_CLUSTER, 0, 2, special("topics.describe_cluster", Op.DESCRIBE, CLUSTER)),
        kafka(Key.DESCRIBE_TOPIC_PARTITIONS, 0, 0, _SEE_PARTITIONS),
    ),
    "produce": (kafka(Key.PRODUCE, 3, 13, _WRITE, concurrent=True),),
    "records": (
        kafka(Key.FETCH, 4, 18, special("nodes.follower", Op.READ, TOPIC, always=True)),
        kafka(Key.LIST_OFFSETS, 1, 11, each(Op.DESCRIBE, TOPIC, "topics")),
        kafka(Key.OFFSET_FOR_LEADER_EPOCH, 2, 4, _SEE_EPOCHS),
        kafka(Key.DELETE_RECORDS, 0, 2, each(Op.DELETE, TOPIC, "topics")),
    ),
    "logs": (
        kafka(Key.DESCRIBE_LOG_DIRS, 1, 5, cluster(Op.DESCRIBE)),
        kafka(Key.ALTER_REPLICA_LOG_DIRS, 1, 2, cluster(Op.ALTER)),
        kafka(Key.DESCRIBE_PRODUCERS, 0, 0, each(Op.READ, TOPIC, "topics")),
    ),
    "groups": (
        kafka(Key.FIND_COORDINATOR, 0, 6, special("groups.find_coordinator", Op.DESCRIBE, GROUP)),
        kafka(Key.JOIN_GROUP, 0, 9, _REBALANCE),
        kafka(Key.SYNC_GROUP, 0, 5, _REBALANCE),
        kafka(Key.HEARTBEAT, 0, 4, _CONSUME),
        kafka(Key.LEAVE_GROUP, 0, 5, _CONSUME),
        kafka(Key.CONSUMER_GROUP_HEARTBEAT, 0, 1, _SUBSCRIBE),
        kafka(Key.OFFSET_COMMIT, 2, 10, _COMMIT),
        kafka(Key.OFFSET_FETCH, 1, 10, special("groups.fetch_offsets", Op.DESCRIBE, GROUP)),
        kafka(Key.OFFSET_DELETE, 0, 0, named(Op.DELETE, GROUP, "group_id") + _DELETE_OFFSETS),
        kafka(Key.LIST_GROUPS, 0, 5, listed(GROUP, "groups", unless=Op.DESCRIBE)),
        kafka(Key.DESCRIBE_GROUPS, 0, 6, each(Op.DESCRIBE, GROUP, "groups") + _GROUP_OPERATIONS),
        kafka(Key.CONSUMER_GROUP_DESCRIBE, 0, 1, _SEE_GROUPS + _SEE_ASSIGNMENTS),
        kafka(Key.DELETE_GROUPS, 0, 3, each(Op.DELETE, GROUP, "groups_names", "results")),
    ),
    "share": (
        kafka(Key.SHARE_GROUP_HEARTBEAT, 1, 1, _SUBSCRIBE),
        kafka(Key.SHARE_GROUP_DESCRIBE, 1, 1, _SEE_GROUPS + _SEE_ASSIGNMENTS),
        kafka(Key.SHARE_FETCH, 1, 2, _CONSUME + by_handler(Op.READ, TOPIC)),
        kafka(Key.SHARE_ACKNOWLEDGE, 1, 2, _CONSUME + by_handler(Op.READ, TOPIC)),
        kafka(
            Key.DESCRIBE_SHARE_GROUP_OFFSETS,
            0,
            1,
            each(Op.DESCRIBE, GROUP, "groups") + _SEE_SHARE_OFFSETS,
        ),
        kafka(Key.ALTER_SHARE_GROUP_OFFSETS, 0, 0, _CONSUME + _SHARE_OFFSETS),
        kafka(Key.DELETE_SHARE_GROUP_OFFSETS, 0, 0, _DELETE_SHARE_OFFSETS),
        own(1060, "share_state", BEING_A_NODE, concurrent=True),
    ),
    "transactions": (
        kafka(Key.INIT_PRODUCER_ID, 0, 5, _TRANSACT + _IDEMPOTENT),
        kafka(Key.ADD_PARTITIONS_TO_TXN, 0, 5, _ADD_PARTITIONS + _VERIFY),
        kafka(Key.ADD_OFFSETS_TO_TXN, 0, 4, _TRANSACT + _CONSUME),
        kafka(Key.TXN_OFFSET_COMMIT, 0, 6, _TRANSACT + _COMMIT),
        kafka(Key.END_TXN, 0, 5, _TRANSACT),
        kafka(Key.WRITE_TXN_MARKERS, 1, 2, _OPERATE, concurrent=True),
        kafka(Key.DESCRIBE_TRANSACTIONS, 0, 0, _SEE_TRANSACTIONS + _HIDE_TOPICS),
        kafka(Key.LIST_TRANSACTIONS, 0, 2, listed(TXN, "transaction_states")),
        own(1030, "find_transactions", BEING_A_NODE),
    ),
    "admin": (
        kafka(Key.CREATE_TOPICS, 2, 7, special("topics.create", Op.CREATE, TOPIC)),
        kafka(Key.DELETE_TOPICS, 1, 6, special("topics.delete", Op.DELETE, TOPIC)),
        kafka(Key.CREATE_PARTITIONS, 0, 3, each(Op.ALTER, TOPIC, "topics", "results")),
        kafka(Key.DESCRIBE_CONFIGS, 1, 4, special("topics.configs", Op.DESCRIBE_CONFIGS, TOPIC)),
        kafka(Key.ALTER_CONFIGS, 0, 2, _CONFIGURE),
        kafka(Key.INCREMENTAL_ALTER_CONFIGS, 0, 1, _CONFIGURE),
        kafka(Key.LIST_CONFIG_RESOURCES, 0, 1, cluster(Op.DESCRIBE_CONFIGS)),
        kafka(Key.ELECT_LEADERS, 0, 2, cluster(Op.ALTER)),
        kafka(Key.ALTER_PARTITION_REASSIGNMENTS, 0, 1, cluster(Op.ALTER)),
        kafka(Key.LIST_PARTITION_REASSIGNMENTS, 0, 0, cluster(Op.DESCRIBE)),
        kafka(Key.DESCRIBE_ACLS, 1, 3, cluster(Op.DESCRIBE)),
        kafka(Key.CREATE_ACLS, 1, 3, cluster(Op.ALTER)),
        kafka(Key.DELETE_ACLS, 1, 3, cluster(Op.ALTER)),
        kafka(Key.DESCRIBE_USER_SCRAM_CREDENTIALS, 0, 0, cluster(Op.DESCRIBE)),
        kafka(Key.ALTER_USER_SCRAM_CREDENTIALS, 0, 0, _SET_PASSWORDS),
    ),
    "quotas": (
        kafka(Key.DESCRIBE_CLIENT_QUOTAS, 0, 1, cluster(Op.DESCRIBE_CONFIGS)),
        kafka(Key.ALTER_CLIENT_QUOTAS, 0, 1, cluster(Op.ALTER_CONFIGS)),
    ),
    "schemas": (own(1040, "schema_call", BEING_A_NODE, concurrent=True),),
    "quorum": (
        kafka(Key.DESCRIBE_QUORUM, 0, 2, special("nodes.describe_quorum", Op.DESCRIBE, CLUSTER)),
        own(1023, "cluster_status", cluster(Op.DESCRIBE)),
        own(1024, "remove_node", _OPERATE),
    ),
    "nodes": (
        own(1001, "quorum_vote", BEING_A_NODE),
        own(1002, "quorum_fetch", BEING_A_NODE),
        own(1003, "enrol", BEING_A_NODE),
        own(1020, "forward", BEING_A_NODE, concurrent=True),
        own(1021, "node_heartbeat", BEING_A_NODE),
        own(1022, "node_state", BEING_A_NODE),
    ),
    "inspection": (own(1050, "node_report", BEING_A_NODE), own(1051, "on_behalf", BEING_A_NODE)),
}

APIS = [api for family in FAMILIES.values() for api in family]
BY_KEY = {api.key: api for api in APIS}
FAMILY_OF = {api.key: name for name, family in FAMILIES.items() for api in family}
