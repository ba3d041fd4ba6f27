"""Every control is tested on embedded nodes, and again on nodes that are processes."""

import pytest

from tinybroker import Cluster

MODES = [
    pytest.param(False, id="embedded"),
    pytest.param(True, id="processes", marks=pytest.mark.slow),
]


@pytest.fixture(scope="session", params=MODES)
def processes(request):
    return request.param


@pytest.fixture(scope="session")
def shared_clusters(processes):
    with (
        Cluster(processes=processes) as one,
        Cluster(nodes=3, processes=processes) as three,
    ):
        yield one, three


@pytest.fixture
def single(shared_clusters):
    """An empty cluster of one node."""
    yield shared_clusters[0]
    shared_clusters[0].reset()


@pytest.fixture
def trio(shared_clusters):
    """A cluster of three nodes, with one partition of "orders" on all of them."""
    cluster = shared_clusters[1]
    cluster.create_topic("orders")
    yield cluster
    cluster.reset()
    cluster.wait_until_healthy()
