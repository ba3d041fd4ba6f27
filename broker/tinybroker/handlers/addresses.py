"""The nodes as one client is told of them."""

from collections.abc import Callable

from tinybroker.config.address import Address
from tinybroker.config.listeners import is_local, is_wildcard
from tinybroker.handlers.call import Call
from tinybroker.metadata.image import Broker

Guide = Callable[[Call, int, Address, bool], Address]
"""Has the last word on a node's address, given its id and whether a setting chose the host."""


def address_for(call: Call, broker: Broker) -> Address | None:
    """Where this client reaches a node: on the listener that it came in on, if the node has it."""
    address = broker.endpoints.get(call.listener)
    if address is None:
        return None
    chosen = not is_wildcard(address.host)
    if not chosen:
        address = Address(_any_host(call, broker), address.port)
    guide = call.services.guide
    return address if guide is None else guide(call, broker.id, address, chosen)


def _any_host(call: Call, broker: Broker) -> str:
    """Any of that node's interfaces will do. The client has proved one of this machine's."""
    here = call.services.metadata.image.brokers.get(call.services.node_id)
    host = broker.address.host
    if is_local(host) or (here is not None and host == here.address.host):
        return call.local_address.host.removeprefix("::ffff:")
    return host


def reachable(call: Call) -> dict[int, Address]:
    """The live nodes that this client can dial, by id."""
    brokers = call.services.metadata.image.live_brokers()
    return {broker.id: address for broker in brokers if (address := address_for(call, broker))}


def controller_among(call: Call, nodes: dict[int, Address]) -> int:
    """Where to send admin requests. Any node takes them, so one stands in where need be."""
    leader = call.services.quorum.leader
    candidates = (-1 if leader is None else leader.node_id, call.services.node_id, *nodes)
    return next((node_id for node_id in candidates if node_id in nodes), -1)
