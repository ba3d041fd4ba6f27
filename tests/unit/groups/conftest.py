import pytest

from tests.unit.groups.rig import Rig


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig
