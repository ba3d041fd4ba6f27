"""AlterConfigs, versions 0 to 2: replaces all of a resource's own settings."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.alter_configs_request import AlterConfigsRequest
from tinybroker_protocol.messages.alter_configs_response import (
    AlterConfigsResourceResponse,
    AlterConfigsResponse,
)


async def handle(call: Call, request: AlterConfigsRequest) -> AlterConfigsResponse:
    timeout_ms = call.services.config().request_timeout_ms
    return await call.services.controller.administer(request, timeout_ms, call.version)


def refuse(request: AlterConfigsRequest, version: int, error: KafkaError) -> AlterConfigsResponse:
    responses = [
        AlterConfigsResourceResponse(
            resource_type=resource.resource_type,
            resource_name=resource.resource_name,
            error_code=error.code,
            error_message=error.message,
        )
        for resource in request.resources
    ]
    return AlterConfigsResponse(responses=responses)
