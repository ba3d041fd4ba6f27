"""`Cluster.aio` and `Node.aio`."""

import asyncio
import inspect
import re
import sys
import threading
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer

from tests.support.processes import run
from tests.support.waiting import eventually
from tinybroker import ArgumentError, Cluster, Log, Node, TimedOutError
from tinybroker.testing.cluster import AsyncCluster, AsyncLog
from tinybroker.testing.node import AsyncNode

NEVER_BLOCK = {Cluster: {"client_config", "log", "node"}}


def threads():
    return [each for each in threading.enumerate() if each.name == "tinybroker-aio"]


@pytest.mark.parametrize(
    ("blocking", "twins"), [(Cluster, AsyncCluster), (Node, AsyncNode), (Log, AsyncLog)]
)
def test_every_blocking_method_has_a_coroutine_twin(blocking, twins):
    """Give a new method its line in the class of twins: `name = twin(Cluster.name)`."""

    def signatures(kind, wanted):
        found = inspect.getmembers(kind, wanted)
        return {name: inspect.signature(each) for name, each in found if name[0] != "_"}

    expected = signatures(blocking, inspect.isfunction)
    for name in NEVER_BLOCK.get(blocking, ()):
        del expected[name]
    assert signatures(twins, inspect.iscoroutinefunction) == expected
    assert [name for name in expected if getattr(twins, name).__name__ != name] == []


def test_a_client_on_the_loop_runs_during_a_wait_and_a_restart(single):
    async def scenario():
        async with AIOKafkaProducer(**single.client_config("aiokafka")) as producer:
            waiting = asyncio.create_task(single.aio.wait_for_records("orders", 2))
            await producer.send_and_wait("orders", b"a")
            await (await single.aio.leader("orders")).aio.restart()
            await producer.send("orders", b"b")
            return await waiting, await single.aio.log("orders").latest()

    records, latest = asyncio.run(scenario())
    assert [each.value for each in records] == [b"a", b"b"] and latest == records[1]


def test_many_waits_do_not_keep_out_the_call_that_ends_them(single):
    async def scenario():
        waits = [single.aio.wait_for_records("orders", 1) for _ in range(40)]
        return await asyncio.gather(*waits, single.aio.send("orders", [b"a"]))

    assert [len(each) for each in asyncio.run(scenario())[:-1]] == [1] * 40


def test_errors_are_those_of_the_blocking_method(single):
    with pytest.raises(ArgumentError, match="count must be"):
        asyncio.run(single.aio.wait_for_records("orders", -1))
    with pytest.raises(TimedOutError, match=r"there is no such topic$"):
        asyncio.run(single.aio.wait_for_records("orders", 1, timeout=0.01))


def test_a_blocking_wait_that_times_out_inside_a_loop_says_so(single):
    async def scenario():
        single.wait_for_members("billing", 1, timeout=0.01)

    with pytest.raises(TimedOutError, match=r"no such group\. .*running event loop.*cluster\.aio"):
        asyncio.run(scenario())


@pytest.mark.parametrize(
    "call",
    [
        lambda cluster: cluster.aio.wait_for_records("orders", 1, timeout=600),
        lambda cluster: cluster.aio.wait_until_healthy(timeout=600),
        lambda cluster: cluster.aio.send("lonely", [b"a"]),
    ],
    ids=["wait", "wait on the supervisor", "retries"],
)
def test_a_cancelled_call_ends_its_thread_and_does_nothing_later(trio, call):
    async def scenario():
        with pytest.raises(TimeoutError) as raised:
            await asyncio.wait_for(call(trio), 0.05)
        assert not isinstance(raised.value, TimedOutError)
        async with asyncio.timeout(10):
            await eventually(lambda: not threads())

    trio.create_topic("lonely", replication_factor=1)
    trio.leader("lonely").stop()
    asyncio.run(scenario())
    trio.heal()
    assert trio.records("lonely") == []


def test_async_with_starts_and_closes_and_a_cancelled_start_leaves_nothing():
    async def scenario():
        async with Cluster() as cluster:
            assert await cluster.aio.log("orders").append(b"a") == 0
        starting = asyncio.create_task(cluster.aio.start())
        await asyncio.sleep(0)
        starting.cancel()
        await eventually(lambda: not threads())
        return cluster

    before = set(threading.enumerate())
    with pytest.raises(ArgumentError, match="not running"):
        asyncio.run(scenario()).node(1)
    assert set(threading.enumerate()) <= before


@pytest.mark.slow
def test_a_type_checker_knows_the_parameters_and_results(tmp_path):
    (tmp_path / "user.py").write_text(
        "from tinybroker import Cluster\n"
        "async def test(cluster: Cluster) -> None:\n"
        "    reveal_type((await cluster.aio.wait_for_records('a', 1))[0].offset)\n"
        "    await (await cluster.aio.leader('a')).aio.kill()\n"
        "    await cluster.aio.wait_for_lag('a', timeout='long')\n"
        "    cluster.aio.heal()\n"
        "    import dataclasses, pydantic\n"
        "    class Model(pydantic.BaseModel): ...\n"
        "    @dataclasses.dataclass\n"
        "    class Plain: ...\n"
        "    await cluster.aio.send('a', [Model(), Plain(), {'a': 1}], headers={'a': 'b'})\n"
    )
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    printed = run(command, cwd=Path(__file__).parents[3], check=False).stdout
    assert re.search(r'3: note: Revealed type is "(builtins\.)?int"', printed), printed
    errors = re.findall(r"user\.py:(\d+): error: .*\[(.*)\]", printed)
    assert errors == [("5", "arg-type"), ("6", "unused-coroutine")]
