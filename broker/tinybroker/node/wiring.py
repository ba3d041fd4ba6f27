"""Connecting a node's components, once it knows who it is."""

from functools import partial

from tinybroker.config.topic_names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tinybroker.controller.active import ActiveController
from tinybroker.controller.enrolment import Enrolment
from tinybroker.controller.link import ControllerLink
from tinybroker.groups.coordinator import GroupCoordinator
from tinybroker.handlers.services import Services
from tinybroker.handlers.write_txn_markers import write_marker
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.view import MetadataView
from tinybroker.node.topic_creator import TopicCreator
from tinybroker.replication.replicas import Replicas
from tinybroker.transactions.coordinator import TransactionCoordinator
from tinybroker.transactions.producer_ids import ProducerIds


def secure(services: Services) -> None:
    config = services.config()
    config.log_exposure()
    if config.secured:
        from tinybroker.security.security import Security

        services.security = Security(config, services.ports, lambda: services.metadata.image)
        services.dialer.login_for = services.security.login_for


def wire(services: Services, node_id: int, cluster_id: str) -> None:
    ports, tasks, dialer = services.ports, services.tasks, services.dialer
    services.node_id, services.cluster_id = node_id, cluster_id
    metadata = services.metadata = MetadataView(node_id, services.config(), ports.clock)
    config = services.config = metadata.broker_config
    quorum = services.quorum = services.membership.open_quorum(
        metadata, holds_topics=lambda: bool(metadata.image.topics)
    )
    services.enrolment = Enrolment(quorum, config, tasks)
    active = ActiveController(dialer, quorum, metadata, services.enrolment)
    link = ControllerLink(dialer, quorum, metadata, active)
    services.active_controller, services.controller = active, link
    services.topics = TopicCreator(link, metadata, tasks, ports.clock)
    services.replicas = Replicas(node_id, ports, tasks, dialer, services.store, metadata, link.call)
    services.groups = GroupCoordinator(ports, tasks, metadata, config)
    services.replicas.watch(OFFSETS_TOPIC, services.groups.runtime)
    services.producer_ids = ProducerIds(node_id, tasks, link.call)
    services.transactions = TransactionCoordinator(
        dialer, metadata, services.producer_ids, partial(write_marker, services)
    )
    services.replicas.watch(TRANSACTIONS_TOPIC, services.transactions.runtime)
    if services.security is not None and (authorizer := services.security.authorizer):

        def follow_acls(delta: Delta) -> None:
            if delta.acls:
                authorizer.load(metadata.image.acls)
                services.replicas.sessions.permissions_changed()

        authorizer.load(metadata.image.acls)
        metadata.subscribe(follow_acls)


def start_components(services: Services) -> None:
    services.quorum.start()
    services.store.start()
    services.groups.start()
    services.transactions.start()


async def catch_up(services: Services) -> None:
    """Do now all the expiry, retention and compaction that is due."""
    await services.transactions.catch_up()
    await services.groups.catch_up()
    await services.store.catch_up()
