"""`tinybroker-pod`. It is internal: the chart and the image of one version go together."""

import os

import click

from tinybroker.container.kubernetes.pod import Pod


@click.group()
def command() -> None:
    """The programs of the Helm chart's pods."""


@command.command()
def node() -> None:
    """Run the node of a pod of the StatefulSet."""
    from tinybroker.container.kubernetes.start import run_node

    run_node(Pod.read(os.environ))


@command.command()
@click.argument("topics")
def topics(topics: str) -> None:
    """Create or alter TOPICS, which is the chart's value as JSON."""
    from tinybroker.container.kubernetes.hooks import apply_topics, open_session

    with open_session(Pod.read(os.environ)) as session:
        apply_topics(session, topics)


@command.command()
def test() -> None:
    """Write a record and read it."""
    from tinybroker.container.kubernetes.hooks import open_session, round_trip

    with open_session(Pod.read(os.environ)) as session:
        round_trip(session)
