"""The cluster as of one offset in the metadata log. Equal offsets mean equal images."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.metadata.quotas import QuotaEntity

NO_LEADER = -1
CLUSTER_DEFAULT = ""
# What this release can read: each new stored format raises it. 1 added `__schema_registry`,
# and 2 client quotas and share groups.
FORMAT_LEVEL = 2

PartitionKey = tuple[bytes, int]
NodeIds = tuple[int, ...]


class BrokerRegistration(NamedTuple):
    """One run of a broker's process, as the controller recorded it. A restart raises `epoch`."""

    id: int
    epoch: int
    address: Address  # for other nodes
    endpoints: dict[str, Address]  # for clients, by listener
    rack: str | None = None
    fenced: bool = False
    shutting_down: bool = False  # fenced, for the rest of this epoch
    owed_share: bool = False  # new or emptied, and not yet given its share of the replicas
    incarnation_id: bytes = bytes(16)
    directory_ids: tuple[bytes, ...] = ()
    boot_id: str = ""
    min_isr: int = 0  # its static min.insync.replicas; 0 if that is not set
    format_level: int = 0  # at least: an older node drops it from what it records

    @property
    def live(self) -> bool:
        return not self.fenced


class PartitionState(NamedTuple):
    """A partition's replicas, leader and ISR; Kafka's `PartitionRegistration`.

    The ISR holds live replicas only, and is empty exactly while there is no leader.
    """

    replicas: NodeIds
    isr: NodeIds
    leader: int
    leader_epoch: int = 0
    partition_epoch: int = 0
    elr: NodeIds = ()  # dropped as the ISR fell below its minimum: they hold all that is committed
    last_known_elr: NodeIds = ()  # would be in `elr`, but stopped uncleanly
    adding: NodeIds = ()
    removing: NodeIds = ()
    offline: NodeIds = ()  # in a failed directory
    min_isr: int = 1  # in force, and at most the number of replicas
    default_min_isr: int = 1  # applies while no setting does, and never falls
    intact: NodeIds = ()  # those of `last_known_elr` whose page cache outlived the process
    wanted_replicas: int = 0  # it gains replicas up to this number as nodes join
    pinned: bool = False  # a user chose the replicas
    # No election after this leader epoch may have lost committed records. -1: it is not known.
    clean_since_epoch: int = -1

    @property
    def target(self) -> NodeIds:
        """The replicas once the reassignment, if there is one, is complete."""
        if not self.removing:
            return self.replicas
        return tuple(node for node in self.replicas if node not in self.removing)

    @property
    def original(self) -> NodeIds:
        """The replicas before the reassignment, if there is one."""
        if not self.adding:
            return self.replicas
        return tuple(node for node in self.replicas if node not in self.adding)

    @property
    def reassigning(self) -> bool:
        return bool(self.adding or self.removing)


class Acl(NamedTuple):
    """Types, operations and permissions are numbered as on the wire."""

    resource_type: int
    resource_name: str
    pattern_type: int
    principal: str
    host: str
    operation: int
    permission_type: int


class Credential(NamedTuple):
    """What SCRAM keeps of a password."""

    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes

    def __repr__(self) -> str:
        return f"Credential(iterations={self.iterations})"


class TopicImage:
    """A topic, with its partitions' states by index, and the settings that were set on it."""

    __slots__ = ("config", "grows_to", "id", "name", "partitions")

    def __init__(self, name: str, id: bytes, grows_to: int = 0) -> None:
        self.name = name
        self.id = id
        self.grows_to = grows_to
        self.partitions: list[PartitionState] = []
        self.config: dict[str, str] = {}

    def copy(self) -> "TopicImage":
        twin = TopicImage(self.name, self.id, self.grows_to)
        twin.partitions = list(self.partitions)
        twin.config = dict(self.config)
        return twin


class MetadataImage:
    """The brokers, topics, settings, ACLs, users and quotas as of `offset`.

    Only `replay` changes it. Its dictionaries are in the same order on every node.
    """

    def __init__(self) -> None:
        self.offset = 0
        self.brokers: dict[int, BrokerRegistration] = {}
        self.leaving: dict[int, None] = {}
        self.topics: dict[str, TopicImage] = {}
        self.topics_by_id: dict[bytes, TopicImage] = {}
        self.lookalikes: dict[str, tuple[str, ...]] = {}  # topics' names, by their collision key
        self.broker_configs: dict[str, dict[str, str]] = {}
        self.group_configs: dict[str, dict[str, str]] = {}
        self.acls: dict[Acl, None] = {}
        self.credentials: dict[str, dict[int, Credential]] = {}  # by user and mechanism
        self.quotas: dict[QuotaEntity, dict[str, float]] = {}
        self.next_producer_id = 0
        self.first_epochs: dict[str, int] = {}  # by the name of a deleted topic, oldest first
        self.first_epoch_of_any = 0  # covers the names that no longer fit in `first_epochs`
        self.preferred_counts: Counter[int] = Counter()  # partitions, by their first replica

    @property
    def partition_count(self) -> int:
        return self.preferred_counts.total()

    def live_address(self, node_id: int) -> Address | None:
        return self.brokers[node_id].address if self.is_live(node_id) else None

    def is_live(self, node_id: int) -> bool:
        broker = self.brokers.get(node_id)
        return broker is not None and not broker.fenced

    def live_brokers(self) -> list[BrokerRegistration]:
        return [broker for _, broker in sorted(self.brokers.items()) if not broker.fenced]

    def partition(self, topic_id: bytes, index: int) -> PartitionState | None:
        topic = self.topics_by_id.get(topic_id)
        return topic.partitions[index] if topic and 0 <= index < len(topic.partitions) else None

    def find_partition(self, name: str, index: int) -> PartitionState | None:
        topic = self.topics.get(name)
        return self.partition(topic.id, index) if topic else None

    def partitions(self) -> Iterator[tuple[TopicImage, int, PartitionState]]:
        for topic in self.topics.values():
            for index, state in enumerate(topic.partitions):
                yield topic, index, state

    def first_leader_epoch(self, topic_name: str) -> int:
        """Above every epoch of earlier topics of that name, which clients may remember."""
        return max(self.first_epochs.get(topic_name, 0), self.first_epoch_of_any)

    def copy(self) -> "MetadataImage":
        twin = MetadataImage()
        twin.offset = self.offset
        twin.brokers = dict(self.brokers)
        twin.leaving = dict(self.leaving)
        twin.topics = {name: topic.copy() for name, topic in self.topics.items()}
        twin.topics_by_id = {topic.id: topic for topic in twin.topics.values()}
        twin.lookalikes = dict(self.lookalikes)
        twin.broker_configs = {name: dict(each) for name, each in self.broker_configs.items()}
        twin.group_configs = {name: dict(each) for name, each in self.group_configs.items()}
        twin.acls = dict(self.acls)
        twin.credentials = {name: dict(each) for name, each in self.credentials.items()}
        twin.quotas = {entity: dict(each) for entity, each in self.quotas.items()}
        twin.next_producer_id = self.next_producer_id
        twin.first_epochs = dict(self.first_epochs)
        twin.first_epoch_of_any = self.first_epoch_of_any
        twin.preferred_counts = Counter(self.preferred_counts)
        return twin
