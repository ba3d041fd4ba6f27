import contextlib
import os

import pytest

from tests.compat.differential import three_nodes
from tests.compat.differential.secured import CLUSTER_USERS, SETTINGS
from tests.support.kafka import LIGHT_SETTINGS, Kafka
from tests.support.security import acl, grant, log_in
from tests.support.server import Server
from tests.support.wire import Connection


class SecuredKafka(Kafka):
    def _connect(self, address):
        return log_in(Connection(address), "admin")


def prepared(address):
    with Connection(address) as connection:
        grant(log_in(connection, "admin"), *(acl(user, user=user) for user in CLUSTER_USERS))
    return address


@pytest.fixture(scope="session")
def secured_kafka_address(tmp_path_factory):
    if address := os.environ.get("TEST_SECURED_KAFKA_ADDRESS"):
        yield prepared(address)
        return
    directory = tmp_path_factory.mktemp("secured-kafka")
    with SecuredKafka(directory, settings=LIGHT_SETTINGS | SETTINGS) as kafka:
        yield prepared(kafka.bootstrap_servers)


@pytest.fixture(scope="session")
def secured_tinybroker_address(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("secured"), settings=SETTINGS) as server:
        yield prepared(server.bootstrap_servers)


@pytest.fixture(scope="session")
def kafka_cluster_address(tmp_path_factory):
    """Of node 1, as is the next."""
    if address := os.environ.get("TEST_KAFKA_CLUSTER_ADDRESS"):
        yield three_nodes.with_coordinators_on_node_1(address)
        return
    with three_nodes.KafkaInOneJvm(tmp_path_factory.mktemp("kafka-cluster")) as kafka:
        yield three_nodes.with_coordinators_on_node_1(kafka.bootstrap_servers.split(",")[0])


@pytest.fixture(scope="session")
def tinybroker_cluster_address(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        addresses = {}
        for node_id in (2, 3, 1):
            settings = three_nodes.node_settings(node_id)
            server = Server(
                tmp_path_factory.mktemp("node"), settings=settings, join=addresses.get(2)
            )
            addresses[node_id] = stack.enter_context(server).bootstrap_servers
        yield three_nodes.with_coordinators_on_node_1(addresses[1])
