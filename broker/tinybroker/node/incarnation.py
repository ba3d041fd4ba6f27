"""One run of a node, from opening its directories to closing them."""

from collections.abc import Callable, Sequence

from tinybroker.client.channel import Dialer
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.handlers.api import Stage
from tinybroker.handlers.dispatch import Dispatcher
from tinybroker.handlers.inflation import Inflation
from tinybroker.handlers.services import Services
from tinybroker.network.server import Server
from tinybroker.node import system, wiring
from tinybroker.node.lifecycle import Lifecycle
from tinybroker.node.membership.membership import Membership
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.storage.store import LogStore


class Incarnation:
    def __init__(
        self,
        config: BrokerConfig,
        ports: Ports,
        *,
        max_open_files: int,
        on_crash: Callable[[BaseException], None],
    ) -> None:
        services = self.services = Services()
        services.ports = ports
        services.config = lambda: config
        services.tasks = Tasks(ports.clock, on_crash)
        services.dialer = Dialer(ports, services.tasks)
        services.store = LogStore(
            ports, services.tasks, lambda: services.config(), max_open_files=max_open_files
        )
        services.inflation = Inflation(ports.workers)
        self.dispatcher = Dispatcher(services)
        self.bound: dict[str, Address] = {}
        self._config = config
        self._server = Server(ports.network, self.dispatcher, system.connection_share())
        self.commons = self._server.commons
        self._membership: Membership | None = None
        self._lifecycle: Lifecycle | None = None
        self.ready = False

    async def bind(
        self,
        listeners: Sequence[tuple[str, Address]],
        *,
        join: Sequence[Address],
        may_found: bool,
        rejoin: Callable[[list[Address]], None],
    ) -> None:
        services = self.services
        wiring.secure(services)
        services.store.open()
        self._membership = services.membership = Membership(
            lambda: services.config(),
            services.ports,
            services.tasks,
            services.dialer,
            services.store,
            join=join,
            may_found=may_found,
            rejoin=rejoin,
        )
        for name, address in listeners:
            self.bound[name] = await self._server.listen(name, address)

    async def start(self) -> None:
        services, config = self.services, self._config
        advertised = {name: config.advertised(name, at.port) for name, at in self.bound.items()}
        host, port = advertised[config.inter_broker_listener]
        address = Address(host or system.own_host(), port)
        fixed_port = dict(config.listeners)[config.inter_broker_listener].port != 0
        identity = await services.membership.establish(address, fixed_port=fixed_port)
        wiring.wire(services, identity.node_id, identity.cluster_id)
        wiring.start_components(services)
        self.dispatcher.reach(Stage.WIRED)
        if "broker" in config.process_roles:
            endpoints = {name: advertised[name] for name, _ in config.client_listeners}
            self._lifecycle = Lifecycle(services, address=address, endpoints=endpoints)
            await self._lifecycle.start()
        await services.membership.settled()
        if services.security is not None:
            services.security.caught_up.set()
        self.ready = True
        self.dispatcher.reach(Stage.READY)

    async def shut_down(self, *, hand_over: bool) -> None:
        """Everything that a clean stop does before `abort`."""
        services, lifecycle = self.services, self._lifecycle
        if self.ready and hand_over and self._config.controlled_shutdown_enable:
            if lifecycle is not None:
                await lifecycle.hand_over()
            await services.quorum.resign()
        self._server.close()
        if lifecycle is not None:
            services.replicas.stop()
        await services.store.close(-1 if lifecycle is None else lifecycle.clean_epoch)

    def halt(self) -> None:
        """Nothing runs after this, but for work that a thread has already begun."""
        self.services.tasks.cancel_all()
        self._server.close()
        self.services.dialer.close()

    def release(self) -> None:
        """Close the files. No thread may be using them."""
        if self._membership is not None:
            self._membership.close()
        self.services.store.abort()
