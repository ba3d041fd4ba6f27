import pytest

from tinybroker import Cluster


@pytest.fixture(scope="module")
def shared():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    shared.reset()
    return shared
