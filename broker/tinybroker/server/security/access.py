"""What one client may do."""

from typing import NamedTuple

from tinybroker.config.acl_terms import CLUSTER_NAME, AclOperation, ResourceType
from tinybroker.server.security.authorizer import Authorizer


class Access(NamedTuple):
    """A client's permissions. Equal for all connections of one principal from one host."""

    principal: str
    host: str
    trusted: bool  # a super user, or a node
    authorizer: Authorizer | None

    def may(
        self,
        operation: AclOperation,
        resource: ResourceType = ResourceType.CLUSTER,
        name: str = CLUSTER_NAME,
    ) -> bool:
        if self.trusted or self.authorizer is None:
            return True
        return self.authorizer.allows(self.principal, self.host, operation, resource, name)

    def may_on_some(self, operation: AclOperation, resource: ResourceType) -> bool:
        if self.trusted or self.authorizer is None:
            return True
        return self.authorizer.allows_some(self.principal, self.host, operation, resource)

    def is_granted(self, operation: AclOperation) -> bool:
        """As `may` on the cluster, for what must not be open to all when there are no ACLs."""
        return self.trusted or (self.authorizer is not None and self.may(operation))

    def sees_topic(self, name: str) -> bool:
        return self.may(AclOperation.DESCRIBE, ResourceType.TOPIC, name)

    def narrow(self, operations: int, resource: ResourceType, name: str) -> int:
        """Of a bit set of operations, those that are allowed."""
        return sum(
            1 << op for op in AclOperation if operations >> op & 1 and self.may(op, resource, name)
        )
