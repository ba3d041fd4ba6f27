from contextlib import closing

import pytest

from tests.support.raft import Group


@pytest.fixture
def group():
    with closing(Group()) as group:
        yield group
