"""Every API that a node serves, with its versions. ApiVersions and the docs are made from it."""

from tinybroker.handlers.api import Api, Stage
from tinybroker_protocol.api_keys import ApiKey

APIS = (
    Api(ApiKey.API_VERSIONS, 0, 5, stage=Stage.BOUND),
    # Records
    Api(ApiKey.PRODUCE, 3, 13, concurrent=True),
    Api(ApiKey.FETCH, 4, 18),
    Api(ApiKey.LIST_OFFSETS, 1, 11),
    Api(ApiKey.OFFSET_FOR_LEADER_EPOCH, 2, 4),
    Api(ApiKey.DELETE_RECORDS, 0, 2),
    Api(ApiKey.DESCRIBE_LOG_DIRS, 1, 5),
    Api(ApiKey.ALTER_REPLICA_LOG_DIRS, 1, 2),
    # Topics and settings
    Api(ApiKey.METADATA, 0, 13),
    Api(ApiKey.DESCRIBE_CLUSTER, 0, 2),
    Api(ApiKey.DESCRIBE_TOPIC_PARTITIONS, 0, 0),
    Api(ApiKey.CREATE_TOPICS, 2, 7),
    Api(ApiKey.DELETE_TOPICS, 1, 6),
    Api(ApiKey.CREATE_PARTITIONS, 0, 3),
    Api(ApiKey.DESCRIBE_CONFIGS, 1, 4),
    Api(ApiKey.ALTER_CONFIGS, 0, 2),
    Api(ApiKey.INCREMENTAL_ALTER_CONFIGS, 0, 1),
    Api(ApiKey.LIST_CONFIG_RESOURCES, 0, 1),
    # Groups and offsets
    Api(ApiKey.FIND_COORDINATOR, 0, 6),
    Api(ApiKey.JOIN_GROUP, 0, 9),
    Api(ApiKey.SYNC_GROUP, 0, 5),
    Api(ApiKey.HEARTBEAT, 0, 4),
    Api(ApiKey.LEAVE_GROUP, 0, 5),
    Api(ApiKey.CONSUMER_GROUP_HEARTBEAT, 0, 1),
    Api(ApiKey.OFFSET_COMMIT, 2, 10),
    Api(ApiKey.OFFSET_FETCH, 1, 10),
    Api(ApiKey.OFFSET_DELETE, 0, 0),
    Api(ApiKey.LIST_GROUPS, 0, 5),
    Api(ApiKey.DESCRIBE_GROUPS, 0, 6),
    Api(ApiKey.CONSUMER_GROUP_DESCRIBE, 0, 1),
    Api(ApiKey.DELETE_GROUPS, 0, 3),
    # Transactions
    Api(ApiKey.INIT_PRODUCER_ID, 0, 5),
    Api(ApiKey.ADD_PARTITIONS_TO_TXN, 0, 5),
    Api(ApiKey.ADD_OFFSETS_TO_TXN, 0, 4),
    Api(ApiKey.TXN_OFFSET_COMMIT, 0, 6),
    Api(ApiKey.END_TXN, 0, 5),
    Api(ApiKey.WRITE_TXN_MARKERS, 1, 2, concurrent=True),
    Api(ApiKey.DESCRIBE_TRANSACTIONS, 0, 0),
    Api(ApiKey.LIST_TRANSACTIONS, 0, 2),
    Api(ApiKey.DESCRIBE_PRODUCERS, 0, 0),
    # The cluster
    Api(ApiKey.ELECT_LEADERS, 0, 2),
    Api(ApiKey.ALTER_PARTITION_REASSIGNMENTS, 0, 1),
    Api(ApiKey.LIST_PARTITION_REASSIGNMENTS, 0, 0),
    Api.private(1023, "cluster_status"),
    Api.private(1024, "remove_node"),
    Api(ApiKey.DESCRIBE_QUORUM, 0, 2, early=True),
    # Security
    Api(ApiKey.SASL_HANDSHAKE, 0, 1, stage=Stage.BOUND),
    Api(ApiKey.SASL_AUTHENTICATE, 0, 2, stage=Stage.BOUND),
    # Between nodes
    Api.private(1020, "forward", concurrent=True),
    Api.private(1021, "node_heartbeat"),
    Api.private(1022, "node_state"),
    Api.private(1000, "quorum_hello", stage=Stage.BOUND),
    Api.private(1001, "quorum_vote"),
    Api.private(1002, "quorum_fetch"),
    Api.private(1003, "enrol"),
)

BY_KEY = {api.key: api for api in APIS}
