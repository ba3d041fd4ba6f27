"""The rows of a node's settings. An attribute is Kafka's name with `_` for `.`.

Only a setting that acts may have a row; `kafka_only` lists the rest. Each class of rows is a
section of the manual, under its docstring.
"""

from collections.abc import Mapping

from tinybroker.config.address import Address
from tinybroker.config.listeners import (
    SECURITY_PROTOCOLS,
    Endpoint,
    read_addresses,
    read_endpoints,
    read_names,
    read_protocol_map,
    read_voters,
)
from tinybroker.config.security_settings import (
    MECHANISMS,
    MISSING_MECHANISMS,
    jaas,
)
from tinybroker.config.setting import (
    INT_MAX,
    LONG_MAX,
    ConfigType,
    Setting,
    boolean,
    choice,
    integer,
    long,
    ratio,
    short,
    split,
    string,
    strings,
    whole_number,
)

STANDARD_AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
RACK_AWARE_SELECTOR = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
_OLDER_AUTHORIZERS = (  # which decide alike
    "kafka.security.authorizer.AclAuthorizer",
    "kafka.security.auth.SimpleAclAuthorizer",
)

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MIB = 1024 * 1024

_ENDPOINTS = "a list of NAME://HOST:PORT"

_STRETCHED_NOTE = "The default is for each 2,500 partitions of the cluster, rounded up."
_THROTTLE_NOTE = "Bytes a second, for [the replicas that topics list](quotas.md#copying-replicas)."


def _authorizer(text: str) -> str:
    if text not in ("", STANDARD_AUTHORIZER, *_OLDER_AUTHORIZERS):
        raise ValueError(f"the only authorizer is {STANDARD_AUTHORIZER}")
    return text and STANDARD_AUTHORIZER


def _assignors() -> Setting[tuple[str, ...]]:
    by_class = {
        f"org.apache.kafka.coordinator.group.assignor.{name.title()}Assignor": name
        for name in ("uniform", "range")
    }
    row = strings(
        *by_class.values(), among=by_class.values(), empty=False, note="Or their classes."
    )
    row.read = lambda text: tuple(dict.fromkeys(by_class.get(each, each) for each in split(text)))
    return row


def _principals(text: str) -> tuple[str, ...]:
    principals = tuple(filter(None, (each.strip() for each in text.split(";"))))
    if not all(":" in each for each in principals):
        raise ValueError
    return principals


class NodeSettings:
    """The node"""

    node_id = integer(-1, -1, synonyms={"broker.id": 1}, note="With -1 the cluster gives one.")
    cluster_id = string(note="Not in Kafka. The id to found a cluster with, or to require of one.")
    broker_rack = string()
    process_roles = strings("broker", "controller", among=("broker", "controller"), empty=False)
    log_dirs = strings("tinybroker-data", empty=False, synonyms={"log.dir": 1})
    metadata_log_dir = string(note="By default the first of `log.dirs`.")
    controlled_shutdown_enable = boolean(True)


class NetworkSettings:
    """Listeners and connections"""

    listeners = Setting[tuple[Endpoint, ...]](
        ConfigType.LIST,
        read_endpoints("PLAINTEXT://localhost:9092"),
        read_endpoints,
        _ENDPOINTS,
        bool,
    )
    advertised_listeners = Setting[tuple[Endpoint, ...]](
        ConfigType.LIST, (), read_endpoints, _ENDPOINTS
    )
    listener_security_protocol_map = Setting[Mapping[str, str]](
        ConfigType.STRING,
        {protocol: protocol for protocol in SECURITY_PROTOCOLS},
        read_protocol_map,
        "a list of NAME:PROTOCOL",
    )
    inter_broker_listener_name = Setting[str](
        ConfigType.STRING, "", str.upper, "text", note="By default PLAINTEXT, or else the first."
    )
    controller_listener_names = Setting[tuple[str, ...]](ConfigType.LIST, (), read_names, "a list")
    socket_request_max_bytes = integer(100 * MIB, 1)
    connections_max_idle_ms = long(10 * MINUTE, -1)
    max_connections = integer(
        10_000, dynamic=True, note="Kafka has no limit by default. `ulimit -n` may allow fewer."
    )
    max_connections_per_ip = integer(INT_MAX, dynamic=True)
    max_buffered_bytes = long(
        128 * MIB, MIB, dynamic=True, note="Not in Kafka. What all connections may hold in memory."
    )
    max_coordinator_bytes = long(
        256 * MIB,
        MIB,
        dynamic=True,
        note="Not in Kafka. What a node's groups and offsets may hold in memory,"
        " and its transactions and its schemas each as much again.",
    )
    max_producer_ids = integer(
        1_000_000,
        1,
        dynamic=True,
        note="Not in Kafka. How many producers a node remembers, counted once for each partition.",
    )
    request_timeout_ms = integer(30 * SECOND, 1)
    fetch_max_bytes = integer(55 * MIB, 1024)
    max_incremental_fetch_session_cache_slots = integer(1000)
    max_request_partition_size_limit = integer(2000, 1)


