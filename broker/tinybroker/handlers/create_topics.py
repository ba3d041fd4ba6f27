"""CreateTopics, versions 2 to 7. A topic is usable on every node when the answer leaves."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.describe_configs import take_turns, topic_entries
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.create_topics_response import (
    CreatableTopicConfigs,
    CreatableTopicResult,
    CreateTopicsResponse,
)

_FIRST_WITH_CONFIGS = 5


async def handle(call: Call, request: CreateTopicsRequest) -> CreateTopicsResponse:
    response = await call.services.controller.administer(request, request.timeout_ms, call.version)
    if call.version < _FIRST_WITH_CONFIGS:
        return response
    given = {topic.name: topic.configs for topic in request.topics}
    for number, result in enumerate(response.topics, 1):
        await take_turns(call, number)
        if result.error_code == ErrorCode.NONE:
            overrides = {entry.name: entry.value or "" for entry in given[result.name]}
            result.configs = [
                CreatableTopicConfigs(
                    name=entry.name, value=entry.value, config_source=entry.source
                )
                for entry in topic_entries(call, result.name, overrides)
            ]
    return response


def refuse(request: CreateTopicsRequest, version: int, error: KafkaError) -> CreateTopicsResponse:
    results = [
        CreatableTopicResult(name=topic.name, error_code=error.code, error_message=error.message)
        for topic in request.topics
    ]
    return CreateTopicsResponse(topics=results)
