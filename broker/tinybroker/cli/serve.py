"""`tinybroker serve`: from flags to one node, or to a local cluster of them."""

import contextlib
import signal
import sys
from collections.abc import Iterator

import click

from tinybroker.cli.options import pairs
from tinybroker.cli.output import warn
from tinybroker.config.address import Address
from tinybroker.errors import NodeRemovedError, StartupError

_DEFAULT_DATA_DIR = "tinybroker-data"
_MAX_LOCAL_NODES = 32


def _addresses(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[Address]:
    try:
        addresses = [Address.parse(each) for text in texts for each in text.split(",")]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    for address in addresses:
        if not address.host or not address.port:
            raise click.BadParameter(f"{str(address)!r} names no node: it needs a host and a port")
    return addresses


@click.command("serve")
@click.option(
    "--host",
    default="localhost",
    show_default=True,
    help="The address to listen on; 0.0.0.0 is every interface.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9092,
    show_default=True,
    metavar="PORT",
    help="The port to listen on; 0 picks a free one.",
)
@click.option(
    "--data-dir", metavar="DIR", help=f"Where data is kept.  [default: {_DEFAULT_DATA_DIR}]"
)
@click.option("--ephemeral", is_flag=True, help="Keep data in a temporary directory until exit.")
@click.option("--config", "config_file", metavar="FILE", help="A server.properties file.")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs,
    help="A setting, by Kafka's name. It overrides the file.",
)
@click.option(
    "--join",
    multiple=True,
    metavar="HOST:PORT[,...]",
    callback=_addresses,
    help="Join the cluster of these nodes.",
)
@click.option(
    "--nodes",
    type=click.IntRange(1, _MAX_LOCAL_NODES),
    default=1,
    metavar="N",
    help="Run a local cluster of N processes, on consecutive ports.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="What to log on standard error.  [default: info, once the node is ready]",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="Either way, an event takes one line.",
)
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve /metrics, /healthz and /readyz over HTTP; 0 picks a free port.",
)
@click.option("--supervised", is_flag=True, hidden=True)  # stop when standard input closes
def command(
    host: str,
    port: int,
    data_dir: str | None,
    ephemeral: bool,
    config_file: str | None,
    overrides: dict[str, str],
    join: list[Address],
    nodes: int,
    log_level: str | None,
    log_format: str,
    metrics_port: int | None,
    supervised: bool,
) -> None:
    """Run a broker, or a local cluster.

    The settings `listeners` and `log.dirs` override --host, --port and --data-dir.
    """
    for number in (signal.SIGINT, signal.SIGTERM):  # until there is something to flush
        signal.signal(number, lambda *_: sys.exit(0))
    settings = overrides
    if config_file is not None:
        from tinybroker.config.properties import read_properties

        settings = read_properties(config_file) | overrides
    names_directories = bool(settings.keys() & {"log.dirs", "log.dir"})
    if ephemeral and (data_dir is not None or names_directories or "metadata.log.dir" in settings):
        raise click.UsageError("--ephemeral keeps no data, so it cannot be given a directory.")
    if nodes > 1 and join:
        raise click.UsageError("--nodes starts a cluster of its own, so it cannot --join one.")
    if data_dir == "":
        raise click.UsageError("--data-dir is empty.")
    address = Address(host.removeprefix("[").removesuffix("]"), port)

    with _directory(data_dir, ephemeral) as directory:
        place = "data is thrown away on exit" if ephemeral else None
        if nodes > 1:
            from tinybroker.cli.local_cluster import serve_cluster

            serve_cluster(
                nodes,
                address,
                directory,
                settings,
                log_level=log_level,
                log_format=log_format,
                metrics_port=metrics_port,
                place=place,
            )
            return

        from pathlib import Path

        from tinybroker.cli.one_node import serve_node
        from tinybroker.config.broker import BrokerConfig
        from tinybroker.testing.layout import count_nodes

        flags: dict[str, object] = {"listeners": f"PLAINTEXT://{address}"}
        if not names_directories:
            flags["log.dirs"] = Path(directory)
            if count := count_nodes(directory):
                raise StartupError(
                    f"{directory!r} holds a local cluster: serve it with --nodes {count}"
                    if count > 1
                    else f"{directory!r} holds a local cluster: its node is in node-1 there"
                )
        try:
            serve_node(
                BrokerConfig.parse(flags | settings),
                join,
                durable=not ephemeral,
                supervised=supervised,
                log_level=log_level,
                log_format=log_format,
                metrics_port=metrics_port,
                place=place,
            )
        except NodeRemovedError as removal:
            warn(str(removal))


@contextlib.contextmanager
def _directory(data_dir: str | None, ephemeral: bool) -> Iterator[str]:
    if not ephemeral:
        yield data_dir or _DEFAULT_DATA_DIR
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="tinybroker-") as directory:
        yield directory
