"""The subscriptions and assignments that consumers embed in the classic protocol's bytes."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.messages import ConsumerProtocolSubscription
from tinybroker_protocol.messages.consumer_protocol_assignment import (
    ConsumerProtocolAssignment,
    TopicPartition,
)

CONSUMER_PROTOCOL_TYPE = "consumer"

E = TypeVar("E", ConsumerProtocolSubscription, ConsumerProtocolAssignment)


def read_embedded(kind: type[E], data: bytes) -> E:
    """Raises `DecodeError`. Later versions only add fields, so they read as the newest known."""
    return kind.decode(data[2:], _version(data))


def subscribed_topics(subscription: bytes) -> list[str]:
    """Raises `DecodeError`. Reads no further than it must, since clients differ in the rest."""
    return ConsumerProtocolSubscription.decode(subscription[2:], 0).topics


def write_assignment(partitions: Mapping[str, Iterable[int]], subscription: bytes) -> bytes:
    """An assignment in the version that the member's `subscription` was written in."""
    version = _version(subscription)
    topics = [TopicPartition(topic=name, partitions=sorted(p)) for name, p in partitions.items()]
    body = ConsumerProtocolAssignment(assigned_partitions=topics).encode(version)
    return version.to_bytes(2) + body


def _version(data: bytes) -> int:
    version = int.from_bytes(data[:2], signed=True)
    if len(data) < 2 or version < 0:
        raise DecodeError("the consumer protocol's version is missing")
    return min(version, ConsumerProtocolSubscription.MAX_VERSION)
