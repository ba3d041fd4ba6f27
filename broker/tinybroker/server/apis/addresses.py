"""The nodes' addresses, as one client is told of them."""

from collections.abc import Callable
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.config.listeners import is_local, is_wildcard
from tinybroker.controller.raft.driver import Quorum
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.image import BrokerRegistration
from tinybroker.server.network.request_context import RequestContext

AddressAdvisor = Callable[[RequestContext, MetadataCache, int, Address, bool], Address]
"""Has the last word on a node's address, given its id and whether a setting chose the host."""


class LeaderHint(NamedTuple):
    node_id: int
    leader_epoch: int
    address: Address
    rack: str | None


class AdvertisedAddresses:
    """Tells a client where to dial: always on the listener that it came in on."""

    def __init__(
        self, metadata: MetadataCache, quorum: Quorum, advisor: AddressAdvisor | None
    ) -> None:
        self._metadata = metadata
        self._quorum = quorum
        self._advisor = advisor

    def address_for(self, context: RequestContext, broker: BrokerRegistration) -> Address | None:
        """Where this client reaches a node, or None if the node lacks its listener."""
        address = broker.endpoints.get(context.listener)
        if address is None:
            return None
        chosen = not is_wildcard(address.host)
        if not chosen:
            address = Address(self._any_host(context, broker), address.port)
        if self._advisor is None:
            return address
        return self._advisor(context, self._metadata, broker.id, address, chosen)

    def reachable(self, context: RequestContext) -> dict[int, Address]:
        """The live nodes that this client can dial, by id."""
        brokers = self._metadata.image.live_brokers()
        return {
            each.id: address for each in brokers if (address := self.address_for(context, each))
        }

    def controller_among(self, nodes: dict[int, Address]) -> int:
        """Where to send admin requests. Any node takes them, so one stands in where need be."""
        leader = self._quorum.leader
        candidates = (-1 if leader is None else leader.node_id, self._metadata.node_id, *nodes)
        return next((node_id for node_id in candidates if node_id in nodes), -1)

    def leader_hint(
        self, context: RequestContext, topic: str | bytes, index: int
    ) -> LeaderHint | None:
        """Where a client that came to the wrong node should go (KIP-951), by topic name or id."""
        image = self._metadata.image
        found = image.topics.get(topic) if isinstance(topic, str) else image.topics_by_id.get(topic)
        state = found and image.partition(found.id, index)
        broker = state and image.brokers.get(state.leader)
        address = broker and self.address_for(context, broker)
        if not state or not broker or not address:
            return None
        return LeaderHint(broker.id, state.leader_epoch, address, broker.rack)

    def _any_host(self, context: RequestContext, broker: BrokerRegistration) -> str:
        """Any of that node's interfaces will do. The client has proved one of this machine's."""
        here = self._metadata.image.brokers.get(self._metadata.node_id)
        host = broker.address.host
        if is_local(host) or (here is not None and host == here.address.host):
            return context.local_address.host.removeprefix("::ffff:")
        return host
