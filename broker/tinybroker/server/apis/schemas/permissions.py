"""Who may do what to a subject. `T-key` and `T-value` follow the ACLs of the topic T."""

from typing import TYPE_CHECKING

from tinybroker.config.acl_terms import CLUSTER_NAME, AclOperation, ResourceType
from tinybroker.config.topic_names import name_problem
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.server.security.access import Access
from tinybroker_protocol.messages import SchemaCallRequest

if TYPE_CHECKING:
    from tinybroker.server.security.security import Security


def topic_of(subject: str) -> str | None:
    topic, _, part = subject.rpartition("-")
    return topic if part in ("key", "value") and not name_problem(topic) else None


class SubjectPermissions:
    """One caller's. Any user may read a subject that is no topic's, since others refer to those."""

    def __init__(self, security: "Security | None", request: SchemaCallRequest) -> None:
        self._security = security
        authorizer = None if security is None else security.authorizer
        self._access = Access(request.principal, request.host, request.trusted, authorizer)

    def may_read(self, subject: str) -> bool:
        topic = topic_of(subject) if self._access.authorizer else None
        return topic is None or self._access.sees_topic(topic)

    def require(self, operation: AclOperation, subject: str) -> None:
        """`operation` is the one that is needed if the subject is a topic's."""
        if topic := topic_of(subject):
            self._require(operation, ResourceType.TOPIC, topic)
        elif operation != AclOperation.DESCRIBE:
            self.require_operator()

    def require_operator(self) -> None:
        self._require(AclOperation.ALTER, ResourceType.CLUSTER, CLUSTER_NAME)

    def _require(self, operation: AclOperation, resource: ResourceType, name: str) -> None:
        if self._security is not None and not self._access.may(operation, resource, name):
            message = self._security.note_denial(self._access, operation, resource, name)
            raise RegistryError(RegistryCode.FORBIDDEN, message)
