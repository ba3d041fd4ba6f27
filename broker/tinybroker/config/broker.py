"""A node's settings as a whole: reading them, checking them, and what follows for a listener."""

import logging
from collections.abc import Mapping
from typing import Any

from tinybroker.config.address import Address
from tinybroker.config.broker_settings import (
    MIB,
    MINUTE,
    RACK_AWARE_SELECTOR,
    SECOND,
    STANDARD_AUTHORIZER,
    ControllerSettings,
    GroupSettings,
    HttpSettings,
    LogSettings,
    NetworkSettings,
    NodeSettings,
    QuorumSettings,
    QuotaSettings,
    ReplicationSettings,
    SecuritySettings,
    StorageSettings,
    TopicSettings,
    TransactionSettings,
)
from tinybroker.config.listeners import (
    Endpoint,
    is_local,
    is_wildcard,
)
from tinybroker.config.security_settings import (
    MECHANISMS,
    MISSING_MECHANISMS,
    TlsSettings,
    split_prefix,
)
from tinybroker.config.setting import (
    INT_MAX,
    ConfigError,
    Setting,
    as_text,
    split,
)
from tinybroker.config.share_settings import ShareSettings
from tinybroker.config.table import ConfigTable

__all__ = ["MIB", "MINUTE", "RACK_AWARE_SELECTOR", "STANDARD_AUTHORIZER", "BrokerConfig"]

logger = logging.getLogger(__name__)

# In each pair the first may not exceed the second.
_ORDERED = (
    ("broker.heartbeat.interval.ms", "broker.session.timeout.ms"),
    ("group.min.session.timeout.ms", "group.max.session.timeout.ms"),
    ("group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms"),
    ("group.share.heartbeat.interval.ms", "group.share.session.timeout.ms"),
    ("replica.fetch.wait.max.ms", "replica.socket.timeout.ms"),
)

# A node's longest turn, in which it answers nobody, grows with the cluster's partitions.
_STRETCHED = (
    "broker.session.timeout.ms",
    "controller.quorum.election.timeout.ms",
    "controller.quorum.fetch.timeout.ms",
    "controller.quorum.request.timeout.ms",
)
_PARTITIONS_PER_STRETCH = 2500


