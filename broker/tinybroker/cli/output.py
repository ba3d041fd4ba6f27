"""The tables and the JSON that commands print."""

from collections.abc import Iterable, Sequence

import click

from tinybroker.local.terminal import printable, say


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def print_result(as_json: bool, value: object, *lines: str) -> None:
    """The value for a program, or else the lines for a person."""
    if as_json:
        print_json(value)
    else:
        for line in lines:
            say(line)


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
