"""What nodes ask each other. Clients are not told of these APIs."""

from typing import NamedTuple

from tinybroker.controller.active import QuorumController
from tinybroker.controller.brokers.member_set_manager import MemberSetManager
from tinybroker.controller.raft.driver import Quorum
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.metadata.cache import MetadataCache


class NodeParts(NamedTuple):
    metadata: MetadataCache
    quorum: Quorum
    member_sets: MemberSetManager
    active_controller: QuorumController
    replicas: ReplicaManager
    store: LogManager
