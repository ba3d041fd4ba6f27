"""Joining the Produce requests that arrived together into one, and splitting its response again.

A producer that keeps writing to a partition sends requests that differ only in their correlation id
and their batch. A run of those becomes one request that lists the partition once for each batch. So
it passes the stages and the handler once, and its batches can share one write to the log.

This module only decodes and encodes. It decides nothing about a batch, and remembers no decision.
"""

import struct
from collections import deque
from functools import lru_cache

from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol import framing
from tinybroker_protocol.codec import DecodeError, Message
from tinybroker_protocol.codec.primitives import read_varint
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

_MAX_RUN_BYTES = 96 << 10  # so that a run is still cheap enough to validate on the loop
_MAX_ENVELOPE_BYTES = 1024
_FIRST_WITH_LOG_START = 5
_OUTCOME = "ihqqq"  # the partition, error code, base offset, log append time and log start offset
_INT32 = framing.SIZE.size
_NO_TAGS = b"\0\0\0"  # of the partition, the topic and the request
_new = object.__new__  # as in the generated decoders: a third of the cost of a constructor

# The transactional id, acks, time-out, and the topic's name and id.
_SharedFields = tuple[str | None, int, int, str, bytes]


class ProduceEnvelope:
    """The bytes that like requests for one partition have in common, and those of their responses.

    Both are found by encoding an example, so the generated codec alone knows the layouts.
    """

    def __init__(self, version: int, client_id: str, fields: _SharedFields) -> None:
        self._client_id, self._fields = client_id, fields
        self._flexible = version >= ProduceRequest.FIRST_FLEXIBLE_VERSION

        example = self._request([PartitionProduceData(records=b"")])
        frame = framing.encode_request(example, version, 0, client_id)[_INT32:]
        self._wants_no_acks = example.acks == 0
        # Before the shared bytes: API and correlation id. After: partition, records' size and tags.
        shared = len(frame) - 3 * _INT32 - (1 + len(_NO_TAGS) if self._flexible else _INT32)
        self._head = struct.Struct(f">ii{shared}si")
        self._api, _, self._shared, _ = self._head.unpack_from(frame)

        *_, name, topic_id = fields
        answer = PartitionProduceResponse(index=-1, error_code=-1, base_offset=-1)
        topic = TopicProduceResponse(name=name, topic_id=topic_id, partition_responses=[answer])
        frame = framing.encode_response(ProduceResponse(responses=[topic]), version, 0)
        outcome = struct.Struct(f">{_OUTCOME}").pack(-1, -1, -1, -1, -1)
        before, _, after = frame[2 * _INT32 :].rpartition(outcome)
        self._response = struct.Struct(f">ii{len(before)}s{_OUTCOME}{len(after)}s")
        self._response_parts = len(frame) - _INT32, before, after

    def take_run(
        self, frames: deque[memoryview], context: RequestContext, only_one: bool
    ) -> ProduceRequest | None:
        """Remove the first frames that fit and name one partition. None if not even one does."""
        ids: list[int] = []
        run: list[PartitionProduceData] = []
        unpack, head_size, size = self._head.unpack_from, self._head.size, 0
        alone = only_one or self._wants_no_acks  # where nothing may follow a failure
        try:
            while frames:
                frame = frames[0]
                api, correlation_id, shared, index = unpack(frame)
                if shared != self._shared or api != self._api:
                    break
                if run and (alone or index != run[0].index or size + len(frame) > _MAX_RUN_BYTES):
                    break
                if self._flexible:
                    length, start = read_varint(frame, head_size)
                    end = start + length - 1
                    if not length or frame[end:] != _NO_TAGS:
                        break
                else:
                    start, end = head_size + _INT32, len(frame)
                    if framing.SIZE.unpack_from(frame, head_size)[0] != end - start:
                        break
                each = _new(PartitionProduceData)
                each.index, each.records = index, frame[start:end]
                run.append(each)
                ids.append(correlation_id)
                size += len(frames.popleft())
        except (struct.error, IndexError, DecodeError):
            pass  # the frame is cut short, which the general decoder reports
        if not run:
            return None
        context.client_id = self._client_id
        context.correlation_ids, context.request_bytes = ids, size
        return self._request(run)

    def encode(self, response: ProduceResponse, context: RequestContext) -> bytes:
        """The response frames of all the requests of a run."""
        pack, (size, before, after) = self._response.pack, self._response_parts
        ids, frames = context.correlation_ids, b""
        for number, each in enumerate(response.responses[0].partition_responses):
            if each.error_code or response.throttle_time_ms:
                own = _response_to(response, each)
                frames += framing.encode_response(own, context.version, ids[number])
                continue
            base, time_ms, start = each.base_offset, each.log_append_time_ms, each.log_start_offset
            frames += pack(size, ids[number], before, each.index, 0, base, time_ms, start, after)
        return frames

    def _request(self, run: list[PartitionProduceData]) -> ProduceRequest:
        topic, request = _new(TopicProduceData), _new(ProduceRequest)
        request.transactional_id, request.acks, request.timeout_ms, topic.name, topic.topic_id = (
            self._fields
        )
        request.topic_data, topic.partition_data = [topic], run
        return request


_cached_envelope = lru_cache(maxsize=1024)(ProduceEnvelope)
forget_envelopes = _cached_envelope.cache_clear
"""Call this when a node stops, since its process may outlive its topics."""


def envelope_of(context: RequestContext, request: ProduceRequest) -> ProduceEnvelope | None:
    """The envelope that requests like this one would have, if they can form runs."""
    topics = request.topic_data
    if len(topics) != 1 or len(topics[0].partition_data) != 1:
        return None
    topic = topics[0]
    size = context.request_bytes - len(topic.partition_data[0].records or b"")
    if size > _MAX_ENVELOPE_BYTES or context.version < _FIRST_WITH_LOG_START:
        return None
    fields = request.transactional_id, request.acks, request.timeout_ms, topic.name, topic.topic_id
    return _cached_envelope(context.version, context.client_id, fields)


def split_response(context: RequestContext, response: Message | None) -> list[Message | None]:
    """The response to each request of `context`, for a stage that counts or records requests."""
    if len(context.correlation_ids) > 1 and isinstance(response, ProduceResponse):
        return [_response_to(response, each) for each in response.responses[0].partition_responses]
    return [response] * len(context.correlation_ids)


def _response_to(run: ProduceResponse, answer: PartitionProduceResponse) -> ProduceResponse:
    name, topic_id = run.responses[0].name, run.responses[0].topic_id
    topic = TopicProduceResponse(name=name, topic_id=topic_id, partition_responses=[answer])
    return ProduceResponse(
        responses=[topic],
        throttle_time_ms=run.throttle_time_ms,
        node_endpoints=run.node_endpoints if answer.current_leader.leader_id >= 0 else [],
    )
