"""The container's main process."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Iterable, Mapping

import click

from tinybroker.container import health
from tinybroker.container.addresses import ContainerAddressAdvisor, ContainerNetwork
from tinybroker.container.initial_topics import create_topics
from tinybroker.container.plan import ContainerPlan, make_plan
from tinybroker.container.variables import mounted_files, read_settings
from tinybroker.errors import NodeRemovedError, TinybrokerError
from tinybroker.local.serve_node import serve_node
from tinybroker.local.terminal import pairs_option, say, warn
from tinybroker.server.node.broker_server import BrokerServer

_OF_A_REGISTRY = re.compile(r"SCHEMA_REGISTRY_KAFKASTORE_(BOOTSTRAP_SERVERS|CONNECTION_URL)")
_OF_A_BROKER = re.compile(r"KAFKA_(CFG_)?((ADVERTISED_)?LISTENERS|PROCESS_ROLES|ZOOKEEPER_CONNECT)")


def run() -> None:
    """A broker stays one, even if it shares a file of variables with a registry."""
    given = [variable for variable, text in os.environ.items() if text.strip()]
    if not os.access("/tmp", os.W_OK):  # TLS needs a file for a moment
        os.environ.setdefault("TMPDIR", "/dev/shm")
    if any(map(_OF_A_REGISTRY.fullmatch, given)) and not any(map(_OF_A_BROKER.fullmatch, given)):
        from tinybroker.container.registry import serve_registry

        serve_registry(os.environ)
    else:
        _start(mounted_files(), {})


@click.command()
@click.argument("file")
@pairs_option("--override")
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
        raise TinybrokerError(settings.with_origins(str(error))) from None


def _serve(plan: ContainerPlan) -> None:
    servers: list[asyncio.Server | None] = []

    async def prepare(node: BrokerServer) -> None:
        await create_topics(node, plan.topics)
        servers.append(await health.answer_checks(node.obstacle))
        say(
            f"For tools that wait for Kafka's words: [KafkaServer id={node.components.node_id}] "
            "started; Kafka Server started; Transitioning from RECOVERY to RUNNING"
        )

    advisor = ContainerAddressAdvisor(ContainerNetwork.observe())
    serve_node(plan.config, plan.join, plan.monitoring, advisor=advisor, prepare=prepare)
