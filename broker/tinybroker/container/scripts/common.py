"""What the scripts share: reaching the cluster, choosing an action, and printing a table."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from tinybroker.client.session import ClientSession
from tinybroker.config.properties import read_properties, security_of
from tinybroker.container.credentials import client_login
from tinybroker.errors import TimedOutError
from tinybroker.local.terminal import pairs_option, say

TIMEOUT = 60.0  # as long as Kafka's tools wait, on which scripts that race the broker rely

Command = Callable[..., None]


def open_session(servers: str, properties: Mapping[str, str], timeout: float) -> ClientSession:
    """A session that has reached a node, however late within `timeout` that node starts."""
    security = client_login(security_of(properties), os.environ.get("KAFKA_OPTS", ""))
    client_id = properties.get("client.id", "tinybroker")
    session = ClientSession(servers, timeout=timeout, client_id=client_id, security=security)
    deadline = time.monotonic() + timeout
    while True:
        try:
            session.retry("reach the cluster", lambda: session.metadata([]))
        except TimedOutError:
            if time.monotonic() >= deadline:
                raise
        else:
            return session


def with_cluster(command: Command) -> Command:
    """Pass the command a `session`."""

    @click.option("--bootstrap-server", "-b", required=True, metavar="HOST:PORT[,...]")
    @click.option("--command-config", metavar="FILE", help="A client's properties.")
    @functools.wraps(command)
    def run(bootstrap_server: str, command_config: str | None, **options: Any) -> None:
        properties = read_properties(command_config) if command_config else {}
        with open_session(bootstrap_server, properties, TIMEOUT) as session:
            command(session=session, **options)

    return run


def with_client(role: str) -> Callable[[Command], Command]:
    """Pass the command of a "producer" or a "consumer" a `session` and its `properties`."""

    def decorate(command: Command) -> Command:
        @click.option("--bootstrap-server", "--broker-list", "servers", required=True)
        @click.option("--command-config", f"--{role}.config", "file", metavar="FILE")
        @pairs_option("--command-property", f"--{role}-property", "pairs")
        @functools.wraps(command)
        def run(servers: str, file: str | None, pairs: dict[str, str], **options: Any) -> None:
            properties = (read_properties(file) if file else {}) | pairs
            with open_session(servers, properties, TIMEOUT) as session:
                command(session=session, properties=properties, **options)

        return run

    return decorate


def flags(*names: str) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for name in reversed(names):
            command = click.option(f"--{name}", is_flag=True)(command)
        return command

    return decorate


def one_of(options: Mapping[str, Any], *names: str) -> str:
    """The only one of these options that was given."""
    values = {name: options[name.replace("-", "_")] for name in names}
    given = [name for name, value in values.items() if value is not None and value is not False]
    if len(given) != 1:
        raise click.UsageError(f"Give exactly one of --{', --'.join(names)}.")
    return given[0]


def is_on(properties: Mapping[str, str], name: str, default: bool = False) -> bool:
    return properties.get(name, str(default)).strip().lower() == "true"


def print_columns(head: str, rows: Iterable[Sequence[object]], *, gap: bool = True) -> None:
    """With `-` for what is not known."""
    cells = [head.split(), *(["-" if each is None else str(each) for each in row] for row in rows)]
    widths = [max(15, *map(len, column)) for column in zip(*cells, strict=True)]
    if gap:
        say()
    for row in cells:
        say(" ".join(map(str.ljust, row, widths)).rstrip())
