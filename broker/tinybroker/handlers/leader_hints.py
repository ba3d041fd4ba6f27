"""Telling a client that came to the wrong node where to go (KIP-951)."""

from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.handlers.addresses import address_for
from tinybroker.handlers.call import Call


class Hint(NamedTuple):
    node_id: int
    leader_epoch: int
    address: Address
    rack: str | None


def leader_hint(call: Call, topic: str | bytes, index: int) -> Hint | None:
    """`topic` is a name or an id."""
    image = call.services.metadata.image
    found = image.topics.get(topic) if isinstance(topic, str) else image.topics_by_id.get(topic)
    state = found and image.partition(found.id, index)
    broker = state and image.brokers.get(state.leader)
    address = broker and address_for(call, broker)
    if not state or not broker or not address:
        return None
    return Hint(broker.id, state.leader_epoch, address, broker.rack)
