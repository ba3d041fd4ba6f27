"""DescribeAcls, versions 1 to 3."""

from tinybroker.controller.acls import matching
from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_acls_request import DescribeAclsRequest
from tinybroker_protocol.messages.describe_acls_response import (
    AclDescription,
    DescribeAclsResource,
    DescribeAclsResponse,
)


def handle(call: Call, request: DescribeAclsRequest) -> DescribeAclsResponse:
    require_authorizer(call)
    by_pattern: dict[tuple[int, str, int], list[AclDescription]] = {}
    for acl in matching(call.services.metadata.image.acls, request):
        by_pattern.setdefault(acl[:3], []).append(
            AclDescription(
                principal=acl.principal,
                host=acl.host,
                operation=acl.operation,
                permission_type=acl.permission_type,
            )
        )
    resources = [
        DescribeAclsResource(resource_type=kind, resource_name=name, pattern_type=how, acls=acls)
        for (kind, name, how), acls in by_pattern.items()
    ]
    return DescribeAclsResponse(resources=resources)


def refuse(request: DescribeAclsRequest, version: int, error: KafkaError) -> DescribeAclsResponse:
    return DescribeAclsResponse(error_code=error.code, error_message=error.message)


def require_authorizer(call: Call) -> None:
    if not call.services.config().authorizer_class_name:
        raise KafkaError(ErrorCode.SECURITY_DISABLED, "ACLs are off: set authorizer.class.name.")
