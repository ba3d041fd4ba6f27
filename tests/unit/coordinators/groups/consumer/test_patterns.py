import asyncio

import pytest

from tinybroker.coordinators.groups.consumer.patterns import MAX_SEARCHES, TopicPatterns
from tinybroker.ports.workers import ThreadWorkers
from tinybroker_protocol.errors import ErrorCode


@pytest.fixture
def workers():
    workers = ThreadWorkers()
    yield workers
    workers.close()


def test_a_search_beyond_the_bound_gets_a_retriable_error_until_there_is_room(workers):
    async def search():
        patterns = TopicPatterns(None, workers)
        searches = [patterns.among("a.", ["ab", "b"]) for _ in range(MAX_SEARCHES + 1)]
        *found, refused = await asyncio.gather(*searches, return_exceptions=True)
        assert found == [["ab"]] * MAX_SEARCHES
        assert refused.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
        assert await patterns.among("b", ["ab", "b"]) == ["b"]

    asyncio.run(search())
