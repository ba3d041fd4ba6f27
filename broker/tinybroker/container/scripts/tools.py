"""Kafka's small tools, as health checks and start scripts call them. Some have nothing to do."""

import sys
from random import Random

import click

from tinybroker.client.connection import open_socket
from tinybroker.client.session import ClientSession
from tinybroker.config.address import Address
from tinybroker.config.properties import read_properties
from tinybroker.container.scripts.common import open_session, with_cluster
from tinybroker.errors import BrokerError
from tinybroker.local.terminal import say
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import ApiVersionsRequest

_SECONDS = click.FloatRange(0, 86_400, min_open=True)


@click.command()
@with_cluster
def api_versions(session: ClientSession) -> None:
    """List the nodes, and the versions of each API that the first to answer serves."""
    offer = session.ask("list the API versions", ApiVersionsRequest(), max_version=0)
    names = {key.value: key.name.title().replace("_", "") for key in ApiKey}
    lines = ",\n".join(
        f"\t{names.get(api.api_key, 'UNKNOWN')}({api.api_key}): "
        f"{api.min_version} to {api.max_version} [usable: {api.max_version}]"
        for api in offer.api_keys
    )
    for node in session.retry("list the nodes", lambda: session.metadata([])).brokers:
        say(
            f"{Address(node.host, node.port)} (id: {node.node_id} rack: {node.rack or 'null'}) -> ("
        )
        click.echo(f"{lines}\n)")


@click.group()
def cluster() -> None:
    """Ask about the cluster. `tinybroker cluster` does more."""


@cluster.command("cluster-id")
@with_cluster
def cluster_id(session: ClientSession) -> None:
    """Print the cluster's id."""
    say(f"Cluster ID: {session.retry('find the id', lambda: session.metadata([])).cluster_id}")


@click.group()
def cub() -> None:
    """What start scripts for Confluent's image wait with."""


@cub.command("kafka-ready")
@click.option("--bootstrap_broker_list", "-b", "servers", required=True)
@click.option("--config", "-c", metavar="FILE")
@click.argument("brokers", type=int)
@click.argument("timeout", type=_SECONDS)
def kafka_ready(servers: str, config: str | None, brokers: int, timeout: float) -> None:
    """Wait up to TIMEOUT seconds for so many live BROKERS."""
    with open_session(servers, read_properties(config) if config else {}, timeout) as session:

        def count() -> None:
            if (live := len(session.metadata([]).brokers)) < brokers:
                raise BrokerError(ErrorCode.BROKER_NOT_AVAILABLE, f"there are {live}")

        session.retry(f"find {brokers} brokers", count)


@cub.command("sr-ready")
@click.argument("host")
@click.argument("port", type=click.IntRange(1, 65535))
@click.argument("timeout", type=_SECONDS)
def registry_ready(host: str, port: int, timeout: float) -> None:
    """Wait up to TIMEOUT seconds for a schema registry."""
    from tinybroker.container.scripts.web import wait_for_registry

    wait_for_registry(f"http://{Address(host, port)}", timeout)


@click.command()
@click.option("-z", is_flag=True, required=True, expose_value=False, help="Send nothing.")
@click.option("-v", "verbose", is_flag=True, help="Say how it went.")
@click.option("-w", "timeout", type=_SECONDS, default=10.0, metavar="SECONDS")
@click.argument("host")
@click.argument("port", type=click.IntRange(1, 65535))
def netcat(verbose: bool, timeout: float, host: str, port: int) -> None:
    """Exit with 0 if the port takes connections. Of netcat, there is only -z."""
    try:
        open_socket(Address(host, port), timeout).close()
        failure = None
    except OSError as error:
        failure = f"failed: {error.strerror or error}"
    if verbose:
        click.echo(f"Connection to {host} {port} port {failure or 'succeeded!'}", err=True)
    sys.exit(failure is not None)


@click.group()
def storage() -> None:
    """A node formats its own directories."""


@storage.command("format", context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1)
def format_directories(arguments: tuple[str, ...]) -> None:
    """Do nothing."""
    if any(argument.startswith(("--add-scram", "-S")) for argument in arguments):
        raise click.UsageError("--add-scram cannot be honoured: name users in a JAAS setting.")
    say("Nothing to format. The cluster's id is CLUSTER_ID, where that is set.")


@storage.command("random-uuid")
def random_uuid() -> None:
    """Print an id that suits a cluster."""
    from tinybroker.server.node.membership.identity import new_cluster_name

    say(new_cluster_name(Random(), None).cluster_id)


def zookeeper() -> None:
    say("ZooKeeper is not needed, and is not started.")
