"""Permission to fetch, which a session asks for whenever a partition or an ACL has moved."""

from collections.abc import Callable
from typing import NamedTuple

from tinybroker.config.acl_terms import Operation, ResourceType
from tinybroker.metadata.image import Image
from tinybroker.replication.leader import Leader
from tinybroker.replication.reading import FindLeader
from tinybroker.security.access import Access
from tinybroker_protocol.errors import ErrorCode, KafkaError


class Fetcher(NamedTuple):
    access: Access
    image: Callable[[], Image]
    note_denial: Callable[[Access, Operation, ResourceType, str], object]

    def guard(self, find_leader: FindLeader, as_follower: bool) -> FindLeader:
        if self.access.trusted or self.access.authorizer is None:
            return find_leader

        def find_if_allowed(topic: str | bytes, index: int, leader_epoch: int) -> Leader:
            if as_follower:
                allowed = self.access.may(Operation.CLUSTER_ACTION)
            elif isinstance(topic, str):
                allowed = self._may_read(topic)
            else:
                known = self.image().topics_by_id.get(topic)
                allowed = known is None or self._may_read(known.name)
            if not allowed:
                raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
            return find_leader(topic, index, leader_epoch)

        return find_if_allowed

    def _may_read(self, topic: str) -> bool:
        allowed = self.access.may(Operation.READ, ResourceType.TOPIC, topic)
        if not allowed:
            self.note_denial(self.access, Operation.READ, ResourceType.TOPIC, topic)
        return allowed
