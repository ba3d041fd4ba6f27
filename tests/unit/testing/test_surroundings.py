"""A `Cluster` among what else a test suite has: frozen time, green threads, odd paths."""

import asyncio
import json
import os
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta

import freezegun
import pytest
import time_machine
from confluent_kafka import Producer
from faststream import confluent, kafka

from tests.support.processes import Process, run
from tests.support.wire import Connection
from tinybroker import Cluster, TimedOutError, connect
from tinybroker_protocol.messages import DescribeLogDirsRequest
from tinybroker_protocol.messages.describe_configs_request import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)

PAST, FUTURE = datetime(2001, 1, 1, tzinfo=UTC), datetime(2101, 1, 1, tzinfo=UTC)
ODD_NAME = " a, b;c=d:e #?%20 [f]*{g} 'h\" \\ $é\n "
if sys.platform == "win32":
    ODD_NAME = " a, b;c=d #%20 [f]{g} 'h $é"


def produce(settings, topic, value):
    errors = []
    with Producer(settings) as producer:
        producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
    assert errors == [None]


@pytest.mark.parametrize(
    ("freeze", "loop"),
    [
        (lambda: freezegun.freeze_time(PAST), "uvloop"),
        (lambda: freezegun.freeze_time(FUTURE), "asyncio"),
        (lambda: time_machine.travel(PAST, tick=False), "uvloop"),
        (lambda: time_machine.travel(FUTURE, tick=False), "asyncio"),
    ],
    ids=["freezegun-past", "freezegun-future", "time-machine-past", "time-machine-future"],
)
def test_the_broker_and_the_kit_keep_real_time(freeze, loop, monkeypatch):
    if loop == "asyncio":
        monkeypatch.setitem(sys.modules, "uvloop", None)
        monkeypatch.setitem(sys.modules, "winloop", None)
    before_ms = time.time() * 1000 - 1
    with freeze(), Cluster(tls=True) as cluster:
        assert time.time() in (PAST.timestamp(), FUTURE.timestamp())
        produce(cluster.client_config("confluent-kafka"), "orders", b"a")
        cluster.send("orders", [b"b"])
        with pytest.raises(TimedOutError, match="but it has 2"):
            asyncio.run(cluster.aio.wait_for_records("orders", 3, timeout=0.01))
        cluster.advance_clock(timedelta(days=6))
        records = cluster.records("orders")
        cluster.advance_clock(timedelta(days=2))
        assert cluster.records("orders") == []
    assert [before_ms <= r.timestamp_ms <= time.time() * 1000 for r in records] == [True, True]


@pytest.mark.slow
def test_a_first_cluster_in_frozen_time_leaves_later_ones_working():
    source = """
import freezegun, tinybroker
with freezegun.freeze_time("2001-01-01"), tinybroker.Cluster(tls=True) as cluster:
    cluster.send("orders", [{"at": "2001-01-01"}], timestamp="at")
with tinybroker.Cluster(tls=True) as cluster:
    cluster.send("orders", [{"at": "2001-01-01"}], timestamp="at")
    print(cluster.records("orders")[0].timestamp_ms)
"""
    assert int(run([sys.executable, "-c", source]).stdout) == PAST.timestamp() * 1000


def test_a_client_gives_up_in_frozen_time(single):
    with connect(single.bootstrap_servers, timeout=0.05) as client:
        single.fail("Produce", error="NOT_ENOUGH_REPLICAS", times=None)
        with freezegun.freeze_time(PAST), pytest.raises(TimedOutError):
            client.log("orders").append(b"a")


GREEN = """
import os, sys
def patch():
    {patch}

cluster = None
if {late}:
    import tinybroker
    cluster = tinybroker.Cluster().start()
    cluster.send("orders", [b"a"])
    cluster.advance_clock(1)
patch()
import tinybroker
try:
    cluster.heal() if cluster else tinybroker.Cluster().start()
except tinybroker.StartupError as error:
    print(error)
if cluster:
    cluster.close()
with tinybroker.connect(sys.argv[1]) as client:
    client.log("orders").append(b"green")
"""
PATCHES = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("late", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_green_threads_are_refused_by_name_and_connect_works(
    kafka_cluster, tmp_path, library, late
):
    source = GREEN.format(patch=PATCHES[library], late=late)
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", source, kafka_cluster.bootstrap_servers]
    printed = run(command, env={"TMPDIR": str(temporary)}).stdout
    assert printed.startswith(f"{library} has patched thread") and "tinybroker run" in printed
    assert kafka_cluster.log("orders").latest().value == b"green"
    assert list(temporary.iterdir()) == []


@pytest.fixture
def odd(tmp_path):
    """A directory whose name has all that settings, URLs, globs and shells give a meaning."""
    (path := tmp_path / ODD_NAME).mkdir()
    return path


def test_temporary_files_may_have_any_path(odd, monkeypatch, processes):
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    with Cluster(tls=True, processes=processes) as cluster:
        produce(cluster.client_config("confluent-kafka", user="ann"), "orders", b"a")
        assert cluster.node(1).data_dir.is_relative_to(odd)
        cluster.node(1).restart()
        assert len(cluster.records("orders")) == 1
    assert list(odd.parent.rglob("*")) == [odd]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a name must be Unicode")
def test_a_path_that_is_not_utf_8_is_used_and_described(odd):
    with Cluster(data_dir=odd / os.fsdecode(b"\xff")) as cluster:
        cluster.send("orders", [b"a"])
        broker = DescribeConfigsResource(
            resource_type=4, resource_name="1", configuration_keys=None
        )
        with Connection(cluster.bootstrap_servers) as connection:
            (directory,) = connection.call(DescribeLogDirsRequest(topics=None)).results
            request = DescribeConfigsRequest(resources=[broker], include_synonyms=True)
            (described,) = connection.call(request).results
    settings = {each.name: each.value for each in described.configs}
    assert directory.log_dir == settings["log.dirs"] == f"{odd}/\\udcff/node-1"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["--ephemeral"], ["--ephemeral", "--nodes", 2], ["--data-dir", ODD_NAME]]
)
def test_the_commands_take_any_path_and_librdkafkas_addresses(odd, options):
    program, env = [sys.executable, "-m", "tinybroker"], {"TMPDIR": str(odd)}
    command = [*program, "serve", "--port", 0, *options]
    with Process(command, odd.parent / "log", env=env, cwd=odd.parent) as server:
        server.wait_for(lambda: "is ready on" in server.log, "the start")
        addresses = server.log.split("is ready on ")[1].split()[0].split(",")
        servers = "".join(f"plaintext://{each}/, " for each in addresses)
        produce({"bootstrap.servers": servers}, "orders", b"a")
        printed = run([*program, "consume", "orders", "--json", "--bootstrap", servers]).stdout
        assert json.loads(printed)["value"] == "a"
        assert list(odd.rglob("*.log"))
        assert server.terminate() == 0


@pytest.mark.parametrize("flavour", [kafka, confluent], ids=["aiokafka", "confluent"])
def test_faststream_reaches_a_cluster_of_several_nodes(trio, flavour):
    async def scenario():
        broker = flavour.KafkaBroker(**trio.client_config("faststream"), logger=None)

        @broker.subscriber("orders", group_id="billing", auto_offset_reset="earliest")
        @broker.publisher("invoices")
        async def bill(order: dict):
            return {"order": order["id"]}

        await trio.aio.send("orders", [{"id": 1}])
        async with broker:
            await broker.start()
            return await trio.aio.wait_for_records("invoices", 1)

    assert [record.json() for record in asyncio.run(scenario())] == [{"order": 1}]
