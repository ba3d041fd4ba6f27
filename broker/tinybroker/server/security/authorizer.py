"""Deciding by ACLs, as Kafka's StandardAuthorizer does."""

import ipaddress
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache

from tinybroker.config.acl_terms import (
    WILDCARD,
    AclOperation,
    PatternType,
    PermissionType,
    ResourceType,
)
from tinybroker.metadata.image import Acl

_EVERYONE = "User:*"
_IMPLIED_BY = {
    AclOperation.DESCRIBE: (
        AclOperation.READ,
        AclOperation.WRITE,
        AclOperation.DELETE,
        AclOperation.ALTER,
    ),
    AclOperation.DESCRIBE_CONFIGS: (AclOperation.ALTER_CONFIGS,),
}


class Authorizer:
    """The ACLs, indexed by pattern. A decision costs one look-up for each length of prefix."""

    def __init__(self, allow_if_no_acl: bool) -> None:
        self._allow_if_no_acl = allow_if_no_acl
        self._by_pattern: dict[tuple[int, int, str], dict[str, dict[Acl, None]]] = {}
        self._prefix_lengths: Counter[int] = Counter()  # of the patterns that are prefixes

    def update(self, changed: Iterable[Acl], present: Container[Acl]) -> None:
        """Add those of the changed ACLs that are present, and drop the others."""
        for acl in changed:
            pattern = (acl.resource_type, acl.pattern_type, acl.resource_name)
            was_known = pattern in self._by_pattern
            by_principal = self._by_pattern.setdefault(pattern, {})
            held = by_principal.setdefault(acl.principal, {})
            held[acl] = None
            if acl not in present:
                del held[acl]
                if not held:
                    del by_principal[acl.principal]
                if not by_principal:
                    del self._by_pattern[pattern]
            if acl.pattern_type == PatternType.PREFIXED:
                self._prefix_lengths[len(acl.resource_name)] += bool(by_principal) - was_known
        self._prefix_lengths = +self._prefix_lengths

    def allows(
        self, principal: str, host: str, operation: AclOperation, resource: ResourceType, name: str
    ) -> bool:
        covered = allowed = False
        for by_principal in self._covering(resource, name):
            covered = True
            for acl in (*by_principal.get(principal, ()), *by_principal.get(_EVERYONE, ())):
                if acl.host != WILDCARD and not _is_host(acl.host, host):
                    continue
                is_exact = acl.operation in (operation, AclOperation.ALL)
                if acl.permission_type == PermissionType.ALLOW:
                    allowed |= is_exact or acl.operation in _IMPLIED_BY.get(operation, ())
                elif is_exact:
                    return False
        return allowed if covered else self._allow_if_no_acl

    def allows_some(
        self, principal: str, host: str, operation: AclOperation, resource: ResourceType
    ) -> bool:
        """Whether there is any name of this type on which the operation is allowed."""
        # No topic's name holds a NUL, so with one a name stands for those that no ACL spells out.
        names = ["\0"] + [
            name + "\0" * (kind == PatternType.PREFIXED)
            for (of_type, kind, name), by_principal in self._by_pattern.items()
            if of_type == resource and (principal in by_principal or _EVERYONE in by_principal)
        ]
        return any(self.allows(principal, host, operation, resource, name) for name in names)

    def _covering(self, resource: ResourceType, name: str) -> Iterator[dict[str, dict[Acl, None]]]:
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
