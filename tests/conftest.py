"""Fixtures and settings that all suites share."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.loop_guard import guarding_real_disks
from tests.support.server import Server
from tests.support.wire import Connection

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def _blocking_calls():
    with guarding_real_disks() as found:
        yield found


@pytest.fixture(autouse=True)
def _no_loop_waits_for_a_disk(_blocking_calls):
    yield
    found, _blocking_calls[:] = list(dict.fromkeys(_blocking_calls)), []
    assert not found, f"a node's loop waited for the disk: {found}"


@pytest.fixture
def server(tmp_path):
    """A `tinybroker serve` process of the test's own."""
    with Server(tmp_path / "server") as server:
        yield server


@pytest.fixture(scope="session")
def tinybroker_address(tmp_path_factory):
    """The address of one node with default settings, which all tests share."""
    if address := os.environ.get("TEST_BROKER_ADDRESS"):
        yield address
        return
    with Server(tmp_path_factory.mktemp("tinybroker")) as server:
        yield server.bootstrap_servers


@pytest.fixture
def connection(tinybroker_address):
    with Connection(tinybroker_address) as connection:
        yield connection


@pytest.fixture(scope="session")
def apache_kafka_address(tmp_path_factory):
    """The address of one node of Apache Kafka, which all tests share."""
    if address := os.environ.get("TEST_KAFKA_ADDRESS"):
        yield address
        return
    from tests.support.kafka import LIGHT_SETTINGS, Kafka

    with Kafka(tmp_path_factory.mktemp("kafka"), settings=LIGHT_SETTINGS) as kafka:
        yield kafka.bootstrap_servers


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a timestamp, and every worker must arrive at the same names."""
    return argname if isinstance(val, bytes) else None
