"""`kafka-configs`: the settings of topics, brokers and groups. Those of users are in `quotas`."""

import re
import sys
from typing import Any

import click

from tinybroker.client import groups, topics
from tinybroker.client.session import ClientSession
from tinybroker.config.description import ConfigSource, Resource
from tinybroker.config.properties import read_properties
from tinybroker.container.scripts import quotas
from tinybroker.container.scripts.common import flags, one_of, with_cluster
from tinybroker.errors import ArgumentError, check
from tinybroker.local.terminal import say
from tinybroker_protocol.codec import Request
from tinybroker_protocol.messages.describe_configs_request import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)

_RESOURCES = {"topic": Resource.TOPIC, "broker": Resource.BROKER, "group": Resource.GROUP}
_TYPES = (*_RESOURCES, "user", "client")
_SOURCES = {
    ConfigSource.TOPIC: "DYNAMIC_TOPIC_CONFIG",
    ConfigSource.NODE: "DYNAMIC_BROKER_CONFIG",
    ConfigSource.CLUSTER: "DYNAMIC_DEFAULT_BROKER_CONFIG",
    ConfigSource.STATIC: "STATIC_BROKER_CONFIG",
    ConfigSource.DEFAULT: "DEFAULT_CONFIG",
    ConfigSource.GROUP: "DYNAMIC_GROUP_CONFIG",
}
_OWN = {"topic": ConfigSource.TOPIC, "broker": ConfigSource.NODE, "group": ConfigSource.GROUP}
_SET, _DELETE = 0, 1
_PAIR = re.compile(r"\s*([^=,\s]+)\s*=\s*(?:\[([^\]]*)\]|([^,]*))\s*(?:,|\Z)")


@click.command()
@flags("describe", "alter", "all", "broker-defaults", "user-defaults", "client-defaults")
@click.option("--entity-type", multiple=True, type=click.Choice([f"{each}s" for each in _TYPES]))
@click.option("--entity-name", multiple=True)
@click.option("--entity-default", count=True)
@click.option("--topic")
@click.option("--broker")
@click.option("--group")
@click.option("--user")
@click.option("--client")
@click.option("--add-config", metavar="KEY=VALUE,KEY=[A,B],...")
@click.option("--add-config-file", metavar="FILE")
@click.option("--delete-config", multiple=True, metavar="KEY,...")
@with_cluster
def command(session: ClientSession, **options: Any) -> None:
    """Describe or alter settings, users' SCRAM credentials, and clients' quotas."""
    entity = _entity(options)
    of_clients = entity.keys() <= {"user", "client"}
    if not entity or (len(entity) > 1 and not of_clients):
        raise click.UsageError("Give one --entity-type, or users and clients together.")
    (kind, name), *_ = entity.items()
    if name == "" and kind in ("topic", "group"):
        raise click.UsageError(f"The defaults of {kind}s are the brokers' settings.")
    if one_of(options, "describe", "alter") == "describe":
        if of_clients:
            quotas.describe(session, entity)
        else:
            for each in _every(session, kind) if name is None else [name]:
                _describe(session, kind, each, options["all"])
        return
    changes = _changes(options)
    if name is None or None in entity.values() or not changes:
        raise click.UsageError(
            "--alter needs --entity-name or --entity-default, and --add-config or --delete-config."
        )
    if of_clients:
        quotas.alter(session, entity, changes)
    else:
        _alter(session, kind, name, changes)
    if name:
        say(f"Completed updating config for {kind} {name}.")
    else:
        say(f"Completed updating default config for {kind}s in the cluster.")


def _entity(options: dict[str, Any]) -> quotas.Entity:
    """Names and defaults belong to the types in the order in which they were given."""
    given = iter(options["entity_name"])
    marks = (word.partition("=")[0] for word in sys.argv)
    names = [
        next(given, "") if mark == "--entity-name" else ""
        for mark in marks
        if mark in ("--entity-name", "--entity-default")
    ]
    kinds = [kind.removesuffix("s") for kind in options["entity_type"]]
    if len(names) > len(kinds) or "" in options["entity_name"]:
        raise click.UsageError("Each --entity-name needs an --entity-type, and cannot be empty.")
    entity: quotas.Entity = dict.fromkeys(kinds) | dict(zip(kinds, names, strict=False))
    for kind in _TYPES:
        if options[kind] or options.get(f"{kind}_defaults"):
            entity[kind] = options[kind] or ""
    return entity


def _changes(options: dict[str, Any]) -> dict[str, str | None]:
    """None for what is to be deleted. No message quotes a value, which may be a password."""
    changes: dict[str, str | None] = {
        name: None for text in options["delete_config"] for name in text.replace(",", " ").split()
    }
    if options["add_config_file"]:
        changes.update(read_properties(options["add_config_file"]))
    text, position = (options["add_config"] or "").strip(), 0
    while position < len(text):
        if not (pair := _PAIR.match(text, position)):
            raise click.UsageError("--add-config takes KEY=VALUE,...; put a list in [ and ].")
        changes[pair[1]], position = (pair[2] or pair[3] or "").strip(), pair.end()
    return changes


def _every(session: ClientSession, kind: str) -> list[str]:
    if kind == "topic":
        return [each.name for each in topics.list_topics(session)]
    if kind == "group":
        return [each.id for each in groups.list_groups(session)]
    return [*map(str, sorted(session.brokers)), ""]


def _describe(session: ClientSession, kind: str, name: str, everything: bool) -> None:
    resource = DescribeConfigsResource(
        resource_type=_RESOURCES[kind], resource_name=name, configuration_keys=None
    )
    request = DescribeConfigsRequest(resources=[resource], include_synonyms=True)
    result = _ask(session, f"describe {kind} {name!r}", kind, name, request, "results")
    if name:
        say(f"{'All' if everything else 'Dynamic'} configs for {kind} {name} are:")
    else:
        say("Default configs for brokers in the cluster are:")
    for each in sorted(result.configs, key=lambda each: each.name):
        if everything or not name or each.config_source == _OWN[kind]:
            synonyms = ", ".join(f"{_SOURCES[s.source]}:{_spell(s)}" for s in each.synonyms)
            sensitive = str(each.is_sensitive).lower()
            say(f"  {_spell(each)} sensitive={sensitive} synonyms={{{synonyms}}}")


def _spell(entry: Any) -> str:
    return f"{entry.name}={'null' if entry.value is None else entry.value}"


def _alter(session: ClientSession, kind: str, name: str, changes: dict[str, str | None]) -> None:
    configs = [
        AlterableConfig(name=key, config_operation=_DELETE if value is None else _SET, value=value)
        for key, value in changes.items()
    ]
    resource = AlterConfigsResource(
        resource_type=_RESOURCES[kind], resource_name=name, configs=configs
    )
    request = IncrementalAlterConfigsRequest(resources=[resource])
    _ask(session, f"alter {kind} {name!r}", kind, name, request, "responses")


def _ask(
    session: ClientSession, what: str, kind: str, name: str, request: Request[Any], items: str
) -> Any:
    """A broker answers only for itself."""
    address = None
    if kind == "broker" and name:
        address = {str(node): at for node, at in session.brokers.items()}.get(name)
        if address is None:
            raise ArgumentError(f"there is no live broker {name!r}")
    elif kind == "topic":
        topics.describe_topic(session, name)  # or a missing one would be waited for

    def attempt() -> Any:
        (result,) = getattr(session.call(request, address), items)
        check(result.error_code, what, result.error_message)
        return result

    return session.retry(what, attempt)
