"""Lines of output and `KEY=VALUE` options, for the command line and for the image's programs.

Users' text never reaches a terminal as a control code.
"""

import logging
from collections.abc import Sequence
from functools import partial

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
    """The line that scripts wait for, and the only one on standard output."""
    named = (each._replace(host=each.host or "0.0.0.0") for each in addresses)
    say(f"tinybroker is ready on {','.join(map(str, named))} ({detail})")


def say_console(url: str, log_format: str) -> None:
    """After the ready line. A log in JSON must have nothing else on standard error."""
    line = f"The console is at {url}"
    if log_format == "json":
        logging.getLogger("tinybroker").info(line)
    else:
        click.echo(printable(line), err=True)


def warn(text: str) -> None:
    click.echo(f"tinybroker: {printable(text)}", err=True)


def split_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise click.BadParameter(f"{text!r} is not KEY=VALUE")
    return key.strip(), value


# A repeated `KEY=VALUE` option, which gives its command a dictionary.
pairs_option = partial(
    click.option,
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _context, _option, texts: dict(map(split_pair, texts)),
)
