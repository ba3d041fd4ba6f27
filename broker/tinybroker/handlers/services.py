"""The parts of a node that handlers may use."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinybroker.client.channel import Dialer
    from tinybroker.config.broker import BrokerConfig
    from tinybroker.controller.active import ActiveController
    from tinybroker.controller.enrolment import Enrolment
    from tinybroker.controller.link import ControllerLink
    from tinybroker.groups.coordinator import GroupCoordinator
    from tinybroker.handlers.addresses import Guide
    from tinybroker.handlers.inflation import Inflation
    from tinybroker.metadata.view import MetadataView
    from tinybroker.node.membership.membership import Membership
    from tinybroker.node.topic_creator import TopicCreator
    from tinybroker.ports import Ports
    from tinybroker.ports.tasks import Tasks
    from tinybroker.quorum.runtime import Quorum
    from tinybroker.replication.replicas import Replicas
    from tinybroker.security.security import Security
    from tinybroker.storage.store import LogStore
    from tinybroker.transactions.coordinator import TransactionCoordinator
    from tinybroker.transactions.producer_ids import ProducerIds


class Services:
    """Filled in as the node starts. An API's stage says which parts exist when it is served."""

    # From Stage.BOUND
    ports: "Ports"
    tasks: "Tasks"
    dialer: "Dialer"
    config: "Callable[[], BrokerConfig]"
    store: "LogStore"
    inflation: "Inflation"
    membership: "Membership"
    guide: "Guide | None" = None
    security: "Security | None" = None

    # From Stage.WIRED
    node_id: int = -1
    cluster_id: str = ""
    metadata: "MetadataView"
    quorum: "Quorum"
    enrolment: "Enrolment"
    active_controller: "ActiveController"
    controller: "ControllerLink"
    replicas: "Replicas"
    topics: "TopicCreator"
    groups: "GroupCoordinator"
    producer_ids: "ProducerIds"
    transactions: "TransactionCoordinator"
