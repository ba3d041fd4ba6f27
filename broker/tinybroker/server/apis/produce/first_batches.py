"""Refusing alike the batches that a producer sent behind one which it is about to retry.

The log would do harm with them. From a producer that it does not know it takes any sequence number,
so they would overtake a first batch. To one that it knows it reports a gap, on which librdkafka
takes a new epoch, and sends again under it batches that may be stored already.
"""

from contextlib import suppress

from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.log.storage.producer_state import SEQUENCE_MASK
from tinybroker.ports.clock import Clock
from tinybroker.ports.disk import Buffer
from tinybroker.server.apis.produce import ProduceParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ProduceRequest
from tinybroker_protocol.messages.produce_response import PartitionProduceResponse, ProduceResponse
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


def note_refusal(
    clock: Clock,
    context: RequestContext,
    topic: str | bytes,
    answer: PartitionProduceResponse,
    batch: BatchHeader | Buffer | None,
) -> None:
    """Remember that `answer` refuses this batch, if its producer is going to retry it."""
    if answer.error_code not in _RETRIED:
        return
    with suppress(KafkaError):  # it is no batch
        header = batch if isinstance(batch, BatchHeader) else read_header(batch or b"")
        if header.producer_id >= 0:
            refused = context.connection.refused_first_batches
            writer = header.producer_id, header.producer_epoch
            key = topic, answer.index, *writer, header.base_sequence
            refused.pop(key, None)
            refused[key] = clock.monotonic_ms() + _REMEMBERED_MS, ErrorCode(answer.error_code)
            if len(refused) > _MAX_REMEMBERED:
                del refused[next(iter(refused))]


def note_refusals(
    clock: Clock, context: RequestContext, request: ProduceRequest, response: ProduceResponse
) -> None:
    """For a request that was refused as a whole. The response has its partitions, in order."""
    for topic, refused in zip(request.topic_data, response.responses, strict=True):
        for each, answer in zip(topic.partition_data, refused.partition_responses, strict=True):
            note_refusal(clock, context, topic.name or topic.topic_id, answer, each.records)


def check_turn(
    parts: ProduceParts, context: RequestContext, leader: LeaderPartition, header: BatchHeader
) -> None:
    """Raise the error of an earlier batch that was refused, if this one would overtake it."""
    log = leader.log
    producer, awaited = log.producer_state.get(header.producer_id), 0
    if producer is not None and producer.epoch == header.producer_epoch:
        awaited = (producer.last_sequence + 1) & SEQUENCE_MASK
    if not 0 < (header.base_sequence - awaited) & SEQUENCE_MASK <= SEQUENCE_MASK // 2:
        return  # it is the next batch, or a retry
    for topic in (log.topic, log.topic_id):
        key = topic, log.partition, header.producer_id, header.producer_epoch, awaited
        refusal = context.connection.refused_first_batches.get(key)
        if refusal is not None and parts.clock.monotonic_ms() < refusal[0]:
            raise KafkaError(refusal[1], "an earlier batch was refused, and must go first")


def doubt_of_leadership(parts: ProduceParts, leader: LeaderPartition) -> KafkaError | None:
    """An error to report in place of a gap: a deposed leader lacks its successor's writes."""
    sessions, isr = parts.fetch_sessions, leader.isr
    if any(sessions.is_silent(node) for node in isr.state.isr if node != isr.leader_id):
        message = "this node has lost touch with a follower, and may lead no longer"
        return KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, message)
    return None
