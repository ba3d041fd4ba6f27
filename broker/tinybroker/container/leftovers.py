"""What becomes of the variables that this broker has no setting for.

What Kafka's images start with, we start with, unless that would be less safe than was asked for.
"""

import difflib
import re

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.kafka_only import UnknownSettingError, require_harmless
from tinybroker.config.security_settings import split_prefix
from tinybroker.config.setting import ConfigError
from tinybroker.config.table import suggestion
from tinybroker.container.variables import ContainerSettings

_WITHOUT_COUNTERPART = re.compile(
    r"(\w+\.)*opts|(jmx|log4j|tools\.log4j|zookeeper|heap|gc|debug)(\..*)?|home|version"
    r"|enable\.kraft|kraft\.(mode|version)|skip\.kraft\.storage\.init"
    r"|client\.(listener\.name|sasl\.mechanism)|(kafka\.)?metrics?\.reporters"
    r"|confluent\.(support|metrics?|balancer|license|telemetry|reporters|cluster\.link|tier)\..*"
    r"|broker\.id\.generation\.enable|reserved\.broker\.max\.id"
    r"|controller\.quorum\.auto\.join\.enable|group\.coordinator\.rebalance\.protocols"
)
# Of Kafka's settings that cannot be honoured, those that keep somebody out or hold a secret.
_GUARD = re.compile(
    r"(listener\.name\.[^.]+\.)?((ssl|sasl|security|principal|config\.providers)\b.*"
    r"|.*\.(sasl\..*|policy\.class\.name)|(.*\.)?connections\.max\.reauth\.ms|max\.connection.*)"
)
_SECURITY_WORDS = {"ssl", "sasl", "security", "authorizer", "super", "acl"}
_SECURITY_SETTINGS = (
    *(name for name in BrokerConfig.SETTINGS if _SECURITY_WORDS & set(name.split("."))),
    "tls.client.auth",
    "ssl.cipher.suites",
)
_NEAR = 0.88  # a slip of a letter or two, or one short word too few
_PREFIX = re.compile(r"listener\.name\.[^.]+\.((plain|scram-sha-\d+)\.)?")


def drop_leftovers(settings: ContainerSettings) -> None:
    """Leave out what can be safely ignored. Raises `ConfigError` for what cannot."""
    for name in [name for name in settings.values if name not in BrokerConfig.SETTINGS]:
        if _WITHOUT_COUNTERPART.fullmatch(name):
            settings.ignore(name)
        elif reason := _reason_to_ignore(settings, name):
            settings.take(name)
            settings.notes.append(f"Ignoring {settings.label(name)}{reason}")


def _reason_to_ignore(settings: ContainerSettings, name: str) -> str | None:
    if parts := split_prefix(name):
        listener, _, setting = parts
        names = settings.listener_names()
        if listener not in names:
            if setting == "ssl.client.auth" or difflib.get_close_matches(listener, names, 1, _NEAR):
                raise ConfigError(f"{name} is for {listener}, but there is no such listener")
            return f", since there is no listener {listener}"
        if BrokerConfig.row_of(name) is not None:
            return None
    try:
        require_harmless(name, settings.get(name), ())
    except UnknownSettingError:
        if re.fullmatch(r"listener\.name\..*\.max\.connections", name):
            raise ConfigError(f"{name} is not supported: set max.connections") from None
        reason = f", which is no setting{suggestion(name, BrokerConfig.SETTINGS)}"
    except ConfigError as error:
        if _GUARD.fullmatch(name):
            raise
        reason = f". {error}"
    else:
        return None
    if meant := _near_miss(name):
        raise ConfigError(
            f"{settings.label(name)} is no setting, but is close to the security setting {meant}. "
            "Correct it or remove it"
        )
    return reason


def _near_miss(name: str) -> str | None:
    """The security setting that was probably meant."""

    def letters(text: str) -> str:
        return re.sub(r"[^a-z0-9]", "", text)

    if re.fullmatch(r"(tls\..*|listener\..*\.ssl\.client)\.auth", name):  # for no listener here
        return "ssl.client.auth"
    by_letters = {letters(each): each for each in _SECURITY_SETTINGS}
    by_letters["sslclientauthentication"] = "ssl.client.auth"  # as a schema registry spells it
    found = difflib.get_close_matches(letters(_PREFIX.sub("", name))[:200], by_letters, 1, _NEAR)
    return by_letters[found[0]] if found else None
