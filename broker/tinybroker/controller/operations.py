"""The requests that the active controller runs. Their modules load on first use."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from tinybroker.controller.operation import Context, Outcome
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode, KafkaError

# By API key: the request's module, and the operation's module and function.
OPERATIONS: dict[int, tuple[str, str, str]] = {
    ApiKey.ALTER_PARTITION: ("alter_partition_request", "alter_partition", "alter_partition"),
    ApiKey.ALLOCATE_PRODUCER_IDS: ("allocate_producer_ids_request", "producer_ids", "allocate"),
    ApiKey.ELECT_LEADERS: ("elect_leaders_request", "elect_leaders", "elect_leaders"),
    ApiKey.ALTER_PARTITION_REASSIGNMENTS: (
        "alter_partition_reassignments_request",
        "reassignments",
        "alter_reassignments",
    ),
    ApiKey.LIST_PARTITION_REASSIGNMENTS: (
        "list_partition_reassignments_request",
        "reassignments",
        "list_reassignments",
    ),
    ApiKey.CREATE_TOPICS: ("create_topics_request", "topics", "create_topics"),
    ApiKey.DELETE_TOPICS: ("delete_topics_request", "topics_deletion", "delete_topics"),
    ApiKey.CREATE_PARTITIONS: ("create_partitions_request", "topics", "create_partitions"),
    ApiKey.ALTER_CONFIGS: ("alter_configs_request", "configs", "alter_configs"),
    ApiKey.INCREMENTAL_ALTER_CONFIGS: (
        "incremental_alter_configs_request",
        "configs",
        "incremental_alter_configs",
    ),
    ApiKey.CREATE_ACLS: ("create_acls_request", "acls", "create_acls"),
    ApiKey.DELETE_ACLS: ("delete_acls_request", "acls", "delete_acls"),
    ApiKey.ALTER_USER_SCRAM_CREDENTIALS: (
        "alter_user_scram_credentials_request",
        "credentials",
        "alter_credentials",
    ),
    1024: ("remove_node_request", "removal", "begin_removal"),
    1025: ("register_node_request", "registration", "register"),
    1026: ("shut_down_node_request", "registration", "shut_down"),
    1027: ("offline_replicas_request", "offline_replicas", "take_offline"),
}


class Entry(NamedTuple):
    request_type: type[Request[Any]]
    operate: Callable[[Context, Any], Outcome[Any]]


@cache
def find(api_key: int) -> Entry:
    if api_key not in OPERATIONS:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"The controller serves no API {api_key}.")
    request, module, function = OPERATIONS[api_key]
    messages = import_module(f"tinybroker_protocol.messages.{request}")
    return Entry(
        getattr(messages, request.title().replace("_", "")),
        getattr(import_module(f"tinybroker.controller.{module}"), function),
    )
