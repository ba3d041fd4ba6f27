"""Deciding by ACLs, as Kafka's StandardAuthorizer does."""

import ipaddress
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tinybroker.config.acl_terms import (
    WILDCARD,
    Operation,
    PatternType,
    PermissionType,
    ResourceType,
)
from tinybroker.metadata.access import Acl

_EVERYONE = "User:*"
_IMPLIED_BY = {
    Operation.DESCRIBE: (Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER),
    Operation.DESCRIBE_CONFIGS: (Operation.ALTER_CONFIGS,),
}


class Authorizer:
    """A decision costs a look-up for each length of prefix, however many ACLs there are."""

    def __init__(self, allow_if_no_acl: bool) -> None:
        self._allow_if_no_acl = allow_if_no_acl
        self._by_pattern: dict[tuple[int, int, str], dict[str, list[Acl]]] = {}
        self._prefix_lengths: list[int] = []

    def load(self, acls: Iterable[Acl]) -> None:
        self._by_pattern = {}
        for acl in acls:
            pattern = (acl.resource_type, acl.pattern_type, acl.resource_name)
            self._by_pattern.setdefault(pattern, {}).setdefault(acl.principal, []).append(acl)
        self._prefix_lengths = sorted(
            {len(name) for _, kind, name in self._by_pattern if kind == PatternType.PREFIXED}
        )

    def allows(
        self, principal: str, host: str, operation: Operation, resource: ResourceType, name: str
    ) -> bool:
        covered = allowed = False
        for by_principal in self._covering(resource, name):
            covered = True
            for acl in (*by_principal.get(principal, ()), *by_principal.get(_EVERYONE, ())):
                if acl.host != WILDCARD and not _is_host(acl.host, host):
                    continue
                is_exact = acl.operation in (operation, Operation.ALL)
                if acl.permission_type == PermissionType.ALLOW:
                    allowed |= is_exact or acl.operation in _IMPLIED_BY.get(operation, ())
                elif is_exact:
                    return False
        return allowed if covered else self._allow_if_no_acl

    def allows_some(
        self, principal: str, host: str, operation: Operation, resource: ResourceType
    ) -> bool:
        """Whether there is any name of this type on which the operation is allowed."""
        # No topic's name holds a NUL, so with one a name stands for those that no ACL spells out.
        names = ["\0"] + [
            name + "\0" * (kind == PatternType.PREFIXED)
            for (of_type, kind, name), by_principal in self._by_pattern.items()
            if of_type == resource and (principal in by_principal or _EVERYONE in by_principal)
        ]
        return any(self.allows(principal, host, operation, resource, name) for name in names)

    def _covering(self, resource: ResourceType, name: str) -> Iterator[dict[str, list[Acl]]]:
        patterns = [(PatternType.LITERAL, name), (PatternType.LITERAL, WILDCARD)]
        patterns += [
            (PatternType.PREFIXED, name[:n]) for n in self._prefix_lengths if n <= len(name)
        ]
        for kind, text in patterns:
            if found := self._by_pattern.get((resource, kind, text)):
                yield found


@lru_cache(4096)
def _is_host(pattern: str, host: str) -> bool:
    """An address has several spellings, and a pattern may be a range of them."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return pattern == host
