"""What an operation of the controller is given, and what it returns.

An operation is a pure function of its `Context`. It changes nothing: it returns records, which
are committed as one batch before its response is sent. A `KafkaError` from it writes nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Generic, NamedTuple, Protocol, TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.metadata.image import Image, PartitionKey
from tinybroker.metadata.records import Record

T = TypeVar("T")


class Nodes(Protocol):
    """What the controller knows of nodes beyond the image."""

    def directory_of(self, node_id: int) -> bytes | None:
        """Its directory id in the quorum's roster; None if it is no member."""

    def is_connected(self, node_id: int) -> bool:
        """Whether the connection that its last heartbeat came in on is still open."""

    def check_removal(self, node_id: int) -> None:
        """Raise `KafkaError` if the quorum cannot do without it."""


class Position(NamedTuple):
    """Where a replica's log ends. It holds for as long as `broker_epoch` and `leader_epoch` do."""

    last_epoch: int
    end_offset: int
    broker_epoch: int
    leader_epoch: int
    history: tuple[tuple[int, int], ...] = ()  # each epoch in the log, and its first offset


class Context(NamedTuple):
    image: Image  # after all earlier operations, committed or not
    config: BrokerConfig
    random: Random
    version: int  # of the request
    nodes: Nodes
    positions: Mapping[PartitionKey, Mapping[int, Position]]  # of leaderless partitions, by node


class Outcome(NamedTuple, Generic[T]):
    records: Sequence[Record]
    response: T


Operation = Callable[[Context], Outcome[T]]
