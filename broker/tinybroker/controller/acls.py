"""Adding, finding and removing ACLs."""

import ipaddress
from collections.abc import Iterable
from enum import IntEnum

from tinybroker.config.acl_terms import (
    CLUSTER_NAME,
    WILDCARD,
    Operation,
    PatternType,
    PermissionType,
    ResourceType,
)
from tinybroker.config.setting import quote
from tinybroker.controller.operation import Context, Outcome
from tinybroker.metadata.access import Acl
from tinybroker.metadata.records import acl_record
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_acls_request import CreateAclsRequest
from tinybroker_protocol.messages.create_acls_response import AclCreationResult, CreateAclsResponse
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsFilter, DeleteAclsRequest
from tinybroker_protocol.messages.delete_acls_response import (
    DeleteAclsFilterResult,
    DeleteAclsMatchingAcl,
    DeleteAclsResponse,
)
from tinybroker_protocol.messages.describe_acls_request import DescribeAclsRequest

MAX_ACLS = 50_000
MAX_TEXT_LENGTH = 1024
_MAX_COMPARISONS = 1_000_000  # of a filter with an ACL, in one request
_ANY = 1

Filter = DeleteAclsFilter | DescribeAclsRequest


def create_acls(context: Context, request: CreateAclsRequest) -> Outcome[CreateAclsResponse]:
    added: dict[Acl, None] = {}
    results = []
    for creation in request.creations:
        acl = Acl(
            creation.resource_type,
            creation.resource_name,
            creation.resource_pattern_type,
            creation.principal,
            creation.host,
            creation.operation,
            creation.permission_type,
        )
        try:
            _validate(acl)
            if acl not in context.image.acls and acl not in added:
                if len(context.image.acls) + len(added) >= MAX_ACLS:
                    raise KafkaError(
                        ErrorCode.POLICY_VIOLATION, f"There are {MAX_ACLS} ACLs already."
                    )
                added[acl] = None
            results.append(AclCreationResult())
        except KafkaError as error:
            results.append(AclCreationResult(error_code=error.code, error_message=error.message))
    return Outcome([acl_record(acl) for acl in added], CreateAclsResponse(results=results))


def delete_acls(context: Context, request: DeleteAclsRequest) -> Outcome[DeleteAclsResponse]:
    acls = context.image.acls
    if len(request.filters) * len(acls) > _MAX_COMPARISONS:
        most = _MAX_COMPARISONS // len(acls)
        raise _invalid(f"With {len(acls)} ACLs, a request may have at most {most} filters.")
    removed: dict[Acl, None] = {}
    results = []
    reported = 0
    for wanted in request.filters:
        try:
            found = matching(acls, wanted)
        except KafkaError as error:
            results.append(
                DeleteAclsFilterResult(error_code=error.code, error_message=error.message)
            )
            continue
        if (reported := reported + len(found)) > MAX_ACLS:
            raise _invalid(f"The filters match more than {MAX_ACLS} times.")
        removed |= dict.fromkeys(found)
        matches = [DeleteAclsMatchingAcl(**acl._asdict()) for acl in found]
        results.append(DeleteAclsFilterResult(matching_acls=matches))
    records = [acl_record(acl, removed=True) for acl in removed]
    return Outcome(records, DeleteAclsResponse(filter_results=results))


def matching(acls: Iterable[Acl], wanted: Filter) -> list[Acl]:
    """Raises `KafkaError` for a filter with a number that means nothing."""
    _known(ResourceType, wanted.resource_type_filter)
    _known(PatternType, wanted.pattern_type_filter)
    _known(Operation, wanted.operation)
    _known(PermissionType, wanted.permission_type)
    return [
        acl
        for acl in acls
        if wanted.principal_filter in (None, acl.principal)
        and wanted.resource_type_filter in (_ANY, acl.resource_type)
        and wanted.host_filter in (None, acl.host)
        and wanted.operation in (_ANY, acl.operation)
        and wanted.permission_type in (_ANY, acl.permission_type)
        and _pattern_matches(acl, wanted.pattern_type_filter, wanted.resource_name_filter)
    ]


def _pattern_matches(acl: Acl, pattern_type: int, name: str | None) -> bool:
    if pattern_type != PatternType.MATCH:
        return pattern_type in (_ANY, acl.pattern_type) and name in (None, acl.resource_name)
    if name is None:
        return True
    if acl.pattern_type == PatternType.PREFIXED:
        return name.startswith(acl.resource_name)
    return acl.resource_name in (name, WILDCARD)


def _validate(acl: Acl) -> None:
    for term in (
        _known(ResourceType, acl.resource_type),
        _known(PatternType, acl.pattern_type),
        _known(Operation, acl.operation),
        _known(PermissionType, acl.permission_type),
    ):
        if term.name in ("ANY", "MATCH"):
            raise _invalid(f"The {type(term).__name__} {term.name} is only for filters.")
    if not acl.resource_name:
        raise _invalid("The resource's name is empty.")
    if acl.resource_type == ResourceType.CLUSTER and acl.resource_name != CLUSTER_NAME:
        raise _invalid(f"The only name of the cluster is {CLUSTER_NAME}.")
    if ":" not in acl.principal:
        raise _invalid(f"The principal {quote(acl.principal)} lacks a type, as in User:alice.")
    if max(map(len, (acl.resource_name, acl.principal, acl.host))) > MAX_TEXT_LENGTH:
        raise _invalid(f"A name, principal or host has at most {MAX_TEXT_LENGTH} characters.")
    if "/" in acl.host:
        try:
            ipaddress.ip_network(acl.host, strict=False)
        except ValueError:
            raise _invalid(f"The host {quote(acl.host)} is no range of addresses.") from None


def _known(terms: type[IntEnum], number: int) -> IntEnum:
    try:
        return terms(number)
    except ValueError:
        raise _invalid(f"There is no {terms.__name__} {number}.") from None


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
