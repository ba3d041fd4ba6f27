"""Pod 3 beside three voters, as real nodes on one loop. A test stands in for Kubernetes."""

import asyncio
import contextlib

import pytest

from tests.support.processes import free_ports
from tests.support.waiting import eventually
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.container.kubernetes import companion
from tinybroker.container.kubernetes.api import Scale
from tinybroker.errors import NodeRemovedError
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker.server.node.system import system_ports
from tinybroker_protocol.messages import create_topics_request as create


@pytest.fixture
def stopping(pod, tmp_path, monkeypatch):
    """Asks pod 3 to stop. Returns how its node ended, if it did, and the members after that."""
    monkeypatch.setattr(companion, "_LINGER_MS", 0)
    monkeypatch.setattr(companion, "_POLL_MS", 20)
    monkeypatch.setattr(companion, "_API_PATIENCE_MS", 100)
    ports = free_ports(4)
    voters = ",".join(f"{n}@127.0.0.1:{ports[n]}" for n in range(3))

    async def start(number, stack):
        settings = {"node.id": number, "listeners": f"PLAINTEXT://127.0.0.1:{ports[number]}"}
        settings |= {"controller.quorum.voters": voters, "log.dirs": tmp_path / str(number)}
        settings |= {"broker.session.timeout.ms": 60_000}
        node = BrokerServer(BrokerConfig.parse(settings), system_ports(durable=False))
        stack.push_async_callback(node.stop, hand_over=False)
        await node.bind()
        await node.start()
        return node

    async def scenario(read_scale, min_isr, grace_s):
        async with contextlib.AsyncExitStack() as stack:
            first, *_, last = await asyncio.gather(*(start(n, stack) for n in range(4)))
            config = create.CreatableTopicConfig(name="min.insync.replicas", value=str(min_isr))
            topic = create.CreatableTopic(
                name="t", num_partitions=2, replication_factor=4, configs=[config]
            )
            request = create.CreateTopicsRequest(topics=[topic], timeout_ms=30_000)
            created = await last.components.controller.administer(request, 30_000)
            assert not created.topics[0].error_code
            own = companion.PodCompanion(
                pod._replace(grace_s=grace_s), read_scale, Address("127.0.0.1", 0)
            )
            await own.attach(last)
            stack.callback(own.close)
            await own.before_stop()
            end, metadata = last.crashed.done() and last.crashed.result(), first.components.metadata
            await eventually(lambda: not end or 3 not in metadata.image.brokers)
            return end, sorted(metadata.image.brokers.keys() - metadata.image.leaving.keys())

    return lambda read_scale, min_isr=2, grace_s=600: asyncio.run(
        scenario(read_scale, min_isr, grace_s)
    )


def unreachable():
    raise ConnectionRefusedError


def test_a_surplus_pod_stays_until_its_node_is_removed(stopping):
    end, members = stopping(lambda: Scale(3, rolling=False))
    assert isinstance(end, NodeRemovedError)
    assert members == [0, 1, 2]


@pytest.mark.parametrize(
    "read_scale",
    [lambda: Scale(4, rolling=True), lambda: Scale(2, rolling=False), unreachable],
    ids=["restarted", "paused", "unsure"],
)
def test_any_other_pod_stops_as_a_member(stopping, read_scale):
    assert stopping(read_scale) == (False, [0, 1, 2, 3])


def test_a_pod_that_cannot_be_drained_says_why_and_follows_a_change_of_size(stopping, caplog):
    def surplus_until_refused():
        return Scale(0 if "needs 4 in-sync replicas" in caplog.text else 3, rolling=False)

    assert stopping(surplus_until_refused, min_isr=4) == (False, [0, 1, 2, 3])
    assert "Node 3 is surplus, but stays" in caplog.text


def test_a_pod_that_cannot_be_drained_stops_before_it_would_be_killed(stopping, caplog):
    assert stopping(lambda: Scale(3, rolling=False), min_isr=4, grace_s=1) == (False, [0, 1, 2, 3])
    assert "The grace period is ending" in caplog.text
