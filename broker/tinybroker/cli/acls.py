"""`tinybroker acls`."""

import functools
import ipaddress
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_json, print_table
from tinybroker.client import access
from tinybroker.client.access import AclBinding
from tinybroker.client.session import ClientSession
from tinybroker.config.acl_terms import (
    CLUSTER_NAME,
    WILDCARD,
    AclOperation,
    PatternType,
    PermissionType,
    ResourceType,
    title,
)
from tinybroker.errors import ArgumentError

_OPERATIONS = {
    title(op): op for op in AclOperation if AclOperation.ALL <= op <= AclOperation.IDEMPOTENT_WRITE
}


@click.group("acls")
def command() -> None:
    """Add, list and delete ACLs."""


def _with_rules(run: Callable[..., None]) -> Callable[..., None]:
    """Add the options that spell ACLs, and pass one for each operation on each resource."""

    @click.argument("principal")
    @click.option(
        "--operation",
        "operations",
        type=click.Choice(list(_OPERATIONS), case_sensitive=False),
        multiple=True,
        required=True,
    )
    @click.option("--topic", multiple=True, metavar="NAME", help="A topic; * is every one.")
    @click.option("--group", multiple=True, metavar="NAME", help="A consumer group.")
    @click.option("--transactional-id", multiple=True, metavar="NAME", help="A transactional id.")
    @click.option("--cluster", is_flag=True, help="The cluster itself.")
    @click.option("--prefixed", is_flag=True, help="Each NAME is a prefix.")
    @click.option("--deny", is_flag=True, help="Deny the operations, whatever else allows them.")
    @click.option("--host", default=WILDCARD, metavar="ADDRESS", help="Only from this IP address.")
    @functools.wraps(run)
    def build(session: ClientSession, principal: str, **options: Any) -> None:
        pattern = PatternType.PREFIXED if options["prefixed"] else PatternType.LITERAL
        resources = [
            (kind, name, pattern)
            for kind in (ResourceType.TOPIC, ResourceType.GROUP, ResourceType.TRANSACTIONAL_ID)
            for name in options[kind.name.lower()]
        ]
        if options["cluster"]:
            resources.append((ResourceType.CLUSTER, CLUSTER_NAME, PatternType.LITERAL))
        if not resources:
            raise click.UsageError("Give a --topic, --group, --transactional-id or --cluster.")
        permission = PermissionType.DENY if options["deny"] else PermissionType.ALLOW
        rules = [
            AclBinding(_typed(principal), permission, _OPERATIONS[name], *resource, options["host"])
            for resource in resources
            for name in options["operations"]
        ]
        run(session, rules)

    return build


@command.command()
@with_session
@_with_rules
def add(session: ClientSession, rules: list[AclBinding]) -> None:
    """Allow or deny operations to PRINCIPAL: alice, User:alice, or * for everyone."""
    host = rules[0].host
    try:
        if host != WILDCARD:
            ipaddress.ip_network(host, strict=False)
    except ValueError:
        raise ArgumentError(
            f"--host {host!r} is no IP address, so it would match no client"
        ) from None
    access.add_acls(session, rules)
    _show(rules)


@command.command()
@with_session
@_with_rules
def delete(session: ClientSession, rules: list[AclBinding]) -> None:
    """Delete the ACLs that `add` makes from the same arguments."""
    existing = set(access.list_acls(session))
    found = [rule for rule in rules if rule in existing]
    if not found:
        raise ArgumentError("there is no such ACL; `tinybroker acls list` shows those there are")
    access.delete_acls(session, found)
    _show(found)


@command.command("list")
@click.argument("principal", required=False)
@json_option
@with_session
def list_acls(session: ClientSession, principal: str | None, as_json: bool) -> None:
    """List the ACLs, or those of one principal."""
    rules = access.list_acls(session)
    rules = [rule for rule in rules if principal is None or rule.principal == _typed(principal)]
    if as_json:
        print_json([dict(zip(AclBinding._fields, _spelt(rule), strict=True)) for rule in rules])
    else:
        _show(rules)


def _typed(principal: str) -> str:
    return principal if ":" in principal else f"User:{principal}"


def _spelt(rule: AclBinding) -> list[str]:
    return [title(part) if isinstance(part, IntEnum) else part for part in rule]


def _show(rules: Sequence[AclBinding]) -> None:
    print_table(AclBinding._fields, map(_spelt, rules))
