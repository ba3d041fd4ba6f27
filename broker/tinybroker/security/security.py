"""A node's security, made from its settings as it starts."""

import asyncio
import logging
from collections.abc import Callable

from tinybroker.client.login import Login
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError
from tinybroker.errors import StartupError
from tinybroker.metadata.image import Image
from tinybroker.ports import Ports
from tinybroker.security.listener import ListenerPolicy, node_login
from tinybroker.security.users import Hasher

logger = logging.getLogger(__name__)


class Security:
    def __init__(self, config: BrokerConfig, ports: Ports, image: Callable[[], Image]) -> None:
        """Raises `StartupError`. Set `caught_up` once the image holds all users and ACLs."""
        self.caught_up = asyncio.Event()
        self._config = config
        self._image = image
        self.listeners: dict[str, ListenerPolicy] = {}
        hasher = Hasher(ports.workers)
        try:
            for name, _ in config.listeners:
                self.listeners[name] = ListenerPolicy(name, config, self._current_image, hasher)
            name = config.inter_broker_listener_name or config.inter_broker_listener
            self._to_brokers = node_login(config, name)
            name = next(iter(config.controller_listener_names), name)
            self._to_controllers = node_login(config, name)
        except ConfigError as error:
            raise StartupError(f"the listener {name}: {error}") from None

    def login_for(self, address: Address) -> Login | None:
        """Only a static list of voters leads to a listener other than the inter-broker one."""
        voters = self._config.controller_quorum_voters.values()
        is_broker_port = any(address.port == at.port for _, at in self._config.client_listeners)
        if address in voters or (
            not is_broker_port and any(address.port == v.port for v in voters)
        ):
            return self._to_controllers
        return self._to_brokers

    async def _current_image(self) -> Image:
        await self.caught_up.wait()
        return self._image()
