"""Produce: validating batches and appending them."""

from typing import NamedTuple

from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker.log.fetch.fetch_session_cache import FetchSessionCache
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.addresses import AdvertisedAddresses
from tinybroker.server.apis.produce.decompression_queue import DecompressionQueue
from tinybroker.server.apis.produce.producer_id_limit import ProducerIdLimit


class ProduceParts(NamedTuple):
    clock: Clock
    tasks: Tasks
    replicas: ReplicaManager
    fetch_sessions: FetchSessionCache
    addresses: AdvertisedAddresses
    decompression: DecompressionQueue
    transactions: TransactionCoordinator
    producer_ids: ProducerIdLimit
