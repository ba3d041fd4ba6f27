"""DescribeAcls, versions 1 to 3."""

from tinybroker.controller.admin.acls import matching
from tinybroker.ports.slices import pause
from tinybroker.server.apis.admin import AdminParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeAclsRequest
from tinybroker_protocol.messages.describe_acls_response import (
    AclDescription,
    DescribeAclsResource,
    DescribeAclsResponse,
)


async def handle(
    parts: AdminParts, context: RequestContext, request: DescribeAclsRequest
) -> DescribeAclsResponse:
    require_authorizer(parts)
    by_pattern: dict[tuple[int, str, int], DescribeAclsResource] = {}
    for found in matching(parts.metadata.image.acls, request):
        for acl in found:
            if (resource := by_pattern.get(acl[:3])) is None:
                resource = by_pattern[acl[:3]] = DescribeAclsResource(
                    resource_type=acl.resource_type,
                    resource_name=acl.resource_name,
                    pattern_type=acl.pattern_type,
                )
            resource.acls.append(
                AclDescription(
                    principal=acl.principal,
                    host=acl.host,
                    operation=acl.operation,
                    permission_type=acl.permission_type,
                )
            )
        await pause()
    return DescribeAclsResponse(resources=list(by_pattern.values()))


def require_authorizer(parts: AdminParts) -> None:
    if not parts.metadata.broker_config().authorizer_class_name:
        raise KafkaError(ErrorCode.SECURITY_DISABLED, "ACLs are off: set authorizer.class.name.")
