import contextlib

import pytest

from tests.compat.tools.runner import Tools
from tests.support.names import unique_name
from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """Kafka's tools, aimed at nodes 1, 2 and 3, which leave replicas and leaders where put."""
    settings = {"auto.leader.rebalance.enable": False, "auto.replica.rebalance.enable": False}
    with contextlib.ExitStack() as stack:
        address = None
        for node in (1, 2, 3):
            directory = tmp_path_factory.mktemp("node")
            own = {"node.id": node, "log.dirs": f"{directory}/a,{directory}/b"}
            server = Server(directory, settings=settings | own, join=address)
            stack.enter_context(server)
            address = address or server.bootstrap_servers
        runner = stack.enter_context(Tools(address))
        wait_until(lambda: _voter_count(address) == 3, "three voters")
        yield runner


@pytest.fixture
def topic(tools):
    """The name of an empty topic with two partitions, on nodes 1, 2 and on nodes 2, 3."""
    name = unique_name("tools")
    tools(f"topics --create --topic {name} --replica-assignment 1:2,2:3")
    return name


def _voter_count(address):
    log = TopicData(topic_name="__cluster_metadata", partitions=[PartitionData()])
    with Connection(address) as connection:
        response = connection.call(DescribeQuorumRequest(topics=[log]))
    return len(response.topics[0].partitions[0].current_voters)
