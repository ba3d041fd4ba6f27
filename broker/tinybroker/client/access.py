"""A cluster's ACLs and stored users."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from tinybroker.client.session import ClientSession
from tinybroker.config.acl_terms import AclOperation, PatternType, PermissionType, ResourceType
from tinybroker.errors import ArgumentError, BrokerError, check
from tinybroker.rpc import scram
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import DescribeAclsRequest, DescribeUserScramCredentialsRequest
from tinybroker_protocol.messages.alter_user_scram_credentials_request import (
    AlterUserScramCredentialsRequest,
    ScramCredentialDeletion,
    ScramCredentialUpsertion,
)
from tinybroker_protocol.messages.create_acls_request import AclCreation, CreateAclsRequest
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsFilter, DeleteAclsRequest

_SALT_BYTES = 24


class AclBinding(NamedTuple):
    principal: str
    permission: PermissionType
    operation: AclOperation
    resource: ResourceType
    name: str
    pattern: PatternType
    host: str


def list_acls(session: ClientSession) -> list[AclBinding]:
    everything = DescribeAclsRequest(
        resource_type_filter=ResourceType.ANY,
        resource_name_filter=None,
        pattern_type_filter=PatternType.ANY,
        principal_filter=None,
        host_filter=None,
        operation=AclOperation.ANY,
        permission_type=PermissionType.ANY,
    )
    return sorted(
        AclBinding(
            acl.principal,
            PermissionType(acl.permission_type),
            AclOperation(acl.operation),
            ResourceType(resource.resource_type),
            resource.resource_name,
            PatternType(resource.pattern_type),
            acl.host,
        )
        for resource in session.ask("list the ACLs", everything).resources
        for acl in resource.acls
    )


def add_acls(session: ClientSession, rules: Iterable[AclBinding]) -> None:
    creations = [
        AclCreation(
            resource_type=rule.resource,
            resource_name=rule.name,
            resource_pattern_type=rule.pattern,
            principal=rule.principal,
            host=rule.host,
            operation=rule.operation,
            permission_type=rule.permission,
        )
        for rule in rules
    ]
    session.ask("add the ACLs", CreateAclsRequest(creations=creations), "results")


def delete_acls(session: ClientSession, rules: Iterable[AclBinding]) -> None:
    filters = [
        DeleteAclsFilter(
            resource_type_filter=rule.resource,
            resource_name_filter=rule.name,
            pattern_type_filter=rule.pattern,
            principal_filter=rule.principal,
            host_filter=rule.host,
            operation=rule.operation,
            permission_type=rule.permission,
        )
        for rule in rules
    ]
    session.ask("delete the ACLs", DeleteAclsRequest(filters=filters), "filter_results")


def list_users(session: ClientSession) -> dict[str, list[str]]:
    """The mechanisms of each stored user."""
    response = session.ask("list the users", DescribeUserScramCredentialsRequest(users=None))
    return {
        result.user: sorted(
            scram.BY_NUMBER[each.mechanism].name for each in result.credential_infos
        )
        for result in sorted(response.results, key=lambda result: result.user)
    }


def add_user(session: ClientSession, name: str, password: str) -> None:
    """For every mechanism, so that an older password works with none. Only hashes are sent."""
    if not password or "\0" in password:
        raise ArgumentError("a password cannot be empty, or hold a NUL character")
    for mechanism in scram.BY_NAME:
        set_credential(session, name, mechanism, password, scram.MIN_ITERATIONS)


def set_credential(
    session: ClientSession, name: str, mechanism: str, password: str, iterations: int
) -> None:
    method, salt = scram.BY_NAME[mechanism], secrets.token_bytes(_SALT_BYTES)
    upsertion = ScramCredentialUpsertion(
        name=name,
        mechanism=method.number,
        iterations=iterations,
        salt=salt,
        salted_password=method.salt(password, salt, iterations),
    )
    _alter(session, f"add user {name!r}", AlterUserScramCredentialsRequest(upsertions=[upsertion]))


def delete_user(session: ClientSession, name: str) -> None:
    mechanisms = list_users(session).get(name)
    if mechanisms is None:
        message = f"no user {name!r} is stored; one in sasl.jaas.config has to be removed there"
        raise BrokerError(ErrorCode.RESOURCE_NOT_FOUND, message)
    for mechanism in mechanisms:
        delete_credential(session, name, mechanism)


def delete_credential(session: ClientSession, name: str, mechanism: str) -> None:
    deletion = ScramCredentialDeletion(name=name, mechanism=scram.BY_NAME[mechanism].number)
    _alter(session, f"delete user {name!r}", AlterUserScramCredentialsRequest(deletions=[deletion]))


def _alter(session: ClientSession, what: str, request: AlterUserScramCredentialsRequest) -> None:
    def attempt() -> None:
        (result,) = session.call(request).results
        if result.error_code != ErrorCode.RESOURCE_NOT_FOUND:  # an earlier attempt deleted it
            check(result.error_code, what, result.error_message)

    session.retry(what, attempt)
