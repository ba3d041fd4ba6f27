"""What a client is told to dial, given on which side of Docker's network it stands."""

import ipaddress
import logging
import os
import sys
from enum import Enum
from ipaddress import IPv4Address, IPv4Network
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.config.listeners import is_local
from tinybroker.metadata.cache import MetadataCache
from tinybroker.server.network.request_context import RequestContext

logger = logging.getLogger(__name__)

# What the kernel or the firmware says in the virtual machines of Docker Desktop and its like.
_VIRTUAL_MACHINES = ("linuxkit", "microsoft", "-virt\n", "apple virtualization")
_ALL_USERS = ["0", "0", "4294967295"]


class ClientLocation(Enum):
    """Where a client is, as seen from this container."""

    INSIDE = "this container"
    NEIGHBOUR = "another container"
    HOST = "the host"
    FAR = "another machine"


class ContainerNetwork(NamedTuple):
    """The networks that this container is on, and the gateways out of them."""

    networks: tuple[IPv4Network, ...]
    gateways: tuple[IPv4Address, ...]
    routable: bool  # whether the host can dial a container's own address

    @classmethod
    def observe(cls, root: str = "/") -> "ContainerNetwork":
        def read(path: str) -> str:
            try:
                with open(os.path.join(root, path), errors="replace") as file:
                    return file.read().lower()
            except OSError:
                return ""

        def address(word: str) -> IPv4Address:
            return IPv4Address(int(word, 16).to_bytes(4, sys.byteorder))

        routes = [line.split() for line in read("proc/net/route").splitlines()[1:]]
        networks = [
            IPv4Network(f"{address(route[1])}/{address(route[7])}")
            for route in routes
            if not int(route[2], 16) and int(route[7], 16)
        ]
        gateways = [address(route[2]) for route in routes if int(route[2], 16)]
        machine = read("proc/sys/kernel/osrelease") + read("sys/class/dmi/id/product_name")
        rootless = read("proc/self/uid_map").split() not in ([], _ALL_USERS)
        hidden = rootless or any(mark in machine for mark in _VIRTUAL_MACHINES)
        return cls(tuple(networks), tuple(gateways), not hidden)

    def locate(self, client_host: str, local_host: str) -> ClientLocation:
        client = ipaddress.ip_address(client_host or local_host)  # it may have hung up
        if client.is_loopback:
            return ClientLocation.INSIDE
        if client in self.gateways:
            return ClientLocation.HOST
        if str(client) == local_host:  # a rootless engine forwards ports from within
            return ClientLocation.INSIDE if self.routable else ClientLocation.HOST
        if client.version == 6 or any(client in network for network in self.networks):
            return ClientLocation.NEIGHBOUR
        return ClientLocation.FAR if self.routable else ClientLocation.HOST


class ContainerAddressAdvisor:
    """Corrects a default address that clients cannot reach, and warns once of a configured one."""

    def __init__(self, network: ContainerNetwork) -> None:
        self._network = network
        self._explained: set[tuple[str, ClientLocation]] = set()

    def __call__(
        self,
        call: RequestContext,
        metadata: MetadataCache,
        node_id: int,
        address: Address,
        chosen: bool,
    ) -> Address:
        location = self._network.locate(call.client_host, call.local_address.host)
        alone = len(metadata.image.brokers) == 1
        if not chosen and location is ClientLocation.HOST and not self._network.routable and alone:
            address = address._replace(host="localhost")
        if node_id == metadata.node_id and (call.listener, location) not in self._explained:
            problem = self._problem(location, call.listener, address, chosen)
            if problem is not None:
                self._explained.add((call.listener, location))
                logger.warning(
                    "A client at %s, on %s, is told to go to %s. %s",
                    *(call.client_host, location.value, address, problem),
                )
        return address

    def _problem(
        self, location: ClientLocation, listener: str, address: Address, chosen: bool
    ) -> str | None:
        def advertise(host: str) -> str:
            return f"put {listener}://{host}:PUBLISHED_PORT in KAFKA_ADVERTISED_LISTENERS"

        if location is ClientLocation.NEIGHBOUR and is_local(address.host):
            return (
                "That is its own container. Have it use a listener that has this container's "
                "name in KAFKA_ADVERTISED_LISTENERS, such as DOCKER://kafka:29092"
            )
        if location is ClientLocation.FAR and (is_local(address.host) or not chosen):
            return f"It is unlikely to get there: {advertise('NAME_OF_THE_HOST')}"
        if location is ClientLocation.HOST and not chosen and not self._network.routable:
            return f"If that is not the published port, {advertise('localhost')}"
        is_bare_name = not is_local(address.host) and not {".", ":"} & set(address.host)
        if location is ClientLocation.HOST and chosen and is_bare_name:
            return f"If only containers know that name, {advertise('localhost')}"
        return None
