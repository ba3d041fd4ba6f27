"""What one listener asks of its clients, and what this node presents when it dials one."""

from collections.abc import Awaitable, Callable

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.jaas import login_of, users_of
from tinybroker.config.setting import ConfigError
from tinybroker.metadata.image import MetadataImage
from tinybroker.rpc import tls
from tinybroker.rpc.login import Login
from tinybroker.server.security.principals import ANONYMOUS, MappingRules
from tinybroker.server.security.users import PasswordHasher, Users


class ListenerPolicy:
    """A listener's TLS context, SASL mechanisms and limits before authentication."""

    def __init__(
        self,
        name: str,
        config: BrokerConfig,
        image: Callable[[], Awaitable[MetadataImage]],
        hasher: PasswordHasher,
    ) -> None:
        """Raises `ConfigError`."""
        own = config.of_listener(name)
        protocol = config.security_protocol(name) or ""
        client_auth = config.client_auth(name)
        self.name = name
        self.tls = tls.server_context(own, client_auth) if "SSL" in protocol else None
        self.rules = MappingRules(own.ssl_principal_mapping_rules)
        self.max_request_bytes = own.sasl_server_max_receive_size
        self.failure_delay_ms = config.connection_failed_authentication_delay_ms
        self.mechanisms: dict[str, Users] = {}
        for_nodes = name in (config.inter_broker_listener, *config.controller_listener_names)
        enabled = config.sasl_mechanisms(name)
        user = _node_user(config, name)[1] if for_nodes and enabled else None
        for mechanism in enabled:
            jaas = config.of_listener(name, mechanism).sasl_jaas_config
            # A `username` that no node presents here is no user, and is often a placeholder.
            node = dict([user] if user and user == login_of(jaas, mechanism) else [])
            early = [*node, *(each.removeprefix("User:") for each in config.super_users)]
            self.mechanisms[mechanism] = Users(node | users_of(jaas), early, image, hasher)

        # Who this node is when it dials such a listener. None on those that only clients use.
        self.node_principal: str | None = None
        if not for_nodes:
            return
        if self.mechanisms:
            self.node_principal = user and f"User:{user[0]}"
        elif client_auth != "none":
            self.node_principal = self.rules.principal(tls.own_certificate(own))
        else:
            self.node_principal = ANONYMOUS


def node_login(config: BrokerConfig, listener: str) -> Login | None:
    protocol = config.security_protocol(listener) or "PLAINTEXT"
    if protocol == "PLAINTEXT":
        return None
    mechanism, user = _node_user(config, listener) if "SASL" in protocol else ("", None)
    return Login(protocol, config.of_listener(listener), mechanism, user)


def _node_user(config: BrokerConfig, listener: str) -> tuple[str, tuple[str, str] | None]:
    enabled = config.sasl_mechanisms(listener)
    setting = "sasl.mechanism.inter.broker.protocol"
    chosen = config.sasl_mechanism_inter_broker_protocol
    if listener in config.controller_listener_names:
        setting = "sasl.mechanism.controller.protocol"
        chosen = config.sasl_mechanism_controller_protocol
    if chosen and chosen not in enabled:
        raise ConfigError(f"{setting} is {chosen}, but the listener offers {', '.join(enabled)}")
    for mechanism in [chosen] if chosen else enabled:
        if user := login_of(config.of_listener(listener, mechanism).sasl_jaas_config, mechanism):
            return mechanism, user
    return chosen, None
