"""The requests that the active controller runs. Their modules load on first use."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_type_hints

from tinybroker.controller.operation import ControllerContext, ControllerResult, ControllerSteps
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode, KafkaError

# Each API's function, whose `request` parameter is annotated with the request's type.
OPERATIONS: dict[int, str] = {
    ApiKey.ALTER_PARTITION: "partitions.alter_partition.alter_partition",
    ApiKey.ALLOCATE_PRODUCER_IDS: "brokers.producer_ids.allocate",
    ApiKey.ELECT_LEADERS: "partitions.elect_leaders.elect_leaders",
    ApiKey.ALTER_PARTITION_REASSIGNMENTS: "partitions.reassignments.alter_reassignments",
    ApiKey.LIST_PARTITION_REASSIGNMENTS: "partitions.reassignments.list_reassignments",
    ApiKey.CREATE_TOPICS: "admin.topics.create_topics",
    ApiKey.DELETE_TOPICS: "admin.topics.delete_topics",
    ApiKey.CREATE_PARTITIONS: "admin.topics.create_partitions",
    ApiKey.ALTER_CONFIGS: "admin.configs.alter_configs",
    ApiKey.INCREMENTAL_ALTER_CONFIGS: "admin.configs.incremental_alter_configs",
    ApiKey.CREATE_ACLS: "admin.acls.create_acls",
    ApiKey.DELETE_ACLS: "admin.acls.delete_acls",
    ApiKey.ALTER_USER_SCRAM_CREDENTIALS: "admin.credentials.alter_credentials",
    ApiKey.ALTER_CLIENT_QUOTAS: "admin.quotas.alter_client_quotas",
    1024: "brokers.removal.begin_removal",
    1025: "brokers.registration.register",
    1026: "brokers.registration.shut_down",
    1027: "partitions.alter_partition.take_offline",
}


class ControllerOperation(NamedTuple):
    request_type: type[Request[Any]]
    operate: Callable[[ControllerContext, Any], ControllerResult[Any] | ControllerSteps[Any]]


@cache
def find(api_key: int) -> ControllerOperation:
    if api_key not in OPERATIONS:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"The controller serves no API {api_key}.")
    module, _, function = OPERATIONS[api_key].rpartition(".")
    operate = getattr(import_module(f"tinybroker.controller.{module}"), function)
    return ControllerOperation(get_type_hints(operate)["request"], operate)
