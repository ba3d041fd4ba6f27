import pytest

import tinybroker
from tests.support.names import unique_name


@pytest.fixture(scope="session")
def embedded_address():
    with tinybroker.Cluster() as cluster:
        yield cluster.bootstrap_servers


@pytest.fixture(params=["embedded", pytest.param("apache_kafka", marks=pytest.mark.slow)])
def address(request):
    return request.getfixturevalue(f"{request.param}_address")


@pytest.fixture
def client(address):
    with tinybroker.connect(address) as client:
        yield client


@pytest.fixture
def topic():
    return unique_name("client")
