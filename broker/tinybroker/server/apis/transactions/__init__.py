"""Producer ids and transactions."""

from typing import NamedTuple

from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.topic_creator import AutoTopicCreationManager


class MarkerParts(NamedTuple):
    """What writing a marker takes. The coordinator writes to this node's partitions with it."""

    clock: Clock
    tasks: Tasks
    replicas: ReplicaManager
    groups: GroupCoordinator


class TransactionParts(NamedTuple):
    clock: Clock
    metadata: MetadataCache
    topic_creator: AutoTopicCreationManager
    groups: GroupCoordinator
    transactions: TransactionCoordinator
    markers: MarkerParts