class HttpSettings:
    """HTTP, for the schema registry and the console"""

    http_enable = boolean(True, note="Not in Kafka. Answer HTTP on the listeners for clients.")
    http_port = integer(
        0,
        0,
        65535,
        note="Not in Kafka. A further port for HTTP alone, such as 8081, with the host and the"
        " security of the first listener for clients. With 0 there is none.",
    )
    http_allowed_hosts = strings(
        note="Not in Kafka. Further names that a request's `Host` may have. `*` matches anything."
    )
    console_read_only = boolean(
        False, note="Not in Kafka. The web console shows everything, and changes nothing."
    )


class SecuritySettings:
    """Authentication and ACLs"""

    security_inter_broker_protocol = Setting[str](
        ConfigType.STRING, "", str.upper, "text", note="The same as `inter.broker.listener.name`."
    )
    ssl_client_auth = choice("none", "requested", "required", read=str.lower)
    ssl_principal_mapping_rules = Setting[str](ConfigType.STRING, "DEFAULT", str, "a list of rules")
    sasl_enabled_mechanisms = strings(
        *MECHANISMS,
        among=(*MECHANISMS, *MISSING_MECHANISMS),
        empty=False,
        note="The last two are never offered, so a SASL listener needs another. "
        "Kafka's default is GSSAPI.",
    )
    sasl_jaas_config = jaas("The users, and the node's own login.")
    sasl_mechanism_inter_broker_protocol = choice(
        "", *MECHANISMS, *MISSING_MECHANISMS, note="By default the listener's first mechanism."
    )
    sasl_mechanism_controller_protocol = choice(
        "", *MECHANISMS, *MISSING_MECHANISMS, note="By default the listener's first mechanism."
    )
    sasl_server_max_receive_size = integer(
        16 * 1024, 1024, note="The largest request before authentication. Kafka's is 512 KiB."
    )
    connection_failed_authentication_delay_ms = integer(100)
    authorizer_class_name = Setting[str](
        ConfigType.STRING,
        "",
        _authorizer,
        f"`{STANDARD_AUTHORIZER}`",
        note="Switches ACLs on. Kafka's older `AclAuthorizer` means the same.",
    )
    super_users = Setting[tuple[str, ...]](
        ConfigType.STRING, (), _principals, "principals such as User:admin, with `;` between them"
    )
    allow_everyone_if_no_acl_found = boolean(False)


class TopicSettings:
    """Topics"""

    auto_create_topics_enable = boolean(True)
    delete_topic_enable = boolean(True)
    num_partitions = integer(1, 1)
    default_replication_factor = integer(
        1, 1, 2**15 - 1, note="Unless set, the number of nodes, up to 3."
    )
    min_insync_replicas = integer(
        1, 1, dynamic=True, note="Unless set, 2 once a partition has had 3 replicas."
    )
    max_partitions = integer(
        20_000,
        1,
        dynamic=True,
        note="Not in Kafka. The most partitions that a cluster holds. "
        "A fail-over takes longer with more.",
    )