class BrokerConfig(
    NodeSettings,
    NetworkSettings,
    HttpSettings,
    TlsSettings,
    SecuritySettings,
    TopicSettings,
    LogSettings,
    StorageSettings,
    ReplicationSettings,
    QuotaSettings,
    ControllerSettings,
    QuorumSettings,
    GroupSettings,
    ShareSettings,
    TransactionSettings,
    ConfigTable,
):
    """All of a node's settings: the sections of rows, checked against each other, and frozen."""

    @classmethod
    def parse(cls, settings: Mapping[str, object]) -> "BrokerConfig":
        """Check text or Python values under Kafka's names. Raises `ConfigError`."""
        config = cls._build({n: v for n, v in settings.items() if not cls._is_excused(n, v)})
        config.check_dynamic()
        return config

    @classmethod
    def _is_excused(cls, name: str, value: object) -> bool:
        """An earlier release started with any value for the settings of quotas, so we must too."""
        if name in cls.SETTINGS and cls.SETTINGS[name].attribute in vars(QuotaSettings):
            try:
                cls.SETTINGS[name].parse(name, as_text(name, value))
            except ConfigError as error:
                logger.warning("%s. Its default applies", error)
                return True
        return False

    def with_overrides(self, overrides: Mapping[str, object]) -> "BrokerConfig":
        return self._build({**self.given, **overrides}) if overrides else self

    def for_partitions(self, count: int) -> "BrokerConfig":
        """With the default time-outs that suit a cluster of so many partitions."""
        factor = max(1, -(-count // _PARTITIONS_PER_STRETCH))
        rows = [self.SETTINGS[name] for name in _STRETCHED if not self.is_set(name)]
        changes = {row.attribute: factor * row.default for row in rows}
        if session_ms := changes.get("broker_session_timeout_ms"):
            changes["broker_session_timeout_ms"] = max(session_ms, self._least_session_ms())
        if changes.items() <= vars(self).items():
            return self
        return self._of(vars(self) | changes, self.given)

    def _least_session_ms(self) -> int:
        """Our default session would not outlast one late heartbeat. This is Kafka's proportion."""
        interval_ms = self.broker_heartbeat_interval_ms
        return min(interval_ms * 9 // 2, INT_MAX) if interval_ms > SECOND // 2 else 0

    def check_dynamic(self) -> None:
        """Kept out of `with_overrides`: what one node has accepted must load on all others."""
        self.require_order("log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms")

    @classmethod
    def _build(cls, settings: Mapping[str, object]) -> "BrokerConfig":
        given = {str(name): as_text(name, value) for name, value in settings.items()}
        parsed = {}
        for name, text in given.items():
            if name in cls.SETTINGS:
                parsed[name] = cls.SETTINGS[name].parse(name, text)
            elif (row := cls.row_of(name)) is not None:
                row.parse(name, text)
            else:
                from tinybroker.config.kafka_only import require_harmless

                require_harmless(name, text, cls.SETTINGS)
        values = {
            row.attribute: next(parsed[n] for n in (row.name, *row.synonyms) if n in parsed)
            for row in (cls.SETTINGS[name] for name in parsed)
        }
        if parsed.get("broker.id", -1) not in (-1, values.get("node_id")):
            raise ConfigError("node.id and broker.id are one setting, but have different values")
        config = cls._of(values, given)
        if config._least_session_ms():
            config = config.for_partitions(0)
        for lesser, greater in _ORDERED:
            config.require_order(lesser, greater)
        config._check_listeners()
        config._check_http_port()
        config._check_bootstrap_servers()
        return config

    @classmethod
    def row_of(cls, name: str) -> Setting[Any] | None:
        """The row of a setting, which may have a listener's prefix."""
        prefixed = split_prefix(name)
        return cls.SETTINGS.get(prefixed[2] if prefixed else name)

    def log_ignored(self) -> None:
        """Name, in one line, the settings that tune Kafka and have no effect here."""
        if ignored := [name for name in self.given if self.row_of(name) is None]:
            logger.info("Ignoring settings that only tune Apache Kafka: %s", ", ".join(ignored))

    def security_protocol(self, listener: str) -> str | None:
        unmapped = "PLAINTEXT" if listener in self.controller_listener_names else None
        return self.listener_security_protocol_map.get(listener, unmapped)

    @property
    def secured(self) -> bool:
        """Whether there is any TLS, SASL or authorizer."""
        names = [name for name, _ in self.listeners] + [self.brokers_listener]
        protocols = (self.security_protocol(name) or "PLAINTEXT" for name in names)
        return bool(self.authorizer_class_name) or any(p != "PLAINTEXT" for p in protocols)

    def of_listener(self, listener: str, mechanism: str = "") -> "BrokerConfig":
        """With the listener's prefixed settings in force."""
        return self.with_overrides(
            self._prefixed(listener, "") | self._prefixed(listener, mechanism)
        )

    def sasl_mechanisms(self, listener: str) -> tuple[str, ...]:
        """Those that a listener offers. With SASL, there is at least one."""
        if "SASL" not in (self.security_protocol(listener) or ""):
            return ()
        own = self._prefixed(listener, "").get("sasl.enabled.mechanisms")
        listed = self.sasl_enabled_mechanisms if own is None else split(own)
        if offered := tuple(name for name in listed if name in MECHANISMS):
            return offered
        prefix = "" if own is None else f"listener.name.{listener.lower()}."
        raise ConfigError(
            f"{prefix}sasl.enabled.mechanisms leaves {listener} only {', '.join(listed)}, "
            f"but the mechanisms here are {', '.join(MECHANISMS)}"
        )

    def client_auth(self, listener: str) -> str:
        """As in Kafka, a SASL_SSL listener asks for certificates only under its own prefix."""
        protocol = self.security_protocol(listener)
        own = "ssl.client.auth" in self._prefixed(listener, "")
        asks = protocol == "SSL" or (protocol == "SASL_SSL" and own)
        return self.of_listener(listener).ssl_client_auth if asks else "none"

    def log_exposure(self) -> None:
        """Warn of protection that is set up but not in use, and of listeners open to a network."""
        in_use = "".join(self.security_protocol(name) or "" for name, _ in self.listeners)
        for family in ("SSL", "SASL"):
            names = [n for n in self.given if family.lower() in n.split(".") and self.row_of(n)]
            if names and family not in in_use:
                logger.warning(
                    "%s is set, but none of this node's listeners uses %s", names[0], family
                )
        for name, address in self.listeners:
            protocol = self.security_protocol(name) or ""
            listed = self.of_listener(name).sasl_enabled_mechanisms if "SASL" in protocol else ()
            if missing := [each for each in listed if each in MISSING_MECHANISMS]:
                logger.warning("The listener %s cannot offer %s", name, " or ".join(missing))
            if not is_wildcard(address.host) and is_local(address.host):
                continue
            if "SASL" not in protocol and self.client_auth(name) != "required":
                logger.warning(
                    "The listener %s://%s asks for no authentication: whoever reaches it gets in",
                    name,
                    address,
                )

    def _prefixed(self, listener: str, mechanism: str) -> dict[str, str]:
        return {
            parts[2]: text
            for name, text in self.given.items()
            if (parts := split_prefix(name)) and parts[:2] == (listener, mechanism)
        }

    @property
    def client_listeners(self) -> tuple[Endpoint, ...]:
        """The listeners that clients are told of: all but the controller's."""
        return tuple(e for e in self.listeners if e.name not in self.controller_listener_names)

    @property
    def brokers_listener(self) -> str:
        """The inter-broker listener that the settings name, if any. A controller may lack it."""
        return self.inter_broker_listener_name or self.security_inter_broker_protocol

    @property
    def inter_broker_listener(self) -> str:
        """The name of the listener on which other nodes reach this one."""
        names = [listener.name for listener in self.client_listeners or self.listeners]
        chosen = self.brokers_listener
        # A controller may share its settings with brokers, whose listeners it lacks.
        if chosen and ("broker" in self.process_roles or chosen in names):
            return chosen
        return "PLAINTEXT" if "PLAINTEXT" in names else names[0]

    def advertised(self, listener: str, bound_port: int) -> Address:
        """What a listener tells others to dial. The host is empty where any of ours will do."""
        host, port = dict(self.advertised_listeners).get(listener) or dict(self.listeners)[listener]
        return Address("" if is_wildcard(host) else host, port or bound_port)

    def _check_listeners(self) -> None:
        names = [listener.name for listener in self.listeners]
        for index, (name, address) in enumerate(self.listeners):
            self._check_protocol(name)
            self.sasl_mechanisms(name)
            for other in self.listeners[:index]:
                same_family = (":" in address.host) == (":" in other.address.host)
                if address.port == other.address.port != 0 and same_family:
                    raise ConfigError(f"listeners: {other.name} and {name} have the same port")
        for name, address in self.advertised_listeners:
            if name not in names:
                raise ConfigError(
                    f"advertised.listeners names {name}, but listeners has only {', '.join(names)}"
                )
            if address.host and is_wildcard(address.host):
                raise ConfigError(
                    f"advertised.listeners cannot use {address.host}, which no client can dial: "
                    "give a host name or a routable address, or leave the host empty"
                )
        if self.inter_broker_listener not in names:
            raise ConfigError(
                f"inter.broker.listener.name is {self.inter_broker_listener!r}, "
                f"but listeners has only {', '.join(names)}"
            )
        known = (*names, *self.listener_security_protocol_map, *self.controller_listener_names)
        for setting in self.given:
            if (parts := split_prefix(setting)) and parts[0] not in known:
                raise ConfigError(f"{setting} is for {parts[0]}, but there is no such listener")
        if "broker" in self.process_roles and not self.client_listeners:
            raise ConfigError("listeners has none for clients: controller.listener.names has all")

    def _check_http_port(self) -> None:
        if self.http_port and not self.http_enable:
            raise ConfigError("http.port is set, but http.enable is false")
        if self.http_port and not self.client_listeners:
            raise ConfigError("http.port is set, but this node has no listener for clients")

    def _check_bootstrap_servers(self) -> None:
        own = [address for _, address in (*self.listeners, *self.advertised_listeners)]
        for server in self.controller_quorum_bootstrap_servers:
            on_own_port = any(server.port == address.port for address in own)
            if server not in own and not (is_local(server.host) and on_own_port):
                raise ConfigError(
                    f"controller.quorum.bootstrap.servers may name only this node, not "
                    f"{str(server)!r}: use --join or controller.quorum.voters to form a cluster"
                )

    def _check_protocol(self, listener: str) -> None:
        protocol = self.security_protocol(listener)
        if protocol is None:
            raise ConfigError(
                f"The listener {listener} has no security protocol: "
                f"add {listener}:PLAINTEXT to listener.security.protocol.map"
            )
