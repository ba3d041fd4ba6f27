"""Appending records exactly once."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from tinybroker.client import topics
from tinybroker.client.errors import BrokerError, check
from tinybroker.client.session import Session
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)

TOO_LARGE = (ErrorCode.MESSAGE_TOO_LARGE, ErrorCode.RECORD_LIST_TOO_LARGE)

_ALL_REPLICAS = -1
# The log has neither this batch nor the one before it: it lost records, or is a new topic.
_SEQUENCE_LOST = (ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode.UNKNOWN_PRODUCER_ID)


class Outgoing(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp_ms: int | None = None


class Writer:
    """An idempotent producer with one batch in flight, acknowledged by all in-sync replicas."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._producer: tuple[int, int] | None = None
        self._sequences: dict[tuple[str, int], int] = {}

    def append(self, topic: str, partition: int, outgoing: Sequence[Outgoing]) -> int:
        """Append one batch, creating the topic if the broker does so. Returns its first offset."""
        now_ms = time.time_ns() // 1_000_000
        batch = [
            records.Record(key, value, now_ms if timestamp_ms is None else timestamp_ms, headers)
            for value, key, headers, timestamp_ms in outgoing
        ]
        with self._lock:
            try:
                return self._send(topic, partition, batch)
            except BrokerError as error:
                if error.code not in _SEQUENCE_LOST:
                    raise
            return self._send(topic, partition, batch)

    def _send(self, topic: str, partition: int, batch: list[records.Record]) -> int:
        session = self._session
        what = f"append to partition {partition} of {topic!r}"
        producer_id, producer_epoch = producer = self._producer or self._new_producer()
        sequence = self._sequences.get((topic, partition), 0)
        encoded = records.build_batch(
            batch, producer_id=producer_id, producer_epoch=producer_epoch, base_sequence=sequence
        )

        find_topic = topics.topic_finder(session, topic)

        def attempt() -> int:
            find_topic()
            leader = session.leader(topic, partition)
            data = TopicProduceData(
                name=topic,
                topic_id=session.topic(topic).topic_id,
                partition_data=[PartitionProduceData(index=partition, records=encoded)],
            )
            request = ProduceRequest(
                acks=_ALL_REPLICAS, timeout_ms=session.patience_ms, topic_data=[data]
            )
            (answer,) = session.call(request, leader).responses[0].partition_responses
            reasons = [each.batch_index_error_message for each in answer.record_errors]
            check(answer.error_code, what, reasons[0] if reasons else answer.error_message)
            return answer.base_offset

        # A failed batch may yet be in the log, where the next one would pass for its retry.
        self._producer = None
        offset = session.retry(what, attempt)
        self._producer = producer
        self._sequences[topic, partition] = (sequence + len(batch)) % 2**31
        return offset

    def _new_producer(self) -> tuple[int, int]:
        request = InitProducerIdRequest(transactional_id=None, transaction_timeout_ms=-1)
        response = self._session.ask("get a producer id", request)
        self._sequences.clear()
        return response.producer_id, response.producer_epoch
