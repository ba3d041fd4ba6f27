import os

import pytest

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
