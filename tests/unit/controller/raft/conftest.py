import pytest

from tests.support.rigs.controller import ControllerRig


@pytest.fixture
def rig():
    with ControllerRig(nodes=0) as rig:
        yield rig
