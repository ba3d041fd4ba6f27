"""The three layers of a node that knows its id, and the API families over them."""

from typing import TYPE_CHECKING

from tinybroker.controller.active import QuorumController
from tinybroker.controller.brokers.member_set_manager import MemberSetManager
from tinybroker.controller.link import ControllerLink
from tinybroker.controller.raft.driver import Quorum
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.registry import CoordinatorRegistry
from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.schemas.coordinator import SchemaCoordinator
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker.log.fetch.fetch_session_cache import FetchSessionCache
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer
from tinybroker.server.apis.addresses import AddressAdvisor, AdvertisedAddresses
from tinybroker.server.apis.admin import AdminParts
from tinybroker.server.apis.discovery import DiscoveryParts
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.inspection import InspectionParts
from tinybroker.server.apis.logs import LogParts
from tinybroker.server.apis.nodes import NodeParts
from tinybroker.server.apis.produce import ProduceParts
from tinybroker.server.apis.produce.decompression_queue import DecompressionQueue
from tinybroker.server.apis.produce.producer_id_limit import ProducerIdLimit
from tinybroker.server.apis.quorum import QuorumParts
from tinybroker.server.apis.quotas import QuotaParts
from tinybroker.server.apis.records import RecordParts
from tinybroker.server.apis.schemas import SchemaParts
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.apis.shared_results import SharedResults
from tinybroker.server.apis.topic_creator import AutoTopicCreationManager
from tinybroker.server.apis.transactions import MarkerParts, TransactionParts
from tinybroker.server.apis.transactions.write_txn_markers import write_marker
from tinybroker.server.network.request_context import RequestHandler
from tinybroker.server.node.hanging_transactions import HangingTransactionSweeper
from tinybroker.server.node.lifecycle import BrokerLifecycleManager

if TYPE_CHECKING:
    from tinybroker.server.security.security import Security


class Components:
    """Builds each component, and gives it just the others that it needs.

    Its attributes are for those above the node to read: the supervisor, metrics and the simulator.
    No component and no handler is given this object.
    """

    def __init__(
        self,
        cluster_id: str,
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        store: LogManager,
        metadata: MetadataCache,
        quorum: Quorum,
        security: "Security | None",
        advisor: AddressAdvisor | None,
    ) -> None:
        clock, config, node_id = ports.clock, metadata.broker_config, metadata.node_id
        self.cluster_id, self.node_id = cluster_id, node_id
        self.tasks, self.dialer = tasks, dialer
        self.store, self.metadata, self.quorum = store, metadata, quorum

        # The controller. It is built first, since the other two layers send it requests.
        member_sets = MemberSetManager(quorum, config, tasks)
        active = QuorumController(ports, tasks, dialer, quorum, metadata, member_sets)
        controller = ControllerLink(ports, tasks, dialer, quorum, metadata, active)
        self.active_controller, self.controller = active, controller
        topic_creator = AutoTopicCreationManager(controller, metadata, tasks, clock)
        self.topic_creator = topic_creator

        # The log
        replicas = ReplicaManager(node_id, ports, tasks, dialer, store, metadata, controller.call)
        self.replicas = replicas
        sessions = FetchSessionCache(
            ports,
            config,
            replicas.leader,
            replicas.replica,
            lambda node: node in metadata.image.brokers,
        )
        replicas.on_metadata_applied = sessions.metadata_changed
        self.lifecycle = BrokerLifecycleManager(
            ports, tasks, metadata, quorum, controller, store, replicas
        )

        # The coordinators
        host = CoordinatorHost(
            ports,
            tasks,
            metadata,
            dialer,
            controller.call,
            lambda marker: tasks.spawn_sliced(write_marker(markers, marker)),
        )
        self.coordinators = coordinators = CoordinatorRegistry(host)
        for each in coordinators:
            replicas.watch(each.TOPIC.name, each.runtime)
        groups, transactions = coordinators[GroupCoordinator], coordinators[TransactionCoordinator]
        markers: MarkerParts = MarkerParts(clock, tasks, replicas, groups)
        transaction_parts = TransactionParts(
            clock, metadata, topic_creator, groups, transactions, markers
        )
        self._hanging_transactions = HangingTransactionSweeper(transaction_parts, dialer)

        # The API families. Those for clients are served only once the node has caught up.
        if security is not None:
            security.follow_acls(metadata, sessions.permissions_changed)
        authorizer = None if security is None else security.fetch_authorizer
        addresses = AdvertisedAddresses(metadata, quorum, advisor)
        producer_ids = ProducerIdLimit(clock, store, config)
        decompression = DecompressionQueue(ports.workers)
        self.schemas = SchemaParts(
            host, quorum, topic_creator, coordinators[SchemaCoordinator], security
        )
        self._share = ShareParts(host, quorum, groups, replicas.leader, addresses, authorizer)
        self.early_families = {
            "nodes": NodeParts(metadata, quorum, member_sets, active, replicas, store),
            "quorum": QuorumParts(cluster_id, clock, tasks, dialer, metadata, quorum, controller),
        }
        self.client_families = {
            "discovery": DiscoveryParts(
                cluster_id, metadata, addresses, topic_creator, SharedResults(tasks)
            ),
            "produce": ProduceParts(
                clock,
                tasks,
                replicas,
                sessions,
                addresses,
                decompression,
                transactions,
                producer_ids,
            ),
            "records": RecordParts(tasks, metadata, replicas, sessions, addresses, authorizer),
            "logs": LogParts(metadata, store, replicas),
            "groups": GroupParts(clock, metadata, addresses, topic_creator, groups),
            "share": self._share,
            "transactions": transaction_parts,
            "schemas": self.schemas,
            "admin": AdminParts(clock, metadata, controller, quorum, dialer),
            "quotas": QuotaParts(metadata, quorum, dialer, controller),
        }

    def start(self) -> None:
        self.quorum.start()
        self.store.start()
        for each in self.coordinators:
            each.runtime.start()
        self._hanging_transactions.start()

    def inspection(self, handler: RequestHandler) -> InspectionParts:
        state = self.metadata, self.quorum, self.store, self.replicas
        groups = self.coordinators[GroupCoordinator]
        return InspectionParts(self.cluster_id, handler, *state, groups)

    async def catch_up(self) -> None:
        """Do now all the expiry, retention and compaction that is due."""
        for each in self.coordinators:
            await each.runtime.catch_up()
        await self._hanging_transactions.catch_up()
        await self._share.catch_up()
        await self.store.catch_up()
        await self.replicas.catch_up()
