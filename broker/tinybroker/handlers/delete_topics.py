"""DeleteTopics, versions 1 to 6."""

from tinybroker.controller.topics_deletion import targets
from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.delete_topics_response import (
    DeletableTopicResult,
    DeleteTopicsResponse,
)


async def handle(call: Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse:
    return await call.services.controller.administer(request, request.timeout_ms, call.version)


def refuse(request: DeleteTopicsRequest, version: int, error: KafkaError) -> DeleteTopicsResponse:
    results = [
        DeletableTopicResult(
            name=name, topic_id=topic_id, error_code=error.code, error_message=error.message
        )
        for name, topic_id in targets(request)
    ]
    return DeleteTopicsResponse(responses=results)
