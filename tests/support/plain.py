"""For tests of `Cluster` and the commands. A request goes to one node, once, with no retry."""

import psutil

from tests.support.batches import batch
from tests.support.topics import Topic, produce_request
from tests.support.wire import Connection
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic

BY_NAME = 12  # the last version of Produce that names its topics


def produce(node, topic, value, *, acks=-1, timeout_ms=30_000, client_id="tests"):
    """Send one record to partition 0, and return the error code."""
    request = produce_request(Topic(topic, ZERO_UUID), {0: batch(value)}, acks=acks)
    request.timeout_ms = timeout_ms
    with Connection(node.address, client_id=client_id) as connection:
        response = connection.call(request, BY_NAME)
    return ErrorCode(response.responses[0].partition_responses[0].error_code)


def metadata(node, *topics):
    wanted = [MetadataRequestTopic(name=name) for name in topics] or None
    with Connection(node.address) as connection:
        return connection.call(MetadataRequest(topics=wanted, allow_auto_topic_creation=False))


def values(cluster, topic, offset=0):
    return [record.value for record in cluster.log(topic).read(offset)]


def is_gone(process):
    """Whether a `psutil.Process` has ended, even if nobody has collected its status."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
