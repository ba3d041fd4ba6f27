"""The nodes as one client is told of them."""

from tinybroker.config.address import Address
from tinybroker.config.listeners import is_local, is_wildcard
from tinybroker.handlers.call import Call
from tinybroker.metadata.image import Broker


def address_for(call: Call, broker: Broker) -> Address | None:
    """Where this client reaches a node: on the listener that it came in on, if the node has it."""
    address = broker.endpoints.get(call.listener)
    if address is None or not is_wildcard(address.host):
        return address
    # Any of that node's interfaces will do. The client has proved one of this machine's.
    here = call.services.metadata.image.brokers.get(call.services.node_id)
    host = broker.address.host
    if is_local(host) or (here is not None and host == here.address.host):
        host = call.local_address.host.removeprefix("::ffff:")
    return Address(host, address.port)


def reachable(call: Call) -> dict[int, Address]:
    """The live nodes that this client can dial, by id."""
    brokers = call.services.metadata.image.live_brokers()
    return {broker.id: address for broker in brokers if (address := address_for(call, broker))}


def controller_among(call: Call, nodes: dict[int, Address]) -> int:
    """Where to send admin requests. Any node takes them, so one stands in where need be."""
    leader = call.services.quorum.leader
    candidates = (-1 if leader is None else leader.node_id, call.services.node_id, *nodes)
    return next((node_id for node_id in candidates if node_id in nodes), -1)
