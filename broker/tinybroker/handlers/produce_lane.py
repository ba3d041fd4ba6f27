"""A short way for a producer that keeps writing to one partition.

Such requests differ only in their correlation id and their batch, and their responses only in the
offsets. So they are matched and answered as bytes, and all that have arrived share one write to
the log. Every batch is still validated in full. On any doubt nothing is done, and the request goes
to the handler.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from functools import partial
from struct import Struct

from tinybroker.handlers.call import Call
from tinybroker.handlers.first_batches import awaits_first_batch
from tinybroker.replication.leader import Leader
from tinybroker_protocol import framing, records
from tinybroker_protocol.codec.primitives import DecodeError, read_varint
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)
from tinybroker_protocol.messages.produce_response import (
    PartitionProduceResponse,
    ProduceResponse,
    TopicProduceResponse,
)

# A batch beyond either of these is validated off the loop.
INLINE_VALIDATION_US = 2000
INLINE_INFLATED_BYTES = 2 << 20

FIRST_WITH_ZSTD = 7
_FIRST_WITH_LOG_START = 5
_MAX_RUN = 64
_OUTCOME = "hqqq"  # the error code, base offset, log append time and log start offset
_SIZE_BYTES = framing.SIZE.size
_EMPTY_TAGS = b"\0\0\0"  # of the partition, the topic and the request


class Lane:
    """Opened by a request that the handler has accepted, and good until the metadata changes.

    So whatever decided that request (leader, settings, permissions) holds for those that match it.
    """

    def __init__(self, call: Call, request: ProduceRequest, leader: Leader) -> None:
        self.call = call
        self.leader = leader
        self.served_bytes = 0  # by the last call of `serve`
        self._metadata = call.services.metadata
        self._metadata_offset = self._metadata.image.offset
        self._wall_ms = call.services.ports.clock.wall_ms
        self._acks_all = request.acks == -1
        self._timeout_ms = request.timeout_ms
        self._flexible = call.version >= request.FIRST_FLEXIBLE_VERSION
        self._allow_zstd = call.version >= FIRST_WITH_ZSTD
        (topic,) = request.topic_data
        self._learn_request(call, request, topic)
        self._learn_response(call.version, topic)

    @property
    def open(self) -> bool:
        return self._metadata_offset == self._metadata.image.offset and self.leader.active

    def serve(self, frames: deque[memoryview]) -> "bytes | asyncio.Future[bytes] | None":
        """Take the requests that match from the front, and return all their responses in one."""
        if not self.open:
            return None
        leader = self.leader
        ids, batches = self._match(frames)
        offset = leader.log.log_end_offset
        code = 0
        try:
            if not batches or not leader.append_run(batches, acks_all=self._acks_all):
                return None
        except KafkaError as error:  # the disk failed after it had taken them
            code = error.code
        end_offset = leader.log.log_end_offset
        offsets, self.served_bytes = [], 0
        for batch in batches:
            self.served_bytes += len(frames.popleft())
            offsets.append(offset)
            offset += batch.header.record_count
        if code or not self._acks_all or leader.is_committed(end_offset):
            return self._responses(ids, offsets, code)
        answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        outcome = partial(self._settled, answer, ids, offsets)
        leader.when_committed(end_offset, self._timeout_ms, outcome)
        return answer

    def _match(self, frames: deque[memoryview]) -> tuple[list[int], list[records.ValidBatch]]:
        ids: list[int] = []
        batches: list[records.ValidBatch] = []
        rules, now_ms, cost_us = self.leader.rules, self._wall_ms(), 0
        head, start = self._head, self._head.size
        try:
            for frame in frames:
                if len(frame) < start + records.HEADER_SIZE or len(ids) == _MAX_RUN:
                    break
                api, correlation_id, envelope = head.unpack_from(frame)
                if envelope != self._envelope or api != self._api:
                    break
                data = self._records_of(frame, start)
                cost_us += records.validation_cost(data, rules)
                if data is None or cost_us > INLINE_VALIDATION_US:
                    break
                batches.append(
                    records.validate_batch(
                        data,
                        rules,
                        now_ms,
                        allow_zstd=self._allow_zstd,
                        max_decompressed_bytes=INLINE_INFLATED_BYTES,
                    )
                )
                ids.append(correlation_id)
        except (KafkaError, DecodeError):
            pass
        return ids, batches

    def _records_of(self, frame: memoryview, start: int) -> memoryview | None:
        """None unless the records are all that follows."""
        if not self._flexible:
            data = frame[start + _SIZE_BYTES :]
            return data if framing.SIZE.unpack_from(frame, start)[0] == len(data) else None
        size, start = read_varint(frame, start)
        end = start + size - 1
        return frame[start:end] if size and frame[end:] == _EMPTY_TAGS else None

    def _settled(
        self,
        answer: "asyncio.Future[bytes]",
        ids: Sequence[int],
        offsets: Sequence[int],
        error: KafkaError | None,
    ) -> None:
        if not answer.done():
            answer.set_result(self._responses(ids, offsets, 0 if error is None else error.code))

    def _responses(self, ids: Sequence[int], offsets: Sequence[int], code: int) -> bytes:
        pack, (size, before, after) = self._response.pack, self._response_parts
        start_offset = self.leader.log.log_start_offset
        return b"".join(
            [
                pack(size, correlation_id, before, code, offset, -1, start_offset, after)
                for correlation_id, offset in zip(ids, offsets, strict=True)
            ]
        )

    def _learn_request(self, call: Call, request: ProduceRequest, topic: TopicProduceData) -> None:
        partition = PartitionProduceData(index=self.leader.index, records=b"")
        data = TopicProduceData(
            name=topic.name, topic_id=topic.topic_id, partition_data=[partition]
        )
        empty = ProduceRequest(acks=request.acks, timeout_ms=request.timeout_ms, topic_data=[data])
        frame = framing.encode_request(empty, call.version, 0, call.client_id)[_SIZE_BYTES:]
        tail = 1 + len(_EMPTY_TAGS) if self._flexible else _SIZE_BYTES
        self._head = Struct(f">ii{len(frame) - framing.REQUEST_HEAD.size - tail}s")
        self._api, _, self._envelope = self._head.unpack_from(frame)

    def _learn_response(self, version: int, topic: TopicProduceData) -> None:
        """Find the outcome's place by encoding one that stands out."""
        partition = PartitionProduceResponse(index=self.leader.index, error_code=-1, base_offset=-1)
        answer = TopicProduceResponse(
            name=topic.name, topic_id=topic.topic_id, partition_responses=[partition]
        )
        frame = framing.encode_response(ProduceResponse(responses=[answer]), version, 0)
        outcome = Struct(f">{_OUTCOME}").pack(-1, -1, -1, -1)
        before, _, after = frame[2 * _SIZE_BYTES :].rpartition(outcome)
        self._response = Struct(f">ii{len(before)}s{_OUTCOME}{len(after)}s")
        self._response_parts = (len(frame) - _SIZE_BYTES, before, after)


def offer_lane(call: Call, request: ProduceRequest, leader: Leader) -> None:
    """Call this after an append. The second in a row to one partition opens a lane, if it may."""
    connection = call.connection
    if connection.last_written is not leader:
        connection.last_written, connection.lane = leader, None
    elif (
        (connection.lane is None or not connection.lane.open)
        and len(request.topic_data) == len(request.topic_data[0].partition_data) == 1
        and request.acks != 0
        and request.transactional_id is None
        and call.version >= _FIRST_WITH_LOG_START
        and call.concurrent
        and not leader.rules.log_append_time
        and call.services.ports.meter is None  # which times each request and reads its response
        and not awaits_first_batch(call)
    ):
        connection.lane = Lane(call, request, leader)
