"""Permission to fetch, which a fetch session checks whenever a partition or an ACL changes."""

from collections.abc import Callable
from typing import NamedTuple

from tinybroker.config.acl_terms import AclOperation, ResourceType
from tinybroker.log.fetch.fetch_session import FindReplica, Replica
from tinybroker.metadata.image import MetadataImage
from tinybroker.server.security.access import Access
from tinybroker_protocol.errors import ErrorCode, KafkaError


class FetchAuthorizer(NamedTuple):
    """Checks a fetch session's partitions, which an incremental request does not name."""

    access: Access
    image: Callable[[], MetadataImage]
    note_denial: Callable[[Access, AclOperation, ResourceType, str], object]

    def guard(self, find: FindReplica, as_follower: bool) -> FindReplica:
        if self.access.trusted or self.access.authorizer is None:
            return find

        def find_if_allowed(topic: str | bytes, index: int, leader_epoch: int) -> Replica:
            if as_follower:
                allowed = self.access.may(AclOperation.CLUSTER_ACTION)
            elif isinstance(topic, str):
                allowed = self._may_read(topic)
            else:
                known = self.image().topics_by_id.get(topic)
                allowed = known is None or self._may_read(known.name)
            if not allowed:
                raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
            return find(topic, index, leader_epoch)

        return find_if_allowed

    def _may_read(self, topic: str) -> bool:
        allowed = self.access.may(AclOperation.READ, ResourceType.TOPIC, topic)
        if not allowed:
            self.note_denial(self.access, AclOperation.READ, ResourceType.TOPIC, topic)
        return allowed
