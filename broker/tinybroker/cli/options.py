"""Options that several commands share."""

import re
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import click

from tinybroker.errors import TinybrokerError

if TYPE_CHECKING:
    from tinybroker.client.session import ClientSession

DEFAULT_DATA_DIR = "tinybroker-data"

_DEFAULT_BOOTSTRAP = "localhost:9092"
_COMPLETION_TIMEOUT = 0.5
_PLAIN_WORD = re.compile(r"[\w.@+/-]+")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def snapshot_option(text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--snapshot", type=click.Path(readable=False), metavar="FILE", help=text)


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that name a cluster, and pass the command a `session` with it."""

    @click.option(
        "--bootstrap",
        default=_DEFAULT_BOOTSTRAP,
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
    @wraps(command)
    def run(bootstrap: str, timeout: float, command_config: str | None, **options: Any) -> None:
        with _open_session(bootstrap, timeout, command_config) as session:
            command(session=session, **options)

    return run


def _open_session(bootstrap: str, timeout: float, command_config: str | None) -> "ClientSession":
    from tinybroker.client.session import ClientSession
    from tinybroker.config.properties import read_security

    security = read_security(command_config) if command_config else None
    return ClientSession(bootstrap, timeout=timeout, security=security)


def _complete(
    names: Callable[["ClientSession"], Iterable[str]],
    context: click.Context,
    _: click.Parameter,
    begun: str,
) -> list[str]:
    """For the shell, from the cluster that the line names so far. Without one, nothing."""
    given = {key: value for key, value in context.params.items() if isinstance(value, str)}
    bootstrap = given.get("bootstrap", _DEFAULT_BOOTSTRAP)
    try:
        with _open_session(bootstrap, _COMPLETION_TIMEOUT, given.get("command_config")) as session:
            # The shell inserts a name unquoted, and any client can give a group any name.
            return [n for n in names(session) if n.startswith(begun) and _PLAIN_WORD.fullmatch(n)]
    except TinybrokerError:
        return []


def _topic_names(session: "ClientSession") -> list[str]:
    from tinybroker.client.topics import list_topics

    return [each.name for each in list_topics(session) if not each.internal]


def _group_names(session: "ClientSession") -> list[str]:
    from tinybroker.client.groups import list_groups

    return [each.id for each in list_groups(session)]


topic_argument = partial(click.argument, shell_complete=partial(_complete, _topic_names))
group_argument = partial(click.argument, shell_complete=partial(_complete, _group_names))
