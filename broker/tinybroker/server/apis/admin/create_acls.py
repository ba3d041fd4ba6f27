"""CreateAcls, versions 1 to 3. An ACL is in force on every live node by the answer."""

from tinybroker.server.apis.admin import AdminParts, forward
from tinybroker.server.apis.admin.describe_acls import require_authorizer
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import CreateAclsRequest, CreateAclsResponse


async def handle(
    parts: AdminParts, context: RequestContext, request: CreateAclsRequest
) -> CreateAclsResponse:
    require_authorizer(parts)
    return await forward(parts, context, request)


refuse = refusal(creations="results")
