"""The logs on this node's disks, whether it leads them or follows."""

from typing import NamedTuple

from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.metadata.cache import MetadataCache


class LogParts(NamedTuple):
    metadata: MetadataCache
    store: LogManager
    replicas: ReplicaManager
