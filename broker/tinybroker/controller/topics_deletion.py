"""Deleting topics, by name or by id."""

from collections import Counter
from collections.abc import Mapping

from tinybroker.controller.operation import Context, Outcome
from tinybroker.controller.topics import unknown_topic
from tinybroker.metadata.image import Image, Topic
from tinybroker.metadata.records import Record, RemoveTopicRecord
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.delete_topics_response import (
    DeletableTopicResult,
    DeleteTopicsResponse,
)

Target = tuple[str | None, bytes]
"""A name and an id, of which a request should give exactly one."""


def targets(request: DeleteTopicsRequest) -> list[Target]:
    by_name: list[Target] = [(name, ZERO_UUID) for name in request.topic_names]
    return by_name + [(topic.name, topic.topic_id) for topic in request.topics]


def delete_topics(context: Context, request: DeleteTopicsRequest) -> Outcome[DeleteTopicsResponse]:
    if not context.config.delete_topic_enable:
        code = (
            ErrorCode.TOPIC_DELETION_DISABLED if context.version >= 3 else ErrorCode.INVALID_REQUEST
        )
        raise KafkaError(code, "Topics cannot be deleted, since delete.topic.enable is false")
    mentions = Counter(targets(request))
    records: list[Record] = []
    results = {}
    for name, topic_id in mentions:
        result = DeletableTopicResult(name=name, topic_id=topic_id)
        try:
            topic = _find(context.image, (name, topic_id), mentions)
            result.name, result.topic_id = topic.name, topic.id
            if (topic.name, ZERO_UUID) in mentions and (None, topic.id) in mentions:
                raise KafkaError(ErrorCode.INVALID_REQUEST, "The topic is given by name and by id.")
            records.append(RemoveTopicRecord(topic_id=topic.id))
        except KafkaError as error:
            result.error_code, result.error_message = error.code, error.message
        results[result.name, result.topic_id, result.error_code] = result
    return Outcome(records, DeleteTopicsResponse(responses=list(results.values())))


def _find(image: Image, target: Target, mentions: Mapping[Target, int]) -> Topic:
    name, topic_id = target
    if (name is None) == (topic_id == ZERO_UUID):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "Give either a topic's name or its id.")
    if mentions[target] > 1:
        what = "id" if name is None else "name"
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"Duplicate topic {what}.")
    if name is None:
        if topic_id not in image.topics_by_id:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID, "No topic has this id.")
        return image.topics_by_id[topic_id]
    if name not in image.topics:
        raise unknown_topic(name)
    return image.topics[name]
