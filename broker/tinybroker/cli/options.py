"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that name a cluster, and pass the command a `session` with it."""

    @click.option(
        "--bootstrap",
        default="localhost:9092",
        show_default=True,
        envvar="KAFKA_BOOTSTRAP_SERVERS",
        show_envvar=True,
        metavar="HOST:PORT[,...]",
        help="Nodes of the cluster.",
    )
    @click.option(
        "--timeout",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=15.0,
        metavar="SECONDS",
        show_default=True,
        help="How long each step is retried.",
    )
    @click.option(
        "--command-config",
        envvar="TINYBROKER_COMMAND_CONFIG",
        show_envvar=True,
        metavar="FILE",
        help="A client's properties file, for TLS and SASL.",
    )
    @functools.wraps(command)
    def run(bootstrap: str, timeout: float, command_config: str | None, **options: Any) -> None:
        from tinybroker.client.session import Session

        security = read_security(command_config) if command_config else None
        with Session(bootstrap, timeout=timeout, security=security) as session:
            command(session=session, **options)

    return run


def read_security(path: str) -> dict[str, str]:
    """The file may be one that producers and consumers use too, so the rest is left out."""
    from tinybroker.config.properties import read_properties

    families = ("security.", "ssl.", "sasl.")
    return {name: text for name, text in read_properties(path).items() if name.startswith(families)}


def split_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise click.BadParameter(f"{text!r} is not KEY=VALUE")
    return key.strip(), value


def pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeated `KEY=VALUE` option."""
    return dict(map(split_pair, texts))
