"""Every API that a node serves, with its versions and permissions. ApiVersions is made from it."""

from tinybroker.config.acl_terms import Operation as Op
from tinybroker.config.acl_terms import ResourceType
from tinybroker.handlers.api import Api, Stage
from tinybroker.handlers.needs import BEING_A_NODE, NOTHING, cluster, each, listed, named, special
from tinybroker_protocol.api_keys import ApiKey

TOPIC, GROUP, CLUSTER = ResourceType.TOPIC, ResourceType.GROUP, ResourceType.CLUSTER
TXN = ResourceType.TRANSACTIONAL_ID

_CONSUME = named(Op.READ, GROUP, "group_id")
_COMMIT = _CONSUME + each(Op.READ, TOPIC, "topics")
_TRANSACT = named(Op.WRITE, TXN, "transactional_id")
_CONFIGURE = special("topics.configs", Op.ALTER_CONFIGS, TOPIC)
_GROUP_OPERATIONS = special("groups.report_operations", Op.DESCRIBE, GROUP)
_OPERATE = special("nodes.node_or_operator", Op.ALTER, CLUSTER, always=True)

APIS = (
    Api(ApiKey.API_VERSIONS, 0, 5, NOTHING, stage=Stage.BOUND),
    # Records
    Api(
        ApiKey.PRODUCE,
        3,
        13,
        _TRANSACT + each(Op.WRITE, TOPIC, "topic_data", "responses"),
        concurrent=True,
    ),
    Api(ApiKey.FETCH, 4, 18, special("nodes.follower", Op.READ, TOPIC, always=True)),
    Api(ApiKey.LIST_OFFSETS, 1, 11, each(Op.DESCRIBE, TOPIC, "topics")),
    Api(
        ApiKey.OFFSET_FOR_LEADER_EPOCH,
        2,
        4,
        each(Op.DESCRIBE, TOPIC, "topics", unless=Op.CLUSTER_ACTION),
    ),
    Api(ApiKey.DELETE_RECORDS, 0, 2, each(Op.DELETE, TOPIC, "topics")),
    Api(ApiKey.DESCRIBE_LOG_DIRS, 1, 5, cluster(Op.DESCRIBE)),
    Api(ApiKey.ALTER_REPLICA_LOG_DIRS, 1, 2, cluster(Op.ALTER)),
    # Topics and settings
    Api(ApiKey.METADATA, 0, 13, special("topics.metadata", Op.DESCRIBE, TOPIC)),
    Api(ApiKey.DESCRIBE_CLUSTER, 0, 2, special("topics.describe_cluster", Op.DESCRIBE, CLUSTER)),
    Api(
        ApiKey.DESCRIBE_TOPIC_PARTITIONS,
        0,
        0,
        special("topics.describe_partitions", Op.DESCRIBE, TOPIC),
    ),
    Api(ApiKey.CREATE_TOPICS, 2, 7, special("topics.create", Op.CREATE, TOPIC)),
    Api(ApiKey.DELETE_TOPICS, 1, 6, special("topics.delete", Op.DELETE, TOPIC)),
    Api(ApiKey.CREATE_PARTITIONS, 0, 3, each(Op.ALTER, TOPIC, "topics", "results")),
    Api(ApiKey.DESCRIBE_CONFIGS, 1, 4, special("topics.configs", Op.DESCRIBE_CONFIGS, TOPIC)),
    Api(ApiKey.ALTER_CONFIGS, 0, 2, _CONFIGURE),
    Api(ApiKey.INCREMENTAL_ALTER_CONFIGS, 0, 1, _CONFIGURE),
    Api(ApiKey.LIST_CONFIG_RESOURCES, 0, 1, cluster(Op.DESCRIBE_CONFIGS)),
    # Groups and offsets
    Api(ApiKey.FIND_COORDINATOR, 0, 6, special("groups.find_coordinator", Op.DESCRIBE, GROUP)),
    Api(ApiKey.JOIN_GROUP, 0, 9, _CONSUME),
    Api(ApiKey.SYNC_GROUP, 0, 5, _CONSUME),
    Api(ApiKey.HEARTBEAT, 0, 4, _CONSUME),
    Api(ApiKey.LEAVE_GROUP, 0, 5, _CONSUME),
    Api(
        ApiKey.CONSUMER_GROUP_HEARTBEAT,
        0,
        1,
        _CONSUME + special("groups.subscription", Op.DESCRIBE, TOPIC),
    ),
    Api(ApiKey.OFFSET_COMMIT, 2, 10, _COMMIT),
    Api(ApiKey.OFFSET_FETCH, 1, 10, special("groups.fetch_offsets", Op.DESCRIBE, GROUP)),
    Api(
        ApiKey.OFFSET_DELETE,
        0,
        0,
        named(Op.DELETE, GROUP, "group_id") + special("groups.delete_offsets", Op.READ, TOPIC),
    ),
    Api(ApiKey.LIST_GROUPS, 0, 5, listed(GROUP, "groups", unless=Op.DESCRIBE)),
    Api(ApiKey.DESCRIBE_GROUPS, 0, 6, each(Op.DESCRIBE, GROUP, "groups") + _GROUP_OPERATIONS),
    Api(
        ApiKey.CONSUMER_GROUP_DESCRIBE,
        0,
        1,
        each(Op.DESCRIBE, GROUP, "group_ids", "groups")
        + _GROUP_OPERATIONS
        + special("groups.assignments", Op.DESCRIBE, TOPIC),
    ),
    Api(ApiKey.DELETE_GROUPS, 0, 3, each(Op.DELETE, GROUP, "groups_names", "results")),
    # Transactions
    Api(
        ApiKey.INIT_PRODUCER_ID,
        0,
        5,
        _TRANSACT + special("transactions.idempotent", Op.IDEMPOTENT_WRITE, CLUSTER),
    ),
    Api(
        ApiKey.ADD_PARTITIONS_TO_TXN,
        0,
        5,
        special("transactions.add_partitions", Op.WRITE, TXN)
        + special("nodes.verifier", Op.CLUSTER_ACTION, CLUSTER, always=True),
    ),
    Api(ApiKey.ADD_OFFSETS_TO_TXN, 0, 4, _TRANSACT + _CONSUME),
    Api(ApiKey.TXN_OFFSET_COMMIT, 0, 6, _TRANSACT + _COMMIT),
    Api(ApiKey.END_TXN, 0, 5, _TRANSACT),
    Api(ApiKey.WRITE_TXN_MARKERS, 1, 2, _OPERATE, concurrent=True),
    Api(
        ApiKey.DESCRIBE_TRANSACTIONS,
        0,
        0,
        each(Op.DESCRIBE, TXN, "transactional_ids", "transaction_states")
        + special("transactions.hide_topics", Op.DESCRIBE, TOPIC),
    ),
    Api(ApiKey.LIST_TRANSACTIONS, 0, 2, listed(TXN, "transaction_states")),
    Api(ApiKey.DESCRIBE_PRODUCERS, 0, 0, each(Op.READ, TOPIC, "topics")),
    # The cluster
    Api(ApiKey.ELECT_LEADERS, 0, 2, cluster(Op.ALTER)),
    Api(ApiKey.ALTER_PARTITION_REASSIGNMENTS, 0, 1, cluster(Op.ALTER)),
    Api(ApiKey.LIST_PARTITION_REASSIGNMENTS, 0, 0, cluster(Op.DESCRIBE)),
    Api.private(1023, "cluster_status", cluster(Op.DESCRIBE)),
    Api.private(1024, "remove_node", _OPERATE),
    Api(
        ApiKey.DESCRIBE_QUORUM,
        0,
        2,
        special("nodes.describe_quorum", Op.DESCRIBE, CLUSTER),
        early=True,
    ),
    # Security
    Api(ApiKey.SASL_HANDSHAKE, 0, 1, NOTHING, stage=Stage.BOUND),
    Api(ApiKey.SASL_AUTHENTICATE, 0, 2, NOTHING, stage=Stage.BOUND),
    Api(ApiKey.DESCRIBE_ACLS, 1, 3, cluster(Op.DESCRIBE)),
    Api(ApiKey.CREATE_ACLS, 1, 3, cluster(Op.ALTER)),
    Api(ApiKey.DELETE_ACLS, 1, 3, cluster(Op.ALTER)),
    Api(ApiKey.DESCRIBE_USER_SCRAM_CREDENTIALS, 0, 0, cluster(Op.DESCRIBE)),
    Api(
        ApiKey.ALTER_USER_SCRAM_CREDENTIALS,
        0,
        0,
        special("nodes.credentials", Op.ALTER, CLUSTER, always=True),
    ),
    # Between nodes
    Api.private(1020, "forward", BEING_A_NODE, concurrent=True),
    Api.private(1021, "node_heartbeat", BEING_A_NODE),
    Api.private(1022, "node_state", BEING_A_NODE),
    Api.private(1000, "quorum_hello", BEING_A_NODE, stage=Stage.BOUND),
    Api.private(1001, "quorum_vote", BEING_A_NODE),
    Api.private(1002, "quorum_fetch", BEING_A_NODE),
    Api.private(1003, "enrol", BEING_A_NODE),
)

BY_KEY = {api.key: api for api in APIS}
