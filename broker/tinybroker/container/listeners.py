"""The listeners and peers of a container's node, where its settings leave them open."""

import re
import socket

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.listeners import Endpoint, is_local, is_wildcard, read_addresses
from tinybroker.config.setting import ConfigError
from tinybroker.container.variables import ContainerSettings
from tinybroker.server.node.system import own_host

_CLIENT_PORT, _CONTROLLER_PORT = 9092, 9093
_VOTERS = "controller.quorum.voters"
_SERVERS = "controller.quorum.bootstrap.servers"


def derive_listeners(settings: ContainerSettings) -> None:
    """Without `listeners`, listen on every interface at each port that is advertised."""
    host, port = settings.take("advertised.host.name"), settings.take("advertised.port")
    own_port = settings.take("port") or _CLIENT_PORT
    if (host or port) and not settings.get("advertised.listeners"):
        origin = settings.origin("advertised.port" if port else "advertised.host.name")
        settings.set("advertised.listeners", f"PLAINTEXT://{host}:{port or own_port}", origin)
        settings.values.setdefault("listeners", f"PLAINTEXT://:{own_port}")
    if settings.get("listeners"):
        return
    controllers = settings.parsed("controller.listener.names")
    ports = {name: address.port for name, address in settings.parsed("advertised.listeners")}
    roles = settings.parsed("process.roles")
    if ("broker" in roles or not controllers) and ports.keys() <= set(controllers):
        ports["PLAINTEXT"] = own_port
    if "controller" in roles and controllers:
        node_id = settings.parsed("node.id" if settings.get("node.id") else "broker.id")
        listed = settings.parsed(_VOTERS).get(node_id)
        ports.setdefault(controllers[0], listed.port if listed else _CONTROLLER_PORT)
    listeners = ",".join(f"{name}://:{port}" for name, port in ports.items())
    source = settings.origins.get("advertised.listeners") or settings.origins.get("port")
    settings.set("listeners", listeners, source)


def find_peers(settings: ContainerSettings, join: str) -> list[Address]:
    """The nodes to join, after turning Kafka's other ways to name controllers into voters."""
    if initial := settings.take("initial.controllers"):  # Bitnami's: ID@HOST:PORT:DIRECTORY
        voters = re.sub(r"(:\d+):[\w-]+", r"\1", initial)
        if not settings.get(_VOTERS):
            settings.set(_VOTERS, voters, settings.origin("initial.controllers"))
    try:
        peers = list(read_addresses(join))
        if not all(peer.host and peer.port for peer in peers):
            raise ValueError("each node needs a host and a port")
    except ValueError as error:
        raise ConfigError(f"TINYBROKER_JOIN: {error}") from None
    servers = settings.parsed(_SERVERS)
    settings.take(_SERVERS)
    if not settings.get(_VOTERS):
        others = [server for server in servers if not _is_this_node(server, settings)]
        if others and len(others) < len(servers):
            raise ConfigError(
                f"{settings.origin(_SERVERS)} does not say which node is to found the cluster: "
                "set KAFKA_CONTROLLER_QUORUM_VOTERS to ID@HOST:PORT of each controller"
            )
        peers += others
        if not peers and any(name.startswith("zookeeper.") for name in settings.values):
            settings.notes.append(
                "ZooKeeper is not used, so this node is a cluster of one, and nodes will not find "
                "each other that way. For a cluster, set KAFKA_CONTROLLER_QUORUM_VOTERS to "
                "ID@HOST:PORT of each node"
            )
    return peers


def listener_warnings(config: BrokerConfig, peers: list[Address]) -> list[str]:
    """What is plainly wrong with the listeners before any client has come."""
    found = [
        f"{listener} takes connections only from inside this container. For others, write "
        f"{Endpoint(listener.name, Address('0.0.0.0', listener.address.port))} in KAFKA_LISTENERS"
        for listener in config.client_listeners
        if all(_is_loopback(each.address.host) for each in config.client_listeners)
    ]
    others = [at for node, at in config.controller_quorum_voters.items() if node != config.node_id]
    name = config.inter_broker_listener
    advertised = config.advertised(name, dict(config.listeners)[name].port)
    if _is_loopback(advertised.host) and not all(is_local(at.host) for at in (*others, *peers)):
        found.append(
            f"Other nodes are told to reach this one at {advertised}, which is their own "
            f"container. Give {name} this container's name in KAFKA_ADVERTISED_LISTENERS, or name "
            "another listener in KAFKA_INTER_BROKER_LISTENER_NAME"
        )
    return found


def _is_loopback(host: str) -> bool:
    return is_local(host) and not is_wildcard(host)


def _is_this_node(server: Address, settings: ContainerSettings) -> bool:
    own = [at for _, at in settings.parsed("listeners") + settings.parsed("advertised.listeners")]
    if all(server.port != address.port for address in own):
        return False
    if is_local(server.host) or server.host in (address.host for address in own):
        return True
    try:
        return socket.gethostbyname(server.host) == own_host()
    except (OSError, UnicodeError):
        return False
