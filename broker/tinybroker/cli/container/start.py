"""The container's main process."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterable, Mapping

import click

from tinybroker.cli.container import health
from tinybroker.cli.container.directions import Directions, Surroundings
from tinybroker.cli.container.first_topics import create_topics
from tinybroker.cli.container.plan import Plan, make_plan
from tinybroker.cli.container.variables import mounted_files, read_settings
from tinybroker.cli.one_node import serve_node
from tinybroker.cli.options import pairs
from tinybroker.cli.output import say, warn
from tinybroker.errors import NodeRemovedError, TinybrokerError
from tinybroker.node.node import Node


def run() -> None:
    _start(mounted_files(), {})


@click.command()
@click.argument("file")
@click.option("--override", multiple=True, metavar="KEY=VALUE", callback=pairs)
def kafka_server_start(file: str, override: dict[str, str]) -> None:
    """Run the node with the settings in FILE. Variables override them."""
    _start([file], override)


def _start(files: Iterable[str], overrides: Mapping[str, str]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # process 1 ignores what it does not handle
        signal.signal(number, lambda *_: sys.exit(0))
    settings = read_settings(os.environ, files)
    for name, text in overrides.items():
        settings.set(name, text, f"--override {name}")
    plan = None
    try:
        plan = make_plan(settings, os.environ)
        if settings.ignored:
            warn(f"Ignoring what only Apache Kafka or Java needs: {', '.join(settings.ignored)}")
        for note in settings.notes:
            warn(note)
        _serve(plan)
    except NodeRemovedError as removal:
        if plan is None or plan.slot is None:
            warn(str(removal))
        else:
            plan.slot.discard()  # so that the next container that takes the id can join
            warn(f"node {plan.slot.node_id} was removed from its cluster, and its data deleted")
    except TinybrokerError as error:
        raise TinybrokerError(settings.blame(str(error))) from None


def _serve(plan: Plan) -> None:
    servers: list[asyncio.Server] = []  # uvloop lets go of one that nobody else holds

    async def prepare(node: Node) -> None:
        await create_topics(node.services, plan.topics)
        try:
            servers.append(await _answer_health_checks(node))
        except OSError as error:
            warn(f"The health check will fail: cannot use {health.SOCKET_PATH}: {error.strerror}")
        say(
            f"For tools that wait for Kafka's words: [KafkaServer id={node.services.node_id}] "
            "started; Kafka Server started; Transitioning from RECOVERY to RUNNING"
        )

    serve_node(
        plan.config,
        plan.join,
        durable=True,
        supervised=False,
        log_level=plan.log_level,
        place=None,
        log_format=plan.log_format or "text",
        metrics_port=plan.metrics_port,
        guide=Directions(Surroundings.observe()),
        prepare=prepare,
    )


async def _answer_health_checks(node: Node) -> asyncio.Server:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write((node.obstacle() or health.HEALTHY).encode())
        writer.close()

    return await asyncio.start_unix_server(answer, health.SOCKET_PATH)
