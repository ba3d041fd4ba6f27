"""CreateAcls, versions 1 to 3. An ACL is in force on every live node by the answer."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.describe_acls import require_authorizer
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.create_acls_request import CreateAclsRequest
from tinybroker_protocol.messages.create_acls_response import AclCreationResult, CreateAclsResponse


async def handle(call: Call, request: CreateAclsRequest) -> CreateAclsResponse:
    require_authorizer(call)
    timeout_ms = call.services.config().request_timeout_ms
    return await call.services.controller.administer(request, timeout_ms, call.version)


def refuse(request: CreateAclsRequest, version: int, error: KafkaError) -> CreateAclsResponse:
    result = AclCreationResult(error_code=error.code, error_message=error.message)
    return CreateAclsResponse(results=[result] * len(request.creations))
