"""`kafka-acls`."""

from collections.abc import Iterable
from itertools import groupby, product
from typing import Any

import click

from tinybroker.client import access
from tinybroker.client.access import AclBinding
from tinybroker.client.session import ClientSession
from tinybroker.config.acl_terms import CLUSTER_NAME, WILDCARD, PatternType, PermissionType, title
from tinybroker.config.acl_terms import AclOperation as Op
from tinybroker.config.acl_terms import ResourceType as Kind
from tinybroker.container.scripts.common import Command, flags, one_of, with_cluster
from tinybroker.local.terminal import printable, say

Resource = tuple[Kind, str, PatternType]

_OPERATIONS = {title(op).lower(): op for op in Op if op != Op.ANY}
_NAMED = {"topic": Kind.TOPIC, "group": Kind.GROUP, "transactional_id": Kind.TRANSACTIONAL_ID}
_OF_A_ROLE: dict[str, dict[Kind, tuple[Op, ...]]] = {
    "producer": {
        Kind.TOPIC: (Op.WRITE, Op.DESCRIBE, Op.CREATE),
        Kind.TRANSACTIONAL_ID: (Op.WRITE, Op.DESCRIBE),
    },
    "consumer": {Kind.TOPIC: (Op.READ, Op.DESCRIBE), Kind.GROUP: (Op.READ,)},
    "idempotent": {Kind.CLUSTER: (Op.IDEMPOTENT_WRITE,)},
}
_REPEATED = """topic group transactional-id operation principal allow-principal deny-principal
    allow-host deny-host""".split()  # noqa: SIM905


def _repeated_options(command: Command) -> Command:
    for name in reversed(_REPEATED):
        command = click.option(f"--{name}", multiple=True)(command)
    return command


@click.command()
@flags("add", "remove", "list", *_OF_A_ROLE, "force")
@_repeated_options
@click.option("--cluster", is_flag=False, flag_value=CLUSTER_NAME, metavar="")
@click.option(
    "--resource-pattern-type",
    type=click.Choice([each.name for each in PatternType], case_sensitive=False),
    default="LITERAL",
)
@with_cluster
def command(session: ClientSession, **options: Any) -> None:
    """Add, remove or list ACLs. `tinybroker acls` does the same."""
    action, resources = one_of(options, "add", "remove", "list"), _resources(options)
    if action == "list":
        wanted = options["principal"]
        found = [r for r in access.list_acls(session) if not wanted or r.principal in wanted]
        _show("Current ACLs", (r for r in found if not resources or _is_on(r, resources)))
        return
    if not resources:
        raise click.UsageError("Give a --topic, --group, --transactional-id or --cluster.")
    rules = _rules(resources, options)
    if action == "remove":
        _remove(session, resources, rules, options)
        return
    if not rules or any(
        pattern in (PatternType.ANY, PatternType.MATCH) for *_, pattern in resources
    ):
        raise click.UsageError(
            "--add needs --allow-principal or --deny-principal, and a literal or prefixed pattern."
        )
    access.add_acls(session, rules)
    _show("Adding ACLs", rules)


def _resources(options: dict[str, Any]) -> list[Resource]:
    pattern = PatternType[options["resource_pattern_type"].upper()]
    found = [(kind, name.strip(), pattern) for key, kind in _NAMED.items() for name in options[key]]
    if options["cluster"] is not None or options["idempotent"]:
        found.append((Kind.CLUSTER, CLUSTER_NAME, PatternType.LITERAL))
    return found


def _rules(resources: list[Resource], options: dict[str, Any]) -> list[AclBinding]:
    by_role = [operations for role, operations in _OF_A_ROLE.items() if options[role]]
    if by_role:
        _check_roles(options)
    names = [name.strip().replace("_", "").lower() for name in options["operation"] or ["all"]]
    if unknown := [name for name in names if name not in _OPERATIONS]:
        known = ", ".join(map(title, _OPERATIONS.values()))
        raise click.UsageError(f"There is no operation {unknown[0]!r}, only {known}.")
    rules = []
    for resource, permission in product(resources, (PermissionType.ALLOW, PermissionType.DENY)):
        operations = [op for each in by_role for op in each.get(resource[0], ())]
        principals, hosts = (
            options[f"{permission.name.lower()}_{k}"] for k in ("principal", "host")
        )
        rules += [
            AclBinding(principal.strip(), permission, operation, *resource, host.strip())
            for principal in principals
            for operation in (operations if by_role else [_OPERATIONS[name] for name in names])
            for host in hosts or [WILDCARD]
        ]
    return list(dict.fromkeys(rules))


def _check_roles(options: dict[str, Any]) -> None:
    if options["operation"] or options["deny_principal"] or options["deny_host"]:
        raise click.UsageError("--producer and --consumer go with no --operation and no denial.")
    if not options["topic"] or (options["consumer"] and not options["group"]):
        raise click.UsageError(
            "--producer needs --topic, and --consumer needs --topic and --group."
        )
    if options["idempotent"] and not options["producer"]:
        raise click.UsageError("--idempotent needs --producer.")


def _remove(
    session: ClientSession, resources: list[Resource], rules: list[AclBinding], options: Any
) -> None:
    """Without a principal, every ACL of the resources goes."""

    def is_meant(stored: AclBinding) -> bool:
        if not rules:
            return _is_on(stored, resources)
        return any(
            (stored[:3], stored.host) == (rule[:3], rule.host) and _is_on(stored, [rule[3:6]])
            for rule in rules
        )

    found = list(filter(is_meant, access.list_acls(session)))
    if found and (options["force"] or click.confirm(f"Remove {len(found)} ACLs?")):
        access.delete_acls(session, found)


def _is_on(rule: AclBinding, resources: Iterable[Resource]) -> bool:
    def matches(name: str, pattern: PatternType) -> bool:
        if pattern != PatternType.MATCH:
            return rule.name == name and pattern in (rule.pattern, PatternType.ANY)
        if rule.pattern == PatternType.PREFIXED:
            return name.startswith(rule.name)
        return rule.name in (name, WILDCARD)

    return any(
        kind == rule.resource and matches(name, pattern) for kind, name, pattern in resources
    )


def _show(heading: str, rules: Iterable[AclBinding]) -> None:
    ordered = sorted(rules, key=lambda rule: rule[3:6])
    for (kind, name, pattern), own in groupby(ordered, key=lambda rule: rule[3:6]):
        resource = f"resourceType={kind.name}, name={name}, patternType={pattern.name}"
        say(f"{heading} for resource `ResourcePattern({resource})`:")
        for rule in own:
            who = printable(f"principal={rule.principal}, host={rule.host}")
            what = f"operation={rule.operation.name}, permissionType={rule.permission.name}"
            click.echo(f"\t({who}, {what})")
        say()
