"""DeleteTopics, versions 1 to 6."""

from tinybroker.controller.admin.topics import targets
from tinybroker.server.apis.admin import forward
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import DeleteTopicsRequest
from tinybroker_protocol.messages.delete_topics_response import (
    DeletableTopicResult,
    DeleteTopicsResponse,
)

handle = forward


def refuse(request: DeleteTopicsRequest, version: int, error: KafkaError) -> DeleteTopicsResponse:
    results = [
        DeletableTopicResult(
            name=name, topic_id=topic_id, error_code=error.code, error_message=error.message
        )
        for name, topic_id in targets(request)
    ]
    return DeleteTopicsResponse(responses=results)
