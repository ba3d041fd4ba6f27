"""Steps of Kafka's start scripts that a node here can do without."""

from random import Random

import click

from tinybroker.cli.output import say
from tinybroker.node.membership.identity import new_cluster_name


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
    say(new_cluster_name(Random(), None).cluster_id)


def zookeeper() -> None:
    say("ZooKeeper is not needed, and is not started.")
