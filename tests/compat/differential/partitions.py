"""What the scenarios of the APIs that act on partitions share."""

import uuid

from tests.support.batches import YESTERDAY_MS, Record, batch
from tests.support.topics import TIMEOUT_MS, Topic, produce_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.delete_records_request import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)

FIRST_VERSION_WITH_TOPIC_IDS = 13  # of Produce and of Fetch


def absent_topic(peer):
    return Topic(peer.name("absent"), uuid.uuid4().bytes)


def unknown_topic_error(peer):
    if peer.version >= FIRST_VERSION_WITH_TOPIC_IDS:
        return ErrorCode.UNKNOWN_TOPIC_ID
    return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def timed_batch(*delays_ms, **options):
    """A batch whose records come so long after YESTERDAY_MS."""
    return batch(*(Record(b"value", timestamp=YESTERDAY_MS + ms) for ms in delays_ms), **options)


def append(peer, topic, *batches, index=0):
    for each in batches:
        (answer,) = peer.call(produce_request(topic, {index: each})).responses
        assert answer.partition_responses[0].error_code == ErrorCode.NONE, answer


def delete_records_request(topic, offsets):
    partitions = [DeleteRecordsPartition(partition_index=n, offset=o) for n, o in offsets.items()]
    topics = [DeleteRecordsTopic(name=topic.name, partitions=partitions)]
    return DeleteRecordsRequest(topics=topics, timeout_ms=TIMEOUT_MS)
