"""Printing for people and for programs. Users' text never reaches a terminal as a control code."""

from collections.abc import Iterable, Sequence

import click

from tinybroker.config.address import Address


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would act on spelt out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def say_ready(addresses: Sequence[Address], detail: str) -> None:
    """The line that scripts wait for."""
    named = (each._replace(host=each.host or "0.0.0.0") for each in addresses)
    say(f"tinybroker is ready on {','.join(map(str, named))} ({detail})")


def warn(text: str) -> None:
    click.echo(f"tinybroker: {printable(text)}", err=True)


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never cut or wrapped, so that they also suit grep and awk."""
    from rich.cells import cell_len

    lines = [[heading.upper() for heading in headings], *([*map(_cell, row)] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (n - cell_len(cell)) for cell, n in zip(line, widths, strict=True))
        click.echo("  ".join(cells).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return "-" if value is None or value == "" else printable(str(value))
