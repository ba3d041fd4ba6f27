import pytest

from tests.support.names import unique_name
from tests.support.topics import create_topic


@pytest.fixture
def topic(connection):
    """A new topic of four partitions."""
    return create_topic(connection, unique_name("topic"), partitions=4)


@pytest.fixture
def group():
    return unique_name("group")
