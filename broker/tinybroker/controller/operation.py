"""What an operation of the controller is given, and what it returns.

An operation is a pure function of its `ControllerContext`. It changes nothing, but returns
records that are committed as one batch before its response is sent. A `KafkaError` from it
writes nothing.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from typing import Generic, NamedTuple, Protocol, TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.metadata.image import BrokerRegistration, MetadataImage, PartitionKey
from tinybroker.metadata.records import Record
from tinybroker_protocol.errors import ErrorCode, KafkaError

T = TypeVar("T")

ITEMS_PER_BATCH = 100  # topics, resources or users


class NodeView(Protocol):
    """What the controller knows of nodes beyond the image."""

    def directory_of(self, node_id: int) -> bytes | None:
        """Its directory id in the quorum's member set; None if it is no member."""

    def is_connected(self, node_id: int) -> bool:
        """Whether the connection that its last heartbeat came in on is still open."""

    def check_removal(self, node_id: int) -> None:
        """Raise `KafkaError` if the quorum cannot do without it."""


class ReplicaLogEnd(NamedTuple):
    """Where a replica's log ends. It holds for as long as `broker_epoch` and `leader_epoch` do."""

    last_epoch: int
    end_offset: int
    broker_epoch: int
    leader_epoch: int
    history: tuple[tuple[int, int], ...] = ()  # each epoch in the log, and its first offset
    high_watermark: int = 0


class ControllerContext(NamedTuple):
    """All that an operation may read."""

    image: MetadataImage  # after all earlier operations, committed or not
    config: BrokerConfig
    random: Random
    version: int  # of the request
    nodes: NodeView
    positions: Mapping[
        PartitionKey, Mapping[int, ReplicaLogEnd]
    ]  # of leaderless partitions, by node


class ControllerResult(NamedTuple, Generic[T]):
    """The records to commit, and the response to send once they are."""

    records: Sequence[Record]
    response: T


ControllerSteps = Generator[Sequence[Record], None, T]
"""An operation that is too long for one turn. Each yield is a batch, which may be empty.

Other operations run at each yield, and change the image. Any batch may be the last to be committed.
"""

Operation = Callable[[ControllerContext], ControllerResult[T] | ControllerSteps[T]]


def current_broker(image: MetadataImage, node_id: int, epoch: int) -> BrokerRegistration:
    """The broker that sent a request, unless a later registration has replaced the sender's."""
    broker = image.brokers.get(node_id)
    if broker is None or broker.epoch != epoch:
        raise KafkaError(
            ErrorCode.STALE_BROKER_EPOCH, f"Node {node_id} is not registered in epoch {epoch}."
        )
    return broker


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while some := list(islice(rest, ITEMS_PER_BATCH)):
        yield some
