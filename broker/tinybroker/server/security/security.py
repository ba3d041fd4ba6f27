"""A node's security, made from its settings as it starts."""

import asyncio
import logging
from collections.abc import Callable

from tinybroker.config.acl_terms import AclOperation, ResourceType, title
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError, quote
from tinybroker.errors import StartupError
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import MetadataImage
from tinybroker.ports import Ports
from tinybroker.rpc.login import Login
from tinybroker.server.security.access import Access
from tinybroker.server.security.authorizer import Authorizer
from tinybroker.server.security.fetch_authorizer import FetchAuthorizer
from tinybroker.server.security.listener import ListenerPolicy, node_login
from tinybroker.server.security.principals import ANONYMOUS
from tinybroker.server.security.session import AuthenticationSession
from tinybroker.server.security.users import PasswordHasher

logger = logging.getLogger(__name__)

_LINES_PER_PERIOD, _PERIOD_MS = 20, 10_000


class Security:
    """The listeners' policies, the authorizer, this node's own logins and the log of denials."""

    def __init__(
        self, config: BrokerConfig, ports: Ports, image: Callable[[], MetadataImage]
    ) -> None:
        """Raises `StartupError`. Set `caught_up` once the image holds all users and ACLs."""
        self.caught_up = asyncio.Event()
        self._config = config
        self._image = image
        self._clock = ports.clock
        self._period, self._lines = 0, 0
        self.authorizer: Authorizer | None = None
        if config.authorizer_class_name:
            self.authorizer = Authorizer(config.allow_everyone_if_no_acl_found)
        self.listeners: dict[str, ListenerPolicy] = {}
        hasher = PasswordHasher(ports.workers)
        try:
            for name, _ in config.listeners:
                self.listeners[name] = ListenerPolicy(name, config, self._current_image, hasher)
            name = config.brokers_listener or config.inter_broker_listener
            self._to_brokers = node_login(config, name)
            name = next(iter(config.controller_listener_names), name)
            self._to_controllers = node_login(config, name)
        except ConfigError as error:
            raise StartupError(f"the listener {name}: {error}") from None

    def access(self, principal: str, host: str, policy: ListenerPolicy) -> Access:
        """Whoever has this node's own identity is a node, unless ACLs are on and that is nobody."""
        is_node = principal == policy.node_principal
        if principal == ANONYMOUS and self.authorizer is not None:
            is_node = False
        return Access(
            principal, host, is_node or principal in self._config.super_users, self.authorizer
        )

    def fetch_authorizer(self, session: AuthenticationSession | None) -> FetchAuthorizer:
        assert session is not None and session.access is not None
        return FetchAuthorizer(session.access, self._image, self.note_denial)

    def follow_acls(self, metadata: MetadataCache, on_change: Callable[[], object]) -> None:
        """Keep the authorizer up to date with the ACLs in the metadata."""
        if (authorizer := self.authorizer) is None:
            return

        def follow(delta: MetadataDelta) -> None:
            if delta.acls:
                authorizer.update(delta.acls, metadata.image.acls)
                on_change()

        authorizer.update(metadata.image.acls, metadata.image.acls)
        metadata.subscribe(follow)

    def is_reserved(self, principal: str) -> bool:
        own = (policy.node_principal for policy in self.listeners.values())
        return principal in (*own, *self._config.super_users)

    def note_denial(
        self, access: Access, operation: AclOperation, resource: ResourceType, name: str
    ) -> str:
        """Log it, and return what the client is told."""
        lacks = f"{quote(access.principal)} lacks {title(operation)} on the {title(resource)}"
        if operation != AclOperation.CLUSTER_ACTION:
            self._log(logging.INFO, f"{lacks} {quote(name)}", access)
        else:
            lacks += ". If it is a node, list it in super.users"
            self._log(logging.WARNING, lacks, access)
        return f"{lacks}."

    def note_early(self, access: Access) -> str:
        text = (
            f"{quote(access.principal)} has to wait until this node has loaded the ACLs. "
            "If it is a node, list it in super.users"
        )
        self._log(logging.WARNING, text, access)
        return f"{text}."

    def _log(self, level: int, text: str, access: Access) -> None:
        period = self._clock.monotonic_ms() // _PERIOD_MS
        self._period, self._lines = period, (self._lines if period == self._period else 0) + 1
        if self._lines <= _LINES_PER_PERIOD:
            logger.log(level, "Denied a request from %s: %s", access.host, text)

    def login_for(self, address: Address) -> Login | None:
        """Only a static list of voters leads to a listener other than the inter-broker one."""
        voters = self._config.controller_quorum_voters.values()
        is_broker_port = any(address.port == at.port for _, at in self._config.client_listeners)
        if address in voters or (
            not is_broker_port and any(address.port == v.port for v in voters)
        ):
            return self._to_controllers
        return self._to_brokers

    async def _current_image(self) -> MetadataImage:
        await self.caught_up.wait()
        return self._image()
