import uuid

import pytest

from tests.support import docker
from tests.support.toolchains import unavailable


@pytest.fixture(scope="session", autouse=True)
def image():
    if problem := docker.engine_problem():
        unavailable(f"this test needs a Docker engine with Compose: {problem}")
    docker.build_image()


@pytest.fixture
def network():
    name = f"tinybroker-{uuid.uuid4().hex[:8]}"
    docker.docker("network", "create", name)
    yield name
    docker.docker("network", "rm", name)
