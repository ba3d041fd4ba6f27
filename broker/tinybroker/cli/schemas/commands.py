"""`tinybroker schemas`."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_json, print_result, print_table
from tinybroker.cli.schemas.options import file_options, open_registry, registry_option
from tinybroker.client.schema_files import read_source
from tinybroker.client.session import ClientSession
from tinybroker.local.terminal import printable

if TYPE_CHECKING:
    from tinybroker.client.schema_registry import RegistryClient

_NUMBER = click.IntRange(1, 2**31 - 1)


def _with_registry(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(session: ClientSession, url: str | None, **options: Any) -> None:
        command(registry=open_registry(session, url), **options)

    return registry_option(json_option(with_session(run)))


@click.group("schemas")
def command() -> None:
    """List, get, register, check and delete schemas."""


@command.command("list")
@click.argument("subject", required=False)
@_with_registry
def list_schemas(registry: "RegistryClient", subject: str | None, as_json: bool) -> None:
    """List each subject with its latest version, or every version of SUBJECT."""
    if subject is None:
        found = [registry.version(each, "latest") for each in registry.subjects()]
    else:
        found = [registry.version(subject, each) for each in registry.versions(subject)]
    rows = [[each.get(key) for key in ("subject", "version", "id", "schemaType")] for each in found]
    headings = ["subject", "version", "id", "type"]
    if as_json:
        print_json([dict(zip(headings, row, strict=True)) for row in rows])
    else:
        print_table(headings, rows)


@command.command()
@click.argument("subject", required=False)
@click.option("--version", type=_NUMBER, metavar="N", help="[default: the latest]")
@click.option("--id", "schema_id", type=_NUMBER, metavar="N", help="In place of a subject.")
@_with_registry
def get(
    registry: "RegistryClient",
    subject: str | None,
    version: int | None,
    schema_id: int | None,
    as_json: bool,
) -> None:
    """Print a schema. With --json, also its id, type and references."""
    if subject is not None and schema_id is None:
        found = registry.version(subject, version or "latest")
    elif schema_id is not None and subject is None and version is None:
        found = {"id": schema_id} | registry.by_id(schema_id)
    else:
        raise click.UsageError("Give a subject, or an --id in its place.")
    lines = found["schema"].rstrip("\n").split("\n")
    if as_json:
        print_json(found)
    elif sys.stdout.isatty():
        click.echo("\n".join(map(printable, lines)))
    else:
        click.echo("\n".join(lines).encode(errors="backslashreplace"))


@command.command()
@click.argument("subject")
@click.argument("file", type=click.Path(readable=False))
@file_options
@click.option("--normalize", is_flag=True, help="Store it in its normalised form.")
@_with_registry
def register(
    registry: "RegistryClient",
    subject: str,
    file: str,
    schema_type: str | None,
    references: tuple[str, ...],
    normalize: bool,
    as_json: bool,
) -> None:
    """Register the schema in FILE. The subject of a topic's values is TOPIC-value."""
    source = read_source(registry, file, schema_type, references)
    found = registry.register(subject, *source, normalize=normalize)
    print_result(
        as_json,
        {"subject": subject, "version": found.get("version"), "id": found["id"]},
        f"Version {found.get('version')} of {subject} has the id {found['id']}",
    )


@command.command()
@click.argument("subject")
@click.argument("file", type=click.Path(readable=False))
@file_options
@_with_registry
def check(
    registry: "RegistryClient",
    subject: str,
    file: str,
    schema_type: str | None,
    references: tuple[str, ...],
    as_json: bool,
) -> None:
    """Say whether SUBJECT would take the schema in FILE, or why not, and then exit with 1."""
    source = read_source(registry, file, schema_type, references)
    reasons = registry.check(subject, *source)
    verdict = f"{file} is {'not ' if reasons else ''}compatible with {subject}"
    result = {"compatible": not reasons, "reasons": reasons}
    print_result(as_json, result, verdict, *(f"  {each}" for each in reasons))
    if reasons:
        sys.exit(1)


@command.command()
@click.argument("subject")
@click.option("--version", type=_NUMBER, metavar="N", help="[default: all]")
@click.option("--permanent", is_flag=True, help="Records of these schemas become unreadable.")
@_with_registry
def delete(
    registry: "RegistryClient", subject: str, version: int | None, permanent: bool, as_json: bool
) -> None:
    """Delete a subject, or one version. Records can still be decoded, unless it is --permanent."""
    gone = registry.delete(subject, version, permanent=permanent)
    line = f"Deleted version{'s' * (len(gone) != 1)} {', '.join(map(str, gone))} of {subject}"
    print_result(as_json, {"subject": subject, "versions": gone}, line)
