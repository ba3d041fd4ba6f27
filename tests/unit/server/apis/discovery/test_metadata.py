"""What a client is told of several nodes, of listeners, and of nodes that are down."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.support.clock import FakeClock
from tinybroker.config.address import Address
from tinybroker.metadata.image import (
    NO_LEADER,
    BrokerRegistration,
    MetadataImage,
    PartitionState,
    TopicImage,
)
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.addresses import AdvertisedAddresses
from tinybroker.server.apis.discovery import DiscoveryParts, describe_cluster, metadata
from tinybroker.server.apis.shared_results import SharedResults
from tinybroker_protocol import framing
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.describe_cluster_request import DescribeClusterRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest


def broker(node, host="10.0.0.1", fenced=False, **endpoints):
    endpoints = endpoints or {"INSIDE": host}
    by_listener = {name: Address(each, 9000 + node) for name, each in endpoints.items()}
    return BrokerRegistration(node, 1, Address(host, 9000 + node), by_listener, fenced=fenced)


def call_to_node_1(*brokers, listener="INSIDE", version=13, partitions=(), controller=1):
    image = MetadataImage()
    image.brokers = {each.id: each for each in brokers}
    topic = image.topics["t"] = TopicImage("t", b"t" * 16)
    topic.partitions += partitions
    cache = SimpleNamespace(node_id=1, image=image)
    quorum = SimpleNamespace(leader=controller and SimpleNamespace(node_id=controller))
    parts = DiscoveryParts("cluster", cache, AdvertisedAddresses(cache, quorum, None), None, None)
    dialled = Address("192.168.0.5", 9001)
    return parts, SimpleNamespace(listener=listener, version=version, local_address=dialled)


def describe_all(call):
    (response,) = describe_for_each(call[0], [call[1]])
    return response


def describe_for_each(parts, contexts, between=lambda: None):
    async def main():
        tasks = Tasks(FakeClock(), lambda error: pytest.fail(repr(error)))
        shared = parts._replace(all_topics=SharedResults(tasks))
        answers = []
        for context in contexts:
            answer = metadata.handle(shared, context, MetadataRequest(topics=None))
            answers.append(tasks.spawn_sliced(answer))
            await asyncio.sleep(0)
            between()
        return await asyncio.gather(*answers)

    return asyncio.run(main())


@pytest.mark.parametrize("version", [0, 8, 13])
def test_clients_that_ask_for_all_topics_at_once_share_one_encoding(version):
    states = [PartitionState((1,), (1,), 1)] * 3000
    parts, context = call_to_node_1(broker(1), partitions=states, version=version)
    first, *others = describe_for_each(parts, [context] * 10)
    assert all(other.topics is first.topics for other in others)
    pieces = framing.response_parts(first, version, 7)
    assert any(piece is first.topics.data for piece in pieces)
    assert b"".join(pieces) == framing.encode_response(first, version, 7)


def test_a_client_is_never_given_the_topics_from_before_it_asked():
    parts, context = call_to_node_1(broker(1))
    image = parts.metadata.image

    def grow():
        image.topics["t"].partitions.append(PartitionState((1,), (1,), 1))
        image.offset += 1

    answers = describe_for_each(parts, [context] * 3, grow)
    assert [len(answer.topics[0].partitions) for answer in answers] == [0, 1, 2]


def test_a_client_is_told_the_listener_that_it_came_in_on():
    nodes = [broker(n, INSIDE=f"node{n}", OUTSIDE="localhost") for n in (1, 2)]
    for listener, hosts in (("INSIDE", ["node1", "node2"]), ("OUTSIDE", ["localhost"] * 2)):
        response = describe_all(call_to_node_1(*nodes, listener=listener))
        assert [each.host for each in response.brokers] == hosts


@pytest.mark.parametrize(
    ("peer_host", "told"),
    [("10.0.0.1", "192.168.0.5"), ("127.0.0.1", "192.168.0.5"), ("10.0.0.2", "10.0.0.2")],
)
def test_a_wildcard_on_this_machine_becomes_the_address_that_the_client_dialled(peer_host, told):
    here, peer = broker(1, INSIDE=""), broker(2, peer_host, INSIDE="")
    parts, call = call_to_node_1(here, peer)
    assert parts.addresses.address_for(call, here) == Address("192.168.0.5", 9001)
    assert parts.addresses.address_for(call, peer) == Address(told, 9002)


@pytest.mark.parametrize(
    ("version", "lacking"), [(5, ErrorCode.LEADER_NOT_AVAILABLE), (6, ErrorCode.LISTENER_NOT_FOUND)]
)
def test_a_leader_that_the_client_cannot_reach_is_no_leader(version, lacking):
    nodes = [broker(1), broker(2, fenced=True), broker(3, OTHER="c")]
    states = [
        PartitionState((1, 2), (1,), 1),
        PartitionState((2,), (), NO_LEADER),
        PartitionState((3, 1), (3,), 3, offline=(1,)),
    ]
    response = describe_all(call_to_node_1(*nodes, version=version, partitions=states))
    assert [each.node_id for each in response.brokers] == [1]
    assert [
        (each.error_code, each.leader_id, each.offline_replicas)
        for each in response.topics[0].partitions
    ] == [(0, 1, [2]), (ErrorCode.LEADER_NOT_AVAILABLE, -1, [2]), (lacking, -1, [3, 1])]


def test_version_0_leaves_dead_replicas_out():
    nodes, state = [broker(1), broker(2, fenced=True)], PartitionState((1, 2), (1,), 1)
    response = describe_all(call_to_node_1(*nodes, version=0, partitions=[state]))
    (partition,) = response.topics[0].partitions
    assert (partition.error_code, partition.replica_nodes) == (ErrorCode.REPLICA_NOT_AVAILABLE, [1])


@pytest.mark.parametrize(("controller", "told"), [(2, 2), (3, 1), (None, 1)])
def test_this_node_stands_in_for_a_controller_that_cannot_be_reached(controller, told):
    call = call_to_node_1(broker(1), broker(2), broker(3, fenced=True), controller=controller)
    assert describe_all(call).controller_id == told


def test_fenced_nodes_are_listed_on_request():
    call = call_to_node_1(broker(1), broker(2, fenced=True))
    for wanted, nodes in ((False, [(1, False)]), (True, [(1, False), (2, True)])):
        response = describe_cluster.handle(
            *call, DescribeClusterRequest(include_fenced_brokers=wanted)
        )
        assert [(each.broker_id, each.is_fenced) for each in response.brokers] == nodes
