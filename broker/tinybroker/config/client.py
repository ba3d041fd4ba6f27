"""How `connect` and the commands secure their connections, under the Java client's names."""

from collections.abc import Mapping

from tinybroker.config.jaas import login_of
from tinybroker.config.listeners import SECURITY_PROTOCOLS
from tinybroker.config.security_settings import MECHANISMS, TlsSettings, jaas, secret
from tinybroker.config.setting import ConfigError, as_text, choice, quote, string
from tinybroker.config.table import ConfigTable, suggestion


class ClientConfig(TlsSettings, ConfigTable):
    security_protocol = choice(*SECURITY_PROTOCOLS, read=str.upper)
    sasl_mechanism = choice(*MECHANISMS, read=str.upper)
    sasl_jaas_config = jaas()
    sasl_username = string()
    sasl_password = secret()

    @classmethod
    def parse(cls, settings: Mapping[str, object]) -> "ClientConfig":
        """Raises `ConfigError`."""
        given = {name: as_text(name, value) for name, value in settings.items()}
        given.pop("bootstrap.servers", None)
        values = {}
        for name, text in given.items():
            if name not in cls.SETTINGS:
                hint = suggestion(name, cls.SETTINGS)
                raise ConfigError(f"Unknown or unsupported client setting {quote(name)}{hint}")
            values[cls.SETTINGS[name].attribute] = cls.SETTINGS[name].parse(name, text)
        if "sasl.password" in given:
            values["sasl_password"] = given["sasl.password"]  # with any spaces at its ends
        config = cls._of(values, given)
        config._check()
        return config

    @property
    def login(self) -> tuple[str, str] | None:
        if self.sasl_username and self.sasl_password:
            return self.sasl_username, self.sasl_password
        return login_of(self.sasl_jaas_config, self.sasl_mechanism)

    def _check(self) -> None:
        protocol = self.security_protocol
        for name in self.given:
            family = name.partition(".")[0].upper()
            # Left unused, such a setting would promise a protection that is not there.
            if family != "SECURITY" and not self.is_set("security.protocol"):
                raise ConfigError(f"{name} is set, so security.protocol must be set too")
        if "SASL" in protocol and self.login is None:
            raise ConfigError(
                f"{protocol} needs sasl.username and sasl.password, or sasl.jaas.config with them"
            )
