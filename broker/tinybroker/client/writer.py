"""Appending records exactly once."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from tinybroker import forks, real_time
from tinybroker.client import topics
from tinybroker.client.session import ClientSession
from tinybroker.errors import BrokerError, check
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import InitProducerIdRequest
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)

TOO_LARGE = (ErrorCode.MESSAGE_TOO_LARGE, ErrorCode.RECORD_LIST_TOO_LARGE)

_ACKS_ALL = -1
# The log has neither this batch nor the one before it: it lost records, or is a new topic.
_SEQUENCE_LOST = (ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode.UNKNOWN_PRODUCER_ID)


class ProducerRecord(NamedTuple):
    """A record to append. Without a timestamp it gets the time of sending."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp_ms: int | None = None


class Writer:
    """An idempotent producer with one batch in flight, acknowledged by all in-sync replicas."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._producer: tuple[int, int] | None = None
        self._sequences: dict[tuple[str, int], int] = {}
        forks.in_each_child(self, Writer._after_fork)

    def append(self, topic: str, partition: int, producer_records: Sequence[ProducerRecord]) -> int:
        """Append one batch, creating the topic if the broker does so. Returns its first offset."""
        now_ms = real_time.wall_ms()
        batch = [
            records.Record(key, value, now_ms if timestamp_ms is None else timestamp_ms, headers)
            for value, key, headers, timestamp_ms in producer_records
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
                acks=_ACKS_ALL, timeout_ms=session.broker_timeout_ms, topic_data=[data]
            )
            (answer,) = session.call(request, leader).responses[0].partition_responses
            reasons = [each.batch_index_error_message for each in answer.record_errors]
            check(answer.error_code, what, reasons[0] if reasons else answer.error_message)
            return answer.base_offset

        # A failed batch may yet be in the log, and the next would be taken for its duplicate.
        # So the producer id is kept only on success.
        self._producer = None
        offset = session.retry(what, attempt)
        self._producer = producer
        self._sequences[topic, partition] = (sequence + len(batch)) % 2**31
        return offset

    def _after_fork(self) -> None:
        """Under its parent's producer id, the batches of either would pass for duplicates."""
        self._lock = threading.Lock()
        self._producer = None

    def _new_producer(self) -> tuple[int, int]:
        request = InitProducerIdRequest(transactional_id=None, transaction_timeout_ms=-1)
        response = self._session.ask("get a producer id", request)
        self._sequences.clear()
        return response.producer_id, response.producer_epoch
