"""What the console asks of nodes. Clients are not told of these APIs."""

from typing import NamedTuple

from tinybroker.controller.raft.driver import Quorum
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.metadata.cache import MetadataCache
from tinybroker.server.network.request_context import RequestHandler


class InspectionParts(NamedTuple):
    cluster_id: str
    handler: RequestHandler
    metadata: MetadataCache
    quorum: Quorum
    store: LogManager
    replicas: ReplicaManager
    groups: GroupCoordinator
