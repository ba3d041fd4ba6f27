"""Writers that remember what a node acknowledged, and check it after the node's restart.

`write(connection)` makes one change. `verify(connection)` runs while nothing writes.
"""

import itertools
import random

from tests.support.batches import CODECS, batch
from tests.support.topics import (
    TIMEOUT_MS,
    creatable,
    produce_request,
    stored_batches,
    wait_for_leader,
)
from tests.support.waiting import wait_until
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest
from tinybroker_protocol.messages.offset_commit_request import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from tinybroker_protocol.messages.offset_fetch_request import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
)


class RecordWriter:
    """Sends each batch once. One that got no answer may be in the log, but only whole."""

    def __init__(self, topic, name, seed, acks=-1):
        self._topic = topic
        self._name = name.encode()
        self._random = random.Random(seed)
        self._acks = acks
        self._sent = []  # the values of each batch
        self._offsets = {}  # by a batch's number, once it is acknowledged

    def write(self, connection):
        prefix = b"%s %d " % (self._name, len(self._sent))
        sizes = self._random.choices([0, 100, 20_000], [5, 5, 1], k=self._random.randint(1, 5))
        self._sent.append([prefix + self._random.randbytes(size) for size in sizes])
        self._send(connection, len(self._sent) - 1)

    def verify(self, connection):
        wait_for_leader(connection, self._topic)
        batches = stored_batches(connection, self._topic, 0)
        offsets = [record.offset for each in batches for record in each.records]
        assert offsets == list(range(len(offsets)))
        found = {}
        for each in batches:
            name, number, _ = each.records[0].value.split(b" ", 2)
            if name == self._name:
                assert int(number) not in found, f"{name} {number} is in the log twice"
                assert [record.value for record in each.records] == self._sent[int(number)]
                found[int(number)] = each.base_offset
        assert list(found) == sorted(found)
        assert {number: found.get(number) for number in self._offsets} == self._offsets
        self._offsets = found  # what a consumer could read must stay, too

    def _send(self, connection, number):
        codec = list(CODECS)[number % len(CODECS)]
        records = batch(*self._sent[number], codec=codec, producer=self._producer(number))
        request = produce_request(self._topic, {0: records}, acks=self._acks)
        (answer,) = connection.call(request).responses[0].partition_responses
        assert answer.error_code == ErrorCode.NONE, answer
        assert self._offsets.setdefault(number, answer.base_offset) == answer.base_offset

    def _producer(self, number):
        return (-1, -1, -1)


class IdempotentWriter(RecordWriter):
    """Sends its last five batches again after a restart, as a client with five in flight may."""

    def verify(self, connection):
        super().verify(connection)
        for number in range(len(self._sent))[-5:]:
            self._send(connection, number)
        super().verify(connection)
        assert len(self._offsets) == len(self._sent)

    def _producer(self, number):
        return (1 << 40, 0, sum(map(len, self._sent[:number])))


class OffsetWriter:
    def __init__(self, topic, group):
        self._topic = topic
        self._group = group
        self._sent = self._acknowledged = -1

    def write(self, connection):
        self._sent += 1
        partition = OffsetCommitRequestPartition(committed_offset=self._sent)
        topics = [OffsetCommitRequestTopic(topic_id=self._topic.id, partitions=[partition])]
        response = connection.call(OffsetCommitRequest(group_id=self._group, topics=topics))
        assert response.topics[0].partitions[0].error_code == ErrorCode.NONE, response
        self._acknowledged = self._sent

    def verify(self, connection):
        def once_loaded():
            connection.call(FindCoordinatorRequest(coordinator_keys=[self._group]))
            wanted = OffsetFetchRequestGroup(group_id=self._group, topics=None)
            (group,) = connection.call(OffsetFetchRequest(groups=[wanted])).groups
            return group.error_code == ErrorCode.NONE and group

        topics = wait_until(once_loaded, "the group's coordinator").topics
        offset = topics[0].partitions[0].committed_offset if topics else -1
        assert offset in (self._acknowledged, self._sent)
        self._acknowledged = offset


class TopicWriter:
    def __init__(self):
        self._names = (f"created-{number}" for number in itertools.count())
        self._ids = {}

    def write(self, connection):
        request = CreateTopicsRequest(topics=[creatable(next(self._names))], timeout_ms=TIMEOUT_MS)
        (result,) = connection.call(request).topics
        assert result.error_code == ErrorCode.NONE, result
        self._ids[result.name] = result.topic_id

    def verify(self, connection):
        topics = connection.call(MetadataRequest(topics=None)).topics
        assert self._ids.items() <= {topic.name: topic.topic_id for topic in topics}.items()
