"""Keeping a producer's second batch from overtaking a first one that it is about to retry.

A log takes any sequence number from a producer that it does not know, since it may have forgotten
it. So it is the connection that remembers a refused first batch, and refuses those behind it alike.
"""

from contextlib import suppress

from tinybroker.handlers.call import Call
from tinybroker.replication.leader import Leader
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.produce_request import ProduceRequest
from tinybroker_protocol.messages.produce_response import ProduceResponse
from tinybroker_protocol.records import BatchHeader, read_header

_REMEMBERED_MS = 5000  # a producer that gives up on its first batch is held up no longer
_MAX_REMEMBERED = 1000
_RETRIED = (
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.LEADER_NOT_AVAILABLE,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
)


def note_refusals(call: Call, request: ProduceRequest, response: ProduceResponse) -> None:
    """The response has the request's partitions, in their order."""
    refused = call.connection.refused_first_batches
    until_ms = call.services.ports.clock.monotonic_ms() + _REMEMBERED_MS
    asked = ((t.name or t.topic_id, each) for t in request.topic_data for each in t.partition_data)
    answers = (each for topic in response.responses for each in topic.partition_responses)
    for (topic, partition), answer in zip(asked, answers, strict=True):
        if answer.error_code in _RETRIED:
            with suppress(KafkaError):  # it is no batch
                header = read_header(partition.records or b"")
                if header.producer_id >= 0 and header.base_sequence == 0:
                    key = topic, partition.index, header.producer_id, header.producer_epoch
                    refused.pop(key, None)
                    refused[key] = until_ms, ErrorCode(answer.error_code)
                    if len(refused) > _MAX_REMEMBERED:
                        del refused[next(iter(refused))]


def check_turn(call: Call, leader: Leader, header: BatchHeader) -> None:
    log = leader.log
    if header.base_sequence <= 0 or log.producers.get(header.producer_id) is not None:
        return
    for topic in (log.topic, log.topic_id):
        key = topic, log.index, header.producer_id, header.producer_epoch
        refusal = call.connection.refused_first_batches.get(key)
        if refusal is not None and call.services.ports.clock.monotonic_ms() < refusal[0]:
            raise KafkaError(
                refusal[1], "the producer's first batch was refused, and must go first"
            )
