"""`tinybroker serve`: from flags to one node, or to a local cluster of them."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from tinybroker.cli.options import DEFAULT_DATA_DIR, snapshot_option
from tinybroker.config.address import Address
from tinybroker.errors import NodeRemovedError, StartupError
from tinybroker.lazy import without_collections
from tinybroker.local import MAX_NODES
from tinybroker.local.terminal import pairs_option, warn
from tinybroker.ports.native import signals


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
    "--data-dir", metavar="DIR", help=f"Where data is kept.  [default: {DEFAULT_DATA_DIR}]"
)
@click.option("--ephemeral", is_flag=True, help="Keep data in a temporary directory until exit.")
@snapshot_option("Start with what this snapshot holds, unless there is data already.")
@click.option("--config", "config_file", metavar="FILE", help="A server.properties file.")
@pairs_option("--set", "overrides", help="A setting, by Kafka's name. It overrides the file.")
@click.option(
    "--join",
    multiple=True,
    metavar="HOST:PORT[,...]",
    callback=_addresses,
    help="Join the cluster of these nodes.",
)
@click.option(
    "--nodes",
    type=click.IntRange(1, MAX_NODES),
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
@click.option("--supervised", is_flag=True, hidden=True)  # by `--nodes`, on standard input
def command(
    host: str,
    port: int,
    data_dir: str | None,
    ephemeral: bool,
    snapshot: str | None,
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
    for number in signals.STOP:  # until there is something to flush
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
    if snapshot is not None and join:
        raise click.UsageError("--snapshot starts a new cluster, so it cannot --join one.")
    if data_dir == "":
        raise click.UsageError("--data-dir is empty.")
    address = Address(host.removeprefix("[").removesuffix("]"), port)

    with without_collections():
        from pathlib import Path

        from tinybroker.config.broker import BrokerConfig
        from tinybroker.local.layout import count_nodes
        from tinybroker.local.serve_node import Monitoring, serve_node
        from tinybroker.local.snapshots.seeding import seed_sole_node

    monitoring = Monitoring(log_level, log_format, metrics_port)
    with _directory(data_dir, ephemeral) as directory:
        if nodes > 1:
            from tinybroker.cli.serve_cluster import serve_cluster

            serve_cluster(nodes, address, directory, settings, monitoring, ephemeral, snapshot)
            return
        flags: dict[str, object] = {"listeners": f"PLAINTEXT://{address}"}
        if not names_directories:
            flags["log.dirs"] = Path(directory)
            if count := count_nodes(directory):
                raise StartupError(
                    f"{directory!r} holds a local cluster: serve it with --nodes {count}"
                    if count > 1
                    else f"{directory!r} holds a local cluster: its node is in node-1 there"
                )
        config = BrokerConfig.parse(flags | settings)
        prepare = seed_sole_node(snapshot, config)
        try:
            serve_node(
                config,
                join,
                monitoring,
                ephemeral=ephemeral,
                supervised=supervised,
                prepare=prepare,
            )
        except NodeRemovedError as removal:
            warn(str(removal))


@contextmanager
def _directory(data_dir: str | None, ephemeral: bool) -> Iterator[str]:
    if not ephemeral:
        yield data_dir or DEFAULT_DATA_DIR
        return
    import tempfile

    from tinybroker.ports.native import files

    # On Windows, `TemporaryDirectory` cannot remove a long topic's folder, nor wait for a file.
    directory = tempfile.mkdtemp(prefix="tinybroker-")
    try:
        yield directory
    finally:
        with suppress(FileNotFoundError):
            files.remove_tree(directory)
