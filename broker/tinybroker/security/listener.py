"""What one listener asks of its clients, and what this node presents to its like on others."""

from collections.abc import Awaitable, Callable

from tinybroker.client import tls
from tinybroker.client.login import Login
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.jaas import login_of, users_of
from tinybroker.config.setting import ConfigError
from tinybroker.metadata.image import Image
from tinybroker.security.principals import ANONYMOUS, MappingRules
from tinybroker.security.users import Hasher, Users


class ListenerPolicy:
    def __init__(
        self, name: str, config: BrokerConfig, image: Callable[[], Awaitable[Image]], hasher: Hasher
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
        for mechanism in own.sasl_enabled_mechanisms if "SASL" in protocol else ():
            jaas = config.of_listener(name, mechanism).sasl_jaas_config
            early = [each.removeprefix("User:") for each in config.super_users]
            early += (login_of(jaas, mechanism) or ())[:1]
            self.mechanisms[mechanism] = Users(users_of(jaas, mechanism), early, image, hasher)

        # Who this node is when it dials such a listener. None on those that only clients use.
        self.node_principal: str | None = None
        if name not in (config.inter_broker_listener, *config.controller_listener_names):
            return
        if self.mechanisms:
            _, user = _node_user(config, name)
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
    enabled = config.of_listener(listener).sasl_enabled_mechanisms
    setting, chosen = (
        "sasl.mechanism.inter.broker.protocol",
        config.sasl_mechanism_inter_broker_protocol,
    )
    if listener in config.controller_listener_names:
        setting, chosen = (
            "sasl.mechanism.controller.protocol",
            config.sasl_mechanism_controller_protocol,
        )
    if chosen and chosen not in enabled:
        raise ConfigError(f"{setting} is {chosen}, which sasl.enabled.mechanisms does not list")
    for mechanism in [chosen] if chosen else enabled:
        if user := login_of(config.of_listener(listener, mechanism).sasl_jaas_config, mechanism):
            return mechanism, user
    return chosen, None
