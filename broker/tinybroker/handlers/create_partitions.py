"""CreatePartitions, versions 0 to 3."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.create_partitions_request import CreatePartitionsRequest
from tinybroker_protocol.messages.create_partitions_response import (
    CreatePartitionsResponse,
    CreatePartitionsTopicResult,
)


async def handle(call: Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse:
    return await call.services.controller.administer(request, request.timeout_ms, call.version)


def refuse(
    request: CreatePartitionsRequest, version: int, error: KafkaError
) -> CreatePartitionsResponse:
    results = [
        CreatePartitionsTopicResult(
            name=topic.name, error_code=error.code, error_message=error.message
        )
        for topic in request.topics
    ]
    return CreatePartitionsResponse(results=results)
