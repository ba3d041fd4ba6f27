import pytest

from tests.support.rigs.coordinators import CoordinatorRig


@pytest.fixture
def rig():
    with CoordinatorRig() as rig:
        yield rig
