"""Refusing alike the batches that a producer sent behind one which it is about to retry.

The log would do harm with them. From a producer that it does not know it takes any sequence number,
so they would overtake a first batch. To one that it knows it reports a gap, on which librdkafka
takes a new epoch, and sends again under it batches that may be stored already.
"""

from contextlib import suppress

from tinybroker.handlers.call import Call
from tinybroker.replication.leader import Leader
from tinybroker.storage.producers import SEQUENCE_MASK
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.produce_request import ProduceRequest
from tinybroker_protocol.messages.produce_response import ProduceResponse
from tinybroker_protocol.records import BatchHeader, read_header

_REMEMBERED_MS = 5000  # a producer that gives up on a batch is held up no longer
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
                if header.producer_id >= 0:
                    writer = header.producer_id, header.producer_epoch
                    key = topic, partition.index, *writer, header.base_sequence
                    call.connection.lane = None
                    refused.pop(key, None)
                    refused[key] = until_ms, ErrorCode(answer.error_code)
                    if len(refused) > _MAX_REMEMBERED:
                        del refused[next(iter(refused))]


def awaits_first_batch(call: Call) -> bool:
    """Whether a refusal may still count, so that every batch has to pass `check_turn`."""
    latest = next(reversed(call.connection.refused_first_batches.values()), None)
    return latest is not None and call.services.ports.clock.monotonic_ms() < latest[0]


def check_turn(call: Call, leader: Leader, header: BatchHeader) -> None:
    log = leader.log
    producer, awaited = log.producers.get(header.producer_id), 0
    if producer is not None and producer.epoch == header.producer_epoch:
        awaited = (producer.last_sequence + 1) & SEQUENCE_MASK
    if not 0 < (header.base_sequence - awaited) & SEQUENCE_MASK <= SEQUENCE_MASK // 2:
        return  # it is the next batch, or a retry
    for topic in (log.topic, log.topic_id):
        key = topic, log.index, header.producer_id, header.producer_epoch, awaited
        refusal = call.connection.refused_first_batches.get(key)
        if refusal is not None and call.services.ports.clock.monotonic_ms() < refusal[0]:
            raise KafkaError(refusal[1], "an earlier batch was refused, and must go first")


def check_standing(call: Call, leader: Leader) -> None:
    """Call this before reporting a gap. A deposed leader lacks what its successor has taken."""
    sessions, isr = call.services.replicas.sessions, leader.isr
    if any(sessions.is_silent(node) for node in isr.state.isr if node != isr.leader_id):
        message = "this node has lost touch with a follower, and may lead no longer"
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, message)
