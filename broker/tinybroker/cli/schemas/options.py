"""The options that name a registry or a schema's file."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from tinybroker.client.schema_files import split_reference
from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError
from tinybroker.schemas import SCHEMA_TYPES

if TYPE_CHECKING:
    from tinybroker.client.schema_registry import RegistryClient

registry_option = click.option(
    "--schema-registry", "url", metavar="URL", help="Another registry than the cluster's own."
)


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `schema_type` and `references`."""
    command = click.option(
        "--reference",
        "references",
        multiple=True,
        callback=_references,
        metavar="NAME=SUBJECT[:VERSION]",
        help="A type, import or $ref that is registered; by default its latest version.",
    )(command)
    return click.option(
        "--schema-type",
        type=click.Choice(SCHEMA_TYPES, case_sensitive=False),
        help="[default: by the file's ending, .avsc, .proto or .json]",
    )(command)


def open_registry(session: ClientSession, url: str | None) -> "RegistryClient":
    from tinybroker.client.schema_registry import RegistryClient

    return RegistryClient(session, url)


def _references(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        try:
            split_reference(text)
        except ArgumentError as error:
            raise click.UsageError(f"{error}.") from None
    return texts
