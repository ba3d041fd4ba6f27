"""The options with which Kafka's tools name a cluster."""

import functools
import time
from collections.abc import Callable
from typing import Any

import click

from tinybroker.cli.options import read_security
from tinybroker.client.errors import TimedOutError
from tinybroker.client.session import Session

TIMEOUT = 60.0  # as long as Kafka's tools wait, on which scripts that race the broker rely


def open_session(servers: str, config_file: str | None, timeout: float) -> Session:
    """A session that has reached a node, however late within `timeout` that node starts."""
    security = read_security(config_file) if config_file else None
    session = Session(servers, timeout=timeout, security=security)
    deadline = time.monotonic() + timeout
    while True:
        try:
            session.retry("reach the cluster", lambda: session.metadata([]))
        except TimedOutError:
            if time.monotonic() >= deadline:
                raise
        else:
            return session


def with_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the command a `session`."""

    @click.option("--bootstrap-server", "-b", required=True, metavar="HOST:PORT[,...]")
    @click.option("--command-config", metavar="FILE", help="A client's properties.")
    @functools.wraps(command)
    def run(bootstrap_server: str, command_config: str | None, **options: Any) -> None:
        with open_session(bootstrap_server, command_config, TIMEOUT) as session:
            command(session=session, **options)

    return run
