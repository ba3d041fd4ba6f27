import pytest

from tests.support.toolchains import require


@pytest.fixture(scope="session")
def java():
    require("java")


@pytest.fixture
def spark(java, kafka_spark):
    return kafka_spark


@pytest.fixture
def where(kafka_cluster):
    return {"bootstrap_servers": kafka_cluster.bootstrap_servers}
