"""Guards for topics and settings."""

from typing import Any

from tinybroker.config.acl_terms import CLUSTER_NAME, AclOperation, ResourceType
from tinybroker.config.description import Resource
from tinybroker.controller.admin.topics import unknown_topic
from tinybroker.server.apis.guards.check import Check
from tinybroker.server.apis.guards.common import narrow
from tinybroker.server.apis.needs import Need
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeClusterResponse, DescribeTopicPartitionsResponse
from tinybroker_protocol.messages.describe_topic_partitions_request import TopicRequest
from tinybroker_protocol.messages.metadata_response import MetadataResponse, MetadataResponseTopic

_TOPIC = ResourceType.TOPIC
_DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED
_CONFIG_OWNERS: dict[int, ResourceType] = {
    Resource.TOPIC: _TOPIC,
    Resource.GROUP: ResourceType.GROUP,
}


def metadata(check: Check, need: Need) -> None:
    request = check.request
    wants_all = request.topics is None or (check.context.version == 0 and not request.topics)
    by_id = any(topic.topic_id != ZERO_UUID for topic in request.topics or ())
    uncreated = [] if wants_all or by_id else _withhold_creations(check)
    wants_none = bool(uncreated) and not request.topics  # which version 0 reads as all

    def hide(response: MetadataResponse) -> None:
        shown = [MetadataResponseTopic(error_code=_DENIED, name=name) for name in uncreated]
        for topic in () if wants_none else response.topics:
            if topic.name is None or check.access.sees_topic(topic.name):
                narrow(check, topic, "topic_authorized_operations", _TOPIC, topic.name or "")
                shown.append(topic)
            elif response.error_code:  # a refusal, which only repeats the request
                shown.append(topic)
            elif not wants_all:
                check.denied(need.operation, _TOPIC, topic.name)
                name, topic_id = (None, topic.topic_id) if by_id else (topic.name, ZERO_UUID)
                shown.append(
                    MetadataResponseTopic(error_code=_DENIED, name=name, topic_id=topic_id)
                )
        response.topics = shown
        _narrow_cluster(check, response)

    check.afterwards.append(hide)


def _withhold_creations(check: Check) -> list[str]:
    """Take out of the request the topics that it would create, and may not."""
    request, parts = check.request, check.parts
    if not (request.allow_auto_topic_creation and parts.config().auto_create_topics_enable):
        return []
    withheld = {
        name: None
        for name in (topic.name for topic in request.topics)
        if name is not None
        and name not in parts.image().topics
        and (check.denial(AclOperation.DESCRIBE, _TOPIC, name) or _creation_denial(check, name))
    }
    request.topics = [topic for topic in request.topics if topic.name not in withheld]
    return list(withheld)


def _creation_denial(check: Check, name: str) -> KafkaError | None:
    if check.access.may(AclOperation.CREATE):
        return None
    return check.denial(AclOperation.CREATE, _TOPIC, name)


def describe_cluster(check: Check, need: Need) -> None:
    check.afterwards.append(lambda response: _narrow_cluster(check, response))


def _narrow_cluster(check: Check, response: MetadataResponse | DescribeClusterResponse) -> None:
    if response.cluster_authorized_operations > 0 and not check.access.may(AclOperation.DESCRIBE):
        response.cluster_authorized_operations = 0
    narrow(check, response, "cluster_authorized_operations", ResourceType.CLUSTER, CLUSTER_NAME)


def describe_partitions(check: Check, need: Need) -> None:
    """Topics are hidden before the page is cut, or its cursor could name one."""
    request, cursor = check.request, check.request.cursor
    names = sorted({topic.name for topic in request.topics})
    if cursor and (cursor.partition_index < 0 or (names and cursor.topic_name not in names)):
        return  # the handler refuses it
    if not names:
        names = check.visible(_TOPIC, check.parts.image().topics)
    first = cursor.topic_name if cursor else ""
    request.topics = [TopicRequest(name=name) for name in names if name >= first]
    check.split("topics", "topics", lambda topic: check.judge(need.operation, _TOPIC, topic))
    if all(topic.name != first for topic in request.topics):
        request.cursor = None
    if not request.topics:
        check.response = DescribeTopicPartitionsResponse()

    def report(response: DescribeTopicPartitionsResponse) -> None:
        for topic in response.topics:
            narrow(check, topic, "topic_authorized_operations", _TOPIC, topic.name or "")

    check.afterwards.append(report)


def create(check: Check, need: Need) -> None:
    def hide_configs(response: Any) -> None:
        for topic in response.topics:
            described = check.access.may(AclOperation.DESCRIBE_CONFIGS, _TOPIC, topic.name)
            if not topic.error_code and not described:
                topic.topic_config_error_code, topic.configs = _DENIED, []
                topic.num_partitions = topic.replication_factor = -1

    check.afterwards.append(hide_configs)
    check.split("topics", "topics", lambda topic: _creation_denial(check, topic.name))


def delete(check: Check, need: Need) -> None:
    if check.access.may(AclOperation.DELETE):
        return
    image = check.parts.image()

    def judge(item: Any) -> KafkaError | None:
        name, error = check.name_of(item), check.judge(need.operation, _TOPIC, item)
        if error is None or name is None or not check.access.sees_topic(name):
            return error
        if not isinstance(item, str):
            item.name = name
        return error if name in image.topics else unknown_topic(name)

    check.split("topics" if check.request.topics else "topic_names", "responses", judge)


def configs(check: Check, need: Need) -> None:
    def judge(resource: Any) -> KafkaError | None:
        owner = _CONFIG_OWNERS.get(resource.resource_type)
        if owner is None:
            return check.denial(need.operation)
        return check.denial(need.operation, owner, resource.resource_name)

    describing = need.operation == AclOperation.DESCRIBE_CONFIGS
    check.split("resources", "results" if describing else "responses", judge)
