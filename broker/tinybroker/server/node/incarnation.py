"""One run of a node, from opening its directories to closing them."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.lazy import LazyModule
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.log.storage.reserve import ReservingDisk
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.image import MetadataImage
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer
from tinybroker.server.apis.addresses import AddressAdvisor
from tinybroker.server.apis.api import Api
from tinybroker.server.apis.dispatch import Dispatcher, Route
from tinybroker.server.apis.handshake import HandshakeParts
from tinybroker.server.network.protocol_detector import HttpAcceptor
from tinybroker.server.network.socket_server import SocketServer
from tinybroker.server.node import system
from tinybroker.server.node.membership.membership import ClusterMembership

if TYPE_CHECKING:
    from tinybroker.coordinators import registry
    from tinybroker.server.apis.schemas import SchemaParts
    from tinybroker.server.http.gateway import LoadConsole
    from tinybroker.server.node.components import Components
else:  # a node listens before these are loaded: see `loading`
    registry = LazyModule("tinybroker.coordinators.registry")


class Incarnation:
    """A node's parts, and the order in which they start and stop.

    A node listens before it knows its id, since nodes find each other by asking. So it is built in
    two steps: here what needs no id, and in `start` the `Components`. Raises `StartupError`.
    """

    def __init__(
        self,
        config: BrokerConfig,
        ports: Ports,
        max_open_files: int,
        advisor: AddressAdvisor | None,
        rejoin: Callable[[list[Address]], None],
        on_crash: Callable[[BaseException], None],
        *,
        join: Sequence[Address],
        may_found: bool,
        supervised: bool,
        load_console: "LoadConsole | None",
    ) -> None:
        self.components: Components | None = None
        self.bound: dict[str, Address] = {}
        self.ready = False
        self._static_config = config
        self._is_broker = "broker" in config.process_roles
        directories = [*config.log_dirs, config.metadata_log_dir or config.log_dirs[0]]
        disk = ReservingDisk(ports.disk, directories, lambda topic: registry.is_internal(topic))
        self._disk = disk
        self._ports = ports = ports._replace(disk=disk, has_room=disk.has_room)
        self._advisor = advisor
        self._supervised = supervised
        self._load_console = load_console
        self._metadata: MetadataCache | None = None
        self.tasks = tasks = Tasks(ports.clock, on_crash)
        self._dialer = dialer = Dialer(ports, tasks)
        self._security = None
        make_route: Callable[[Api, Tasks], Route] = Route
        config.log_exposure()
        if config.secured:
            from tinybroker.server.apis.guards import GuardParts
            from tinybroker.server.apis.guards.route import GuardedRoute
            from tinybroker.server.security.security import Security

            self._security = Security(config, ports, self._image)
            dialer.login_for = self._security.login_for
            guards = GuardParts(self._security, self._config, self._image)
            make_route = partial(GuardedRoute, parts=guards)
        self._store = store = LogManager(ports, tasks, self._config, max_open_files=max_open_files)
        self.membership = ClusterMembership(
            config, ports, tasks, dialer, store, join=join, may_found=may_found, rejoin=rejoin
        )
        # The quorum's requests name whom they are for. All others must stay within the cluster.
        self._member_dialer = Dialer(ports, tasks, check_peer=self.membership.check_peer)
        self._member_dialer.login_for = dialer.login_for
        self.dispatcher = Dispatcher(ports.clock, tasks, self._image, make_route)
        self.dispatcher.register(handshake=HandshakeParts(self._identity, self.membership.hello))
        capacity = system.connection_share()
        self.server = SocketServer(
            ports, tasks, self._config, self.dispatcher, capacity, self._security
        )
        self._http: asyncio.Task[HttpAcceptor] | None = None
        self._started: asyncio.Future[tuple[MetadataCache, SchemaParts]] = asyncio.Future()
        if config.http_enable:
            self.server.load_http = self._load_http

    async def bind(self, listeners: Sequence[tuple[str, Address]]) -> None:
        def prepare(paths: list[str]) -> None:
            self.membership.check_directories(paths)
            self._disk.make_room_to_start()

        self._store.open(prepare)
        for name, address in listeners:
            self.bound[name] = await self.server.listen(name, address)
        if port := self._static_config.http_port:
            name, address = self._static_config.client_listeners[0]
            await self.server.listen(name, address._replace(port=port), only_http=True)

    async def start(self, load: Callable[[], None] | None) -> None:
        if load is not None:
            await self.membership.run_first(load)
        config = self._static_config
        advertised = {name: config.advertised(name, at.port) for name, at in self.bound.items()}
        host, port = advertised[config.inter_broker_listener]
        address = Address(host or system.own_host(), port)
        fixed_port = dict(config.listeners)[config.inter_broker_listener].port != 0
        fixed_port = fixed_port and not self._supervised
        identity = await self.membership.establish(address, fixed_port=fixed_port)
        node = self._build(identity.node_id, identity.cluster_id)
        node.start()
        self.tasks.spawn(self._disk.keep_filled(self._ports, lambda: self._image().partition_count))
        node.quorum.on_stale = lambda stale: self.dispatcher.withhold(
            ["quorum", *node.client_families] if stale else []
        )
        self.dispatcher.register(**node.early_families, inspection=node.inspection(self.dispatcher))
        if self._is_broker:
            endpoints = {name: advertised[name] for name, _ in config.client_listeners}
            await node.lifecycle.start(address, endpoints)
        await self.membership.confirm()
        if self._security is not None:
            self._security.caught_up.set()
        self.ready = True
        self.dispatcher.register(**node.client_families)
        self._started.set_result((node.metadata, node.schemas))

    async def shut_down(self, *, hand_over: bool) -> None:
        """Everything that a clean stop does before `abort`."""
        node = self.components
        if node and self.ready and hand_over and self._static_config.controlled_shutdown_enable:
            if self._is_broker:
                await node.lifecycle.hand_over()
            await node.quorum.resign()
        self.server.close()
        if node and self._is_broker:
            node.replicas.stop()
        await self._store.close(-1 if node is None else node.lifecycle.clean_epoch)

    def halt(self) -> None:
        """Nothing runs after this, but for work that a thread has already begun."""
        self.tasks.cancel_all()
        self.server.close()
        self._dialer.close()
        self._member_dialer.close()

    def release(self) -> None:
        """Close the files. No thread may be using them."""
        self.membership.close()
        self._store.abort()

    def _build(self, node_id: int, cluster_id: str) -> "Components":
        from tinybroker.server.node.components import Components

        ports, tasks, dialer, store = self._ports, self.tasks, self._member_dialer, self._store
        metadata = self._metadata = MetadataCache(
            node_id, self._static_config, ports.clock, registry.overrides_in_force
        )
        metadata.subscribe(lambda _: self._follow_quotas(metadata))
        quorum = self.membership.open_quorum(metadata)
        self.components = Components(
            cluster_id, ports, tasks, dialer, store, metadata, quorum, self._security, self._advisor
        )
        self.components.replicas.known_topics = self.membership.known_topics()
        return self.components

    def _follow_quotas(self, metadata: MetadataCache) -> None:
        """Requests pass the stage of quotas only while there are any."""
        stage = self.dispatcher.quotas
        if metadata.image.quotas and stage is None:
            from tinybroker.server.apis.quotas.throttling import ClientQuotaManager

            self.dispatcher.quotas = ClientQuotaManager(self._ports, self.tasks, metadata)
        elif stage is not None and not metadata.image.quotas:
            self.dispatcher.quotas = None
            stage.close()

    def _load_http(self) -> "asyncio.Task[HttpAcceptor]":
        if self._http is None:
            self._http = self.tasks.spawn(self._open_gateway())
        return self._http

    async def _open_gateway(self) -> HttpAcceptor:
        """Its modules take most of a tenth of a second to load, which is too long for the loop."""
        for module in ("connection", "gateway"):
            await self._ports.workers.run(
                partial(import_module, f"tinybroker.server.http.{module}")
            )
        from tinybroker.server.http.gateway import HttpGateway

        parts = self._ports, self.tasks, self.dispatcher, self._security
        return HttpGateway(*parts, self._started, self._load_console).accept

    # What exists before the node has an id reads these, which change when it gets one.

    def _config(self) -> BrokerConfig:
        return self._static_config if self._metadata is None else self._metadata.broker_config()

    def _image(self) -> MetadataImage:
        return MetadataImage() if self._metadata is None else self._metadata.image

    def _identity(self) -> tuple[str, int]:
        node = self.components
        return ("", -1) if node is None else (node.cluster_id, node.node_id)