class LogSettings:
    """Defaults for every topic's log"""

    message_max_bytes = integer(MIB + 12, dynamic=True)
    max_decompressed_message_bytes = integer(INT_MAX - 8, 1, INT_MAX - 8, dynamic=True)
    compression_type = choice(
        "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd", dynamic=True
    )
    compression_gzip_level = Setting[int](
        ConfigType.INT,
        -1,
        whole_number,
        "1 to 9, or -1",
        lambda n: n == -1 or 1 <= n <= 9,
        dynamic=True,
    )
    compression_lz4_level = integer(9, 1, 17, dynamic=True)
    compression_zstd_level = integer(3, -131072, 22, dynamic=True)
    log_message_timestamp_type = choice("CreateTime", "LogAppendTime", dynamic=True)
    log_message_timestamp_before_max_ms = long(LONG_MAX, dynamic=True)
    log_message_timestamp_after_max_ms = long(HOUR, dynamic=True)
    log_segment_bytes = integer(1024 * MIB, MIB, dynamic=True)
    log_roll_ms = long(7 * DAY, 1, dynamic=True, synonyms={"log.roll.hours": HOUR})
    log_roll_jitter_ms = long(0, dynamic=True, synonyms={"log.roll.jitter.hours": HOUR})
    log_index_interval_bytes = integer(4096, dynamic=True)
    log_index_size_max_bytes = integer(10 * MIB, 4, dynamic=True)
    log_flush_interval_messages = long(LONG_MAX, 1, dynamic=True)
    log_flush_interval_ms = long(LONG_MAX, dynamic=True)
    log_cleanup_policy = strings("delete", among=("compact", "delete"), dynamic=True)
    log_retention_ms = long(
        7 * DAY,
        -1,
        dynamic=True,
        synonyms={"log.retention.minutes": MINUTE, "log.retention.hours": HOUR},
    )
    log_retention_bytes = long(-1, -LONG_MAX - 1, dynamic=True)
    log_cleaner_delete_retention_ms = long(DAY, dynamic=True)
    log_cleaner_min_cleanable_ratio = ratio(0.5, dynamic=True)
    log_cleaner_min_compaction_lag_ms = long(0, dynamic=True)
    log_cleaner_max_compaction_lag_ms = long(LONG_MAX, 1, dynamic=True)


class StorageSettings:
    """Periodic work on the logs"""

    log_initial_task_delay_ms = long(30 * SECOND)
    log_retention_check_interval_ms = long(5 * MINUTE, 1)
    log_flush_offset_checkpoint_interval_ms = integer(MINUTE, 1)
    log_cleaner_enable = boolean(True)
    log_cleaner_backoff_ms = long(15 * SECOND, 1, dynamic=True)
    log_cleaner_dedupe_buffer_size = long(128 * MIB, 1, dynamic=True)
    producer_id_expiration_ms = integer(DAY, 1, dynamic=True)
    producer_id_expiration_check_interval_ms = integer(10 * MINUTE, 1)


class ReplicationSettings:
    """Replication"""

    replica_lag_time_max_ms = long(30 * SECOND, 1)
    replica_fetch_wait_max_ms = integer(500)
    replica_fetch_min_bytes = integer(1)
    replica_fetch_max_bytes = integer(MIB)
    replica_fetch_response_max_bytes = integer(10 * MIB)
    replica_fetch_backoff_ms = integer(SECOND)
    replica_socket_timeout_ms = integer(30 * SECOND, 1)
    replica_high_watermark_checkpoint_interval_ms = long(5 * SECOND, 1)
    replica_selector_class = Setting[str | None](
        ConfigType.STRING,
        None,
        lambda text: text or None,
        f"`{RACK_AWARE_SELECTOR}`",
        lambda name: name in (None, RACK_AWARE_SELECTOR),
        note="Sends a consumer to [a replica in its rack](cluster.md#reading-from-followers).",
    )


class QuotaSettings:
    """Quotas"""

    quota_window_num = integer(11, 1)
    quota_window_size_seconds = integer(1, 1)
    leader_replication_throttled_rate = long(LONG_MAX, dynamic=True, note=_THROTTLE_NOTE)
    follower_replication_throttled_rate = long(LONG_MAX, dynamic=True, note=_THROTTLE_NOTE)
    replication_quota_window_num = integer(11, 1)
    replication_quota_window_size_seconds = integer(1, 1)


class ControllerSettings:
    """The controller"""

    broker_session_timeout_ms = integer(SECOND, 1, note=f"{_STRETCHED_NOTE} Kafka's is 9000.")
    broker_heartbeat_interval_ms = integer(
        200, 1, note="Kafka's default is 2000. Above 500, the default session lasts 4.5 of these."
    )
    unclean_leader_election_enable = boolean(False, dynamic=True)
    auto_leader_rebalance_enable = boolean(True, dynamic=True)
    leader_imbalance_check_interval_seconds = long(5, 1, dynamic=True, note="Kafka's is 300.")
    auto_replica_rebalance_enable = boolean(
        True, dynamic=True, note="Not in Kafka. Move replicas, to give a new node its share."
    )
    auto_replica_repair_enable = boolean(
        True, dynamic=True, note="Not in Kafka. Replace the replicas of a node that stays dead."
    )
    auto_replica_repair_delay_ms = long(
        5 * MINUTE, dynamic=True, note="Not in Kafka. How long a node is dead before that."
    )


