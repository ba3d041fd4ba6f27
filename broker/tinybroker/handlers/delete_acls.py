"""DeleteAcls, versions 1 to 3."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.describe_acls import require_authorizer
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsRequest
from tinybroker_protocol.messages.delete_acls_response import (
    DeleteAclsFilterResult,
    DeleteAclsResponse,
)


async def handle(call: Call, request: DeleteAclsRequest) -> DeleteAclsResponse:
    require_authorizer(call)
    timeout_ms = call.services.config().request_timeout_ms
    return await call.services.controller.administer(request, timeout_ms, call.version)


def refuse(request: DeleteAclsRequest, version: int, error: KafkaError) -> DeleteAclsResponse:
    result = DeleteAclsFilterResult(error_code=error.code, error_message=error.message)
    return DeleteAclsResponse(filter_results=[result] * len(request.filters))
