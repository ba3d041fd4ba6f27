"""Guards for idempotent and transactional producers."""

from typing import Any

from tinybroker.config.acl_terms import AclOperation, ResourceType
from tinybroker.coordinators.registry import is_internal
from tinybroker.server.apis.guards.check import Check
from tinybroker.server.apis.guards.nodes import FIRST_ADD_PARTITIONS_BETWEEN_NODES
from tinybroker.server.apis.needs import Need
from tinybroker_protocol.errors import ErrorCode, KafkaError

_TOPIC = ResourceType.TOPIC


def idempotent(check: Check, need: Need) -> None:
    if check.request.transactional_id is None and not check.access.may_on_some(
        AclOperation.WRITE, _TOPIC
    ):
        check.require(need.operation)


def add_partitions(check: Check, need: Need) -> None:
    """One topic that is denied keeps all from being added."""
    if check.context.version >= FIRST_ADD_PARTITIONS_BETWEEN_NODES:
        return
    request, image = check.request, check.parts.image()
    check.require(need.operation, need.resource, request.v3_and_below_transactional_id)
    denied = {
        topic.name
        for topic in request.v3_and_below_topics
        if is_internal(topic.name) or check.denial(AclOperation.WRITE, _TOPIC, topic.name)
    }
    if not denied:
        return
    check.response = response = check.refusal(KafkaError(ErrorCode.OPERATION_NOT_ATTEMPTED))
    for topic in response.results_by_topic_v3_and_below:
        for each in topic.results_by_partition:
            if topic.name in denied:
                each.partition_error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
            elif image.find_partition(topic.name, each.partition_index) is None:
                each.partition_error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def hide_topics(check: Check, need: Need) -> None:
    def hide(response: Any) -> None:
        for state in response.transaction_states:
            state.topics = check.visible(_TOPIC, state.topics)

    check.afterwards.append(hide)