class QuorumSettings:
    """The metadata quorum"""

    controller_quorum_voters = Setting[Mapping[int, Address]](
        ConfigType.LIST, {}, read_voters, "a list of ID@HOST:PORT"
    )
    controller_quorum_bootstrap_servers = Setting[tuple[Address, ...]](
        ConfigType.LIST,
        (),
        read_addresses,
        "a list of HOST:PORT",
        note="It may name only this node, as in Kafka's sample file. To join others, use `--join`.",
    )
    controller_quorum_target_voters = Setting[int](
        ConfigType.INT,
        3,
        whole_number,
        "1, 3, 5 or 7",
        lambda count: count in (1, 3, 5, 7),
        note="Not in Kafka. The nodes that vote, once there are so many.",
    )
    controller_quorum_replace_voter_ms = long(
        10 * SECOND, 1, note="Not in Kafka. A voter that is silent this long yields to an observer."
    )
    controller_quorum_election_timeout_ms = integer(
        500, 1, note=f"{_STRETCHED_NOTE} Kafka's is 1000."
    )
    controller_quorum_fetch_timeout_ms = integer(
        SECOND, 1, note=f"{_STRETCHED_NOTE} Kafka's is 2000."
    )
    controller_quorum_request_timeout_ms = integer(2 * SECOND, 1, note=_STRETCHED_NOTE)
    controller_quorum_retry_backoff_ms = integer(20, 1)
    metadata_log_max_record_bytes_between_snapshots = long(MIB, 1, note="Kafka's is 20 MiB.")


class GroupSettings:
    """Groups and offsets"""

    group_initial_rebalance_delay_ms = integer(0, note="Kafka's default is 3000.")
    group_min_session_timeout_ms = integer(6 * SECOND)
    group_max_session_timeout_ms = integer(30 * MINUTE)
    group_max_size = integer(10_000, 1, note="Kafka has no limit by default.")
    group_consumer_session_timeout_ms = integer(45 * SECOND, 1)
    group_consumer_min_session_timeout_ms = integer(45 * SECOND, 1)
    group_consumer_max_session_timeout_ms = integer(MINUTE, 1)
    group_consumer_heartbeat_interval_ms = integer(5 * SECOND, 1)
    group_consumer_min_heartbeat_interval_ms = integer(5 * SECOND, 1)
    group_consumer_max_heartbeat_interval_ms = integer(15 * SECOND, 1)
    group_consumer_max_size = integer(10_000, 1, note="Kafka has no limit by default.")
    group_consumer_migration_policy = choice(
        "bidirectional", "upgrade", "downgrade", "disabled", read=str.lower
    )
    group_consumer_assignors = _assignors()
    offset_metadata_max_bytes = integer(4096)
    offsets_commit_timeout_ms = integer(5 * SECOND, 1)
    offsets_retention_minutes = integer(7 * 24 * 60, 1)
    offsets_retention_check_interval_ms = long(10 * MINUTE, 1)
    offsets_topic_num_partitions = integer(50, 1)
    offsets_topic_replication_factor = short(3, 1, note="A smaller cluster uses all its nodes.")
    offsets_topic_segment_bytes = integer(100 * MIB, 1)


class TransactionSettings:
    """Transactions"""

    transaction_max_timeout_ms = integer(15 * MINUTE, 1)
    transactional_id_expiration_ms = integer(7 * DAY, 1)
    transaction_abort_timed_out_transaction_cleanup_interval_ms = integer(10 * SECOND, 1)
    transaction_remove_expired_transaction_cleanup_interval_ms = integer(HOUR, 1)
    transaction_partition_verification_enable = boolean(True, dynamic=True)
    transaction_state_log_num_partitions = integer(50, 1)
    transaction_state_log_replication_factor = short(
        3, 1, note="A smaller cluster uses all its nodes."
    )
    transaction_state_log_min_isr = integer(2, 1, note="Unless set, as for any other topic.")
    transaction_state_log_segment_bytes = integer(100 * MIB, 1)
