"""What a node loads when, and the founder's wait that its loading fills."""

import asyncio
import json
import logging
import re
import sys
import threading
import time
from contextlib import ExitStack

from tests.support.batches import batch
from tests.support.memory_disk import MemoryDisk
from tests.support.processes import Process, free_ports
from tests.support.topics import create_topic, produce_request
from tests.support.wire import Connection
from tinybroker.config.broker import BrokerConfig
from tinybroker.ports.clock import Clock
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker.server.node.system import system_ports
from tinybroker_protocol.messages import QuorumHelloRequest

# The real command, which notes its modules as it listens, and once told that it has answered.
SERVE = """
import json, os, sys, threading, time
from tinybroker.server.node import loading

for_start = loading.load_for_start

def load_for_start():
    from tinybroker.server.apis.dispatch import Route
    from tinybroker.server.apis.table import BY_KEY

    Route(BY_KEY[3], None)  # as for a client that asks for Metadata too early
    threading.Thread(target=note, args=[list(sys.modules)], daemon=True).start()
    for_start()

def note(listening):
    while not os.path.exists("answered"):
        time.sleep(0.01)
    print(json.dumps([listening, list(sys.modules)]) + " is all", flush=True)

loading.load_for_start = load_for_start
from tinybroker.cli import main
main()
"""


def own(modules, pattern=""):
    return [name for name in modules if re.match(rf"tinybroker(_protocol)?\.({pattern})", name)]


def test_a_node_loads_only_what_each_stage_of_its_start_needs(tmp_path):
    command = [sys.executable, "-c", SERVE, "serve", "--port", 0]
    process = Process(command, tmp_path / "log", cwd=tmp_path)
    try:
        ready = process.wait_for(lambda: re.search(r"is ready on (\S+) ", process.log), "readiness")
        with Connection(ready[1]) as connection:
            topic = create_topic(connection, "orders")
            (answer,) = connection.call(produce_request(topic, {0: batch(b"x")})).responses
        assert answer.partition_responses[0].error_code == 0
        (tmp_path / "answered").touch()
        noted = process.wait_for(
            lambda: re.search(r"(\[\[.*\]) is all", process.log), "the modules"
        )
    finally:
        process.kill()
    listening, answered = json.loads(noted[1])

    upper_layers = r"coordinators|log\.(replication|fetch)|controller\.(link|active|admin)"
    assert own(listening, upper_layers) == []
    assert own(listening, r"server\.apis\.discovery") == []
    assert len(own(listening)) <= 210

    assert own(answered, r"client|console|schemas|testing|server\.(http|security)") == []
    assert {"cramjam", "h11", "prometheus_client", "re2", "rich"}.isdisjoint(answered)
    assert len(own(answered)) <= 430


async def bound(nodes, port=0, *, clock=None, join=()):
    config = BrokerConfig.parse({"listeners": f"PLAINTEXT://127.0.0.1:{port}"})
    ports = system_ports()._replace(disk=MemoryDisk(), clock=clock or Clock())
    node = BrokerServer(config, ports, join=join)
    nodes.callback(node.abort)
    await node.bind()
    return node


def test_a_founder_that_loads_quickly_waits_for_the_rest_of_60_ms():
    async def scenario(nodes):
        founder = await bound(nodes, *free_ports(1))
        began_s = time.monotonic()
        await founder.start(lambda: time.sleep(0.02))
        return time.monotonic() - began_s

    with asyncio.Runner() as runner, ExitStack() as nodes:
        assert runner.run(scenario(nodes)) >= 0.059  # its clock counts whole milliseconds


def test_a_founder_that_loads_for_60_ms_waits_no_more():
    class SleepsForEver(Clock):
        async def sleep(self, delay_ms):
            await asyncio.Future()

    async def scenario(nodes):
        founder = await bound(nodes, *free_ports(1), clock=SleepsForEver())
        await asyncio.wait_for(founder.start(lambda: time.sleep(0.07)), 60)
        return founder.serving

    with asyncio.Runner() as runner, ExitStack() as nodes:
        assert runner.run(scenario(nodes))


def test_a_wiped_founder_that_is_called_while_it_loads_founds_nothing(caplog):
    called = threading.Event()

    class NotesCalls:
        allows_runs = True

        def __call__(self, route, context, request):
            answer = route.serve(context, request)
            if isinstance(request, QuorumHelloRequest) and request.expects_member:
                called.set()
            return answer

    async def scenario(nodes):
        first = await bound(nodes, *free_ports(1))
        others = [await bound(nodes, join=[first.address]) for _ in range(2)]
        await asyncio.gather(*(node.start() for node in (first, *others)))
        for quorum in (node.components.quorum for node in others):
            await quorum.changed.until(lambda q=quorum: len(q.committed_member_set.voters) == 3)
        first.abort()
        caplog.clear()

        wiped = await bound(nodes, first.address.port)
        wiped.dispatcher.interceptor = NotesCalls()
        await wiped.start(lambda: called.wait(60))
        assert wiped.components.cluster_id == first.components.cluster_id

    caplog.set_level(logging.INFO, "tinybroker")
    with asyncio.Runner() as runner, ExitStack() as nodes:
        runner.run(scenario(nodes))
    assert called.is_set()
    assert "Joined cluster" in caplog.text
    assert "Founded cluster" not in caplog.text
