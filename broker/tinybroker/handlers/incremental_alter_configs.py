"""IncrementalAlterConfigs, versions 0 and 1. A change is in force on every node by the answer."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    IncrementalAlterConfigsRequest,
)
from tinybroker_protocol.messages.incremental_alter_configs_response import (
    AlterConfigsResourceResponse,
    IncrementalAlterConfigsResponse,
)


async def handle(
    call: Call, request: IncrementalAlterConfigsRequest
) -> IncrementalAlterConfigsResponse:
    timeout_ms = call.services.config().request_timeout_ms
    return await call.services.controller.administer(request, timeout_ms, call.version)


def refuse(
    request: IncrementalAlterConfigsRequest, version: int, error: KafkaError
) -> IncrementalAlterConfigsResponse:
    responses = [
        AlterConfigsResourceResponse(
            resource_type=resource.resource_type,
            resource_name=resource.resource_name,
            error_code=error.code,
            error_message=error.message,
        )
        for resource in request.resources
    ]
    return IncrementalAlterConfigsResponse(responses=responses)
