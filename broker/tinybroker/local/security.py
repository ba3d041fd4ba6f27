"""The TLS and the users of a `Cluster`, as settings for its nodes and for its clients."""

import secrets
import shutil
import tempfile
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.jaas import write_jaas
from tinybroker.config.setting import ConfigError
from tinybroker.errors import ArgumentError, StartupError
from tinybroker.local.layout import LOOPBACK

if TYPE_CHECKING:
    from tinybroker.local.certificates import Authority

NODE_USER = "tinybroker-node"
_MAX_COMMON_NAME_BYTES = 64


def check_users(users: object) -> dict[str, str]:
    if not isinstance(users, Mapping) or not users:
        raise ArgumentError("users must be a dict of at least one name and its password")
    for name, password in users.items():
        if not all(isinstance(t, str) and t and "\0" not in t for t in (name, password)):
            raise ArgumentError(f"user {name!r} needs a name and a password that are non-empty str")
        if name == NODE_USER:
            raise ArgumentError(f"{NODE_USER!r} is the user that the nodes log in as")
    return dict(users)


class ClusterSecurity:
    """The certificates and passwords of one run of a cluster.

    `config` is the given one, with all that the nodes need added.
    """

    def __init__(self, config: BrokerConfig, tls: bool, users: Mapping[str, str]) -> None:
        self.protocol = ("SASL_" if users else "") + ("SSL" if tls else "PLAINTEXT")
        self._users = users
        self._password = secrets.token_hex(16)
        self._directory: str | None = None
        self._authority: Authority | None = None
        try:
            if tls:
                self._authority = self._new_authority()
            self.config = config.with_overrides(self._node_settings(config))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._directory is not None:
            shutil.rmtree(self._directory, ignore_errors=True)

    def own_settings(self) -> dict[str, str]:
        """With these the cluster's own client may do anything."""
        return self._settings(NODE_USER, self._password, next(iter(self._mechanisms), ""))

    def client_settings(self, user: str | None, mechanism: str | None) -> dict[str, str]:
        """Under the names that `connect` takes."""
        if not self._users:
            if mechanism is not None:
                raise ArgumentError("a mechanism needs a Cluster with users={...}")
            if user is not None and not self._asks_for_certificates:
                raise ArgumentError("a user needs a Cluster with users={...}, or with tls=True")
            if user is None and self.config.client_auth(self.protocol) == "required":
                user = "client"
            return self._settings(user, "", "")
        user = next(iter(self._users)) if user is None else user
        if user not in self._users:
            raise ArgumentError(f"there is no user {user!r}, only {', '.join(self._users)}")
        if mechanism not in (None, *self._mechanisms):
            raise ArgumentError(
                f"there is no mechanism {mechanism!r}, only {', '.join(self._mechanisms)}"
            )
        return self._settings(user, self._users[user], mechanism or self._mechanisms[0])

    @property
    def _mechanisms(self) -> tuple[str, ...]:
        return self.config.sasl_mechanisms(self.protocol)

    @property
    def _asks_for_certificates(self) -> bool:
        return self.config.client_auth(self.protocol) != "none"

    def _settings(self, user: str | None, password: str, mechanism: str) -> dict[str, str]:
        settings = {"security.protocol": self.protocol}
        if self._authority is not None:
            settings["ssl.truststore.location"] = self._authority.path
            if user is not None and self._asks_for_certificates:
                if (
                    not isinstance(user, str)
                    or not 0 < len(user.encode()) <= _MAX_COMMON_NAME_BYTES
                ):
                    raise ArgumentError(f"a certificate's name has 1 to 64 bytes, not {user!r}")
                settings["ssl.keystore.location"] = self._authority.issue(user)
        if user is not None and self._users:
            settings["sasl.mechanism"] = mechanism
            settings["sasl.username"], settings["sasl.password"] = user, password
        return settings

    def _new_authority(self) -> "Authority":
        try:
            from tinybroker.local.certificates import Authority
        except ImportError:
            raise StartupError(
                "tls=True makes certificates with the extra `tls`: pip install cryptography"
            ) from None
        self._directory = tempfile.mkdtemp(prefix="tinybroker-tls-")
        return Authority(self._directory)

    def _node_settings(self, config: BrokerConfig) -> dict[str, str]:
        settings = {"listeners": f"{self.protocol}://{LOOPBACK}:0"}  # each node has its own port
        principal = NODE_USER
        if self._authority is not None:
            settings["ssl.keystore.location"] = self._authority.issue(NODE_USER, for_node=True)
            settings["ssl.truststore.location"] = self._authority.path
        if self._users:
            options = {"username": NODE_USER, "password": self._password}
            options |= {f"user_{name}": password for name, password in self._users.items()}
            settings["sasl.jaas.config"] = write_jaas("PLAIN", options)
        for name in settings:
            if config.is_set(name):
                raise ConfigError(f"{name} cannot be set: a Cluster with tls or users chooses it")
        if not self._users:
            if not config.is_set("ssl.client.auth"):
                settings["ssl.client.auth"] = "requested"
            principal = self._certified_name(config.with_overrides(settings))
        settings["super.users"] = ";".join([*config.super_users, f"User:{principal}"])
        return settings

    def _certified_name(self, config: BrokerConfig) -> str:
        from tinybroker.rpc.tls import own_certificate
        from tinybroker.server.security.principals import MappingRules

        own = config.of_listener(self.protocol)
        asks = config.client_auth(self.protocol) != "none"
        rules = MappingRules(own.ssl_principal_mapping_rules)
        principal = rules.principal(own_certificate(own) if asks else None)
        if principal is None:
            raise ConfigError(f"ssl.principal.mapping.rules must match the nodes' CN={NODE_USER}")
        return principal.removeprefix("User:")
