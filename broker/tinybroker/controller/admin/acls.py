"""Adding, finding and removing ACLs.

Many of them take several batches. Denials come first and go last, so that nobody has a right in
between that is theirs neither before nor after.
"""

import ipaddress
from collections.abc import Iterable, Iterator
from enum import IntEnum

from tinybroker.config import acl_terms
from tinybroker.config.setting import quote
from tinybroker.controller.operation import ControllerContext, ControllerSteps
from tinybroker.metadata.image import Acl
from tinybroker.metadata.records import acl_record
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import CreateAclsRequest, DescribeAclsRequest
from tinybroker_protocol.messages.create_acls_request import AclCreation
from tinybroker_protocol.messages.create_acls_response import AclCreationResult, CreateAclsResponse
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsFilter, DeleteAclsRequest
from tinybroker_protocol.messages.delete_acls_response import (
    DeleteAclsFilterResult,
    DeleteAclsMatchingAcl,
    DeleteAclsResponse,
)

MAX_ACLS = 50_000
MAX_TEXT_LENGTH = 1024
_MAX_COMPARISONS = 1_000_000  # of a filter with an ACL, in one request
_ANY = 1
_DENY = acl_terms.PermissionType.DENY
ACLS_PER_BATCH = 200
_COMPARISONS_PER_STEP = 1000

Filter = DeleteAclsFilter | DescribeAclsRequest


def create_acls(
    context: ControllerContext, request: CreateAclsRequest
) -> ControllerSteps[CreateAclsResponse]:
    creations, existing = request.creations, context.image.acls
    results = {}
    order = sorted(range(len(creations)), key=lambda n: creations[n].permission_type != _DENY)
    for start in range(0, len(order), ACLS_PER_BATCH):
        added: dict[Acl, None] = {}
        for number in order[start : start + ACLS_PER_BATCH]:
            result = results[number] = AclCreationResult()
            with reported_in(result):
                _validate(acl := _acl_of(creations[number]))
                if acl not in existing and acl not in added:
                    if len(existing) + len(added) >= MAX_ACLS:
                        message = f"There are {MAX_ACLS} ACLs already."
                        raise KafkaError(ErrorCode.POLICY_VIOLATION, message)
                    added[acl] = None
        yield [acl_record(acl) for acl in added]
    return CreateAclsResponse(results=[results[number] for number in range(len(creations))])


def delete_acls(
    context: ControllerContext, request: DeleteAclsRequest
) -> ControllerSteps[DeleteAclsResponse]:
    acls = context.image.acls
    if len(request.filters) * len(acls) > _MAX_COMPARISONS:
        most = _MAX_COMPARISONS // len(acls)
        raise _invalid(f"With {len(acls)} ACLs, a request may have at most {most} filters.")
    removed: dict[Acl, None] = {}
    results = []
    reported = 0
    for wanted in request.filters:
        results.append(result := DeleteAclsFilterResult(error_message=None))
        with reported_in(result):
            for found in matching(acls, wanted):
                reported += len(found)
                removed |= dict.fromkeys(found)
                result.matching_acls += [
                    DeleteAclsMatchingAcl(**acl._asdict(), error_message=None) for acl in found
                ]
                yield ()
        if reported > MAX_ACLS:
            raise _invalid(f"The filters match more than {MAX_ACLS} times.")
        yield ()
    order = sorted(removed, key=lambda acl: acl.permission_type == _DENY)
    for start in range(0, len(order), ACLS_PER_BATCH):
        some = order[start : start + ACLS_PER_BATCH]
        yield [acl_record(acl, removed=True) for acl in some if acl in acls]
    return DeleteAclsResponse(filter_results=results)


def matching(acls: Iterable[Acl], wanted: Filter) -> Iterator[list[Acl]]:
    """Those of the present ACLs that match, a few at a time.

    Raises `KafkaError` for a filter with a number that means nothing.
    """
    _known(acl_terms.ResourceType, wanted.resource_type_filter)
    _known(acl_terms.PatternType, wanted.pattern_type_filter)
    _known(acl_terms.AclOperation, wanted.operation)
    _known(acl_terms.PermissionType, wanted.permission_type)
    present = list(acls)
    for start in range(0, len(present), _COMPARISONS_PER_STEP):
        yield [
            acl
            for acl in present[start : start + _COMPARISONS_PER_STEP]
            if wanted.principal_filter in (None, acl.principal)
            and wanted.resource_type_filter in (_ANY, acl.resource_type)
            and wanted.host_filter in (None, acl.host)
            and wanted.operation in (_ANY, acl.operation)
            and wanted.permission_type in (_ANY, acl.permission_type)
            and _pattern_matches(acl, wanted.pattern_type_filter, wanted.resource_name_filter)
        ]


def _acl_of(creation: AclCreation) -> Acl:
    return Acl(
        creation.resource_type,
        creation.resource_name,
        creation.resource_pattern_type,
        creation.principal,
        creation.host,
        creation.operation,
        creation.permission_type,
    )


def _pattern_matches(acl: Acl, pattern_type: int, name: str | None) -> bool:
    if pattern_type != acl_terms.PatternType.MATCH:
        return pattern_type in (_ANY, acl.pattern_type) and name in (None, acl.resource_name)
    if name is None:
        return True
    if acl.pattern_type == acl_terms.PatternType.PREFIXED:
        return name.startswith(acl.resource_name)
    return acl.resource_name in (name, acl_terms.WILDCARD)


def _validate(acl: Acl) -> None:
    for activation in (
        _known(acl_terms.ResourceType, acl.resource_type),
        _known(acl_terms.PatternType, acl.pattern_type),
        _known(acl_terms.AclOperation, acl.operation),
        _known(acl_terms.PermissionType, acl.permission_type),
    ):
        if activation.name in ("ANY", "MATCH"):
            raise _invalid(
                f"The {type(activation).__name__} {activation.name} is only for filters."
            )
    if not acl.resource_name:
        raise _invalid("The resource's name is empty.")
    if (
        acl.resource_type == acl_terms.ResourceType.CLUSTER
        and acl.resource_name != acl_terms.CLUSTER_NAME
    ):
        raise _invalid(f"The only name of the cluster is {acl_terms.CLUSTER_NAME}.")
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
