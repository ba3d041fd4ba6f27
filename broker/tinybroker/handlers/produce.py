"""Produce, versions 3 to 13.

A request is appended at once, while earlier ones on its connection still wait for the high
watermark. Only a batch that is costly to validate, or that opens a transaction, takes a task.
"""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import NamedTuple

from tinybroker.config.setting import quote
from tinybroker.config.topic_names import is_internal
from tinybroker.handlers.call import Call
from tinybroker.handlers.first_batches import check_standing, check_turn, note_refusals
from tinybroker.handlers.leader_hints import leader_hint
from tinybroker.handlers.produce_lane import (
    FIRST_WITH_ZSTD,
    INLINE_INFLATED_BYTES,
    INLINE_VALIDATION_US,
    offer_lane,
)
from tinybroker.handlers.produce_verification import needs_verification, verify
from tinybroker.ports.disk import Buffer
from tinybroker.replication.leader import Leader
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.produce_request import ProduceRequest
from tinybroker_protocol.messages.produce_response import (
    BatchIndexAndErrorMessage,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionProduceResponse,
    ProduceResponse,
    TopicProduceResponse,
)

_ACKS_ALL = -1
_FIRST_WITH_KIP_890 = 12
_FIRST_WITH_TOPIC_IDS = 13

Result = ProduceResponse | None


def handle(call: Call, request: ProduceRequest) -> Result | Awaitable[Result]:
    return _Production(call, request).run()


def refuse(request: ProduceRequest, version: int, error: KafkaError) -> Result:
    if request.acks == 0:
        return None
    return ProduceResponse(
        responses=[
            TopicProduceResponse(
                name=topic.name,
                topic_id=topic.topic_id,
                partition_responses=[
                    PartitionProduceResponse(
                        index=partition.index,
                        error_code=error.code,
                        base_offset=-1,
                        error_message=error.message,
                    )
                    for partition in topic.partition_data
                ],
            )
            for topic in request.topic_data
        ]
    )


class _Postponed(NamedTuple):
    leader: Leader
    data: Buffer | None
    batch: records.ValidBatch | None  # None until it is validated
    answer: PartitionProduceResponse


class _Production:
    __slots__ = (
        "_call",
        "_cost_us",
        "_done",
        "_failed",
        "_postponed",
        "_request",
        "_response",
        "_waiting",
    )

    def __init__(self, call: Call, request: ProduceRequest) -> None:
        self._call = call
        self._request = request
        self._response = ProduceResponse()
        self._cost_us = 0
        self._postponed: list[_Postponed] = []
        self._waiting = 0
        self._failed = False
        self._done: asyncio.Future[Result] | None = None

    def run(self) -> Result | Awaitable[Result]:
        by_id = self._call.version >= _FIRST_WITH_TOPIC_IDS
        for topic in self._request.topic_data:
            if not topic.partition_data:
                continue
            name = topic.topic_id if by_id else topic.name
            answers = []
            for partition in topic.partition_data:
                answer = PartitionProduceResponse(index=partition.index, base_offset=-1)
                answers.append(answer)
                try:
                    self._produce(name, partition.records, answer)
                except KafkaError as error:
                    self._fail(name, answer, error)
            self._response.responses.append(
                TopicProduceResponse(
                    name=topic.name, topic_id=topic.topic_id, partition_responses=answers
                )
            )
        if self._postponed:
            self._call.concurrent = False
            return self._finish_postponed()
        return self._result()

    def _produce(
        self, topic: str | bytes, data: Buffer | None, answer: PartitionProduceResponse
    ) -> None:
        call = self._call
        leader = call.services.replicas.leader(topic, answer.index)
        if not _ACKS_ALL <= self._request.acks <= 1:
            raise KafkaError(ErrorCode.INVALID_REQUIRED_ACKS)
        if is_internal(leader.log.topic):
            raise KafkaError(
                ErrorCode.INVALID_TOPIC_EXCEPTION, f"{leader.log.topic} is an internal topic"
            )
        batch = self._validate_if_cheap(leader, data)
        if batch is None or (batch.header.is_transactional and self._unverified(leader, batch)):
            self._postponed.append(_Postponed(leader, data, batch, answer))
        else:
            self._append(leader, batch, answer)
            offer_lane(call, self._request, leader)

    def _validate_if_cheap(self, leader: Leader, data: Buffer | None) -> records.ValidBatch | None:
        self._cost_us += records.validation_cost(data, leader.rules)
        if self._cost_us > INLINE_VALIDATION_US:
            return None
        try:
            now_ms = self._call.services.ports.clock.wall_ms()
            return self._validate(leader, data, now_ms, INLINE_INFLATED_BYTES)
        except records.DecompressionLimitError:
            self._cost_us += INLINE_VALIDATION_US
            return None

    def _validate(
        self, leader: Leader, data: Buffer | None, now_ms: int, max_inflated_bytes: int
    ) -> records.ValidBatch:
        return records.validate_batch(
            data,
            leader.rules,
            now_ms,
            allow_zstd=self._call.version >= FIRST_WITH_ZSTD,
            max_decompressed_bytes=max_inflated_bytes,
        )

    def _unverified(self, leader: Leader, batch: records.ValidBatch) -> bool:
        if self._request.transactional_id is None:
            raise KafkaError(
                ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
                "a transactional batch needs a transactional id in its request",
            )
        return needs_verification(leader, batch.header)

    async def _finish_postponed(self) -> Result:
        spawn = self._call.services.tasks.spawn
        verifications = []
        for each in self._postponed:
            if each.batch is None:
                await self._produce_later(each)
            else:
                verifications.append(spawn(self._produce_later(each)))
        for task in verifications:
            await task
        result = self._result()
        return await result if isinstance(result, asyncio.Future) else result

    async def _produce_later(self, postponed: _Postponed) -> None:
        leader, data, batch, answer = postponed
        services = self._call.services
        try:
            if batch is None:
                batch = await services.inflation.validate(
                    self._call.connection,
                    len(data or b""),
                    partial(self._validate, leader, data, services.ports.clock.wall_ms()),
                )
            if batch.header.is_transactional and self._unverified(leader, batch):
                assert self._request.transactional_id is not None
                await verify(self._call, self._request.transactional_id, leader, batch.header)
            self._append(leader, batch, answer)
        except KafkaError as error:
            self._fail(leader.log.topic_id, answer, error)

    def _append(
        self, leader: Leader, batch: records.ValidBatch, answer: PartitionProduceResponse
    ) -> None:
        if self._call.connection.refused_first_batches:
            check_turn(self._call, leader, batch.header)
        acks_all = self._request.acks == _ACKS_ALL
        answer.log_start_offset = leader.log.log_start_offset
        try:
            answer.base_offset, end_offset, timestamp = leader.append(
                batch,
                acks_all=acks_all,
                transaction_version=2 if self._call.version >= _FIRST_WITH_KIP_890 else 0,
            )
        except KafkaError as error:
            if error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER:
                check_standing(self._call, leader)
            raise
        if batch.log_append_time >= 0:
            answer.log_append_time_ms = timestamp
        if acks_all and not leader.is_committed(end_offset):
            self._waiting += 1
            outcome = partial(self._settled, leader.log.topic_id, answer)
            leader.when_committed(end_offset, self._request.timeout_ms, outcome)

    def _settled(
        self, topic_id: bytes, answer: PartitionProduceResponse, error: KafkaError | None
    ) -> None:
        if error is not None:
            self._fail(topic_id, answer, error)
        self._waiting -= 1
        if not self._waiting and self._done is not None and not self._done.done():
            self._done.set_result(self._response)

    def _result(self) -> "Result | asyncio.Future[Result]":
        if self._failed:
            note_refusals(self._call, self._request, self._response)
        if self._waiting:
            self._done = asyncio.get_running_loop().create_future()
            return self._done
        if self._request.acks != 0:
            return self._response
        for topic in self._response.responses:
            for answer in topic.partition_responses:
                if answer.error_code:  # hanging up is the only way to tell this producer
                    error = ErrorCode(answer.error_code).name
                    reason = f"a write of {quote(self._call.client_id)} failed with {error}"
                    self._call.connection.reject("acks=0", reason, logging.INFO)
                    return None
        return None

    def _fail(
        self, topic: str | bytes, answer: PartitionProduceResponse, error: KafkaError
    ) -> None:
        self._failed = True
        answer.error_code = error.code
        answer.error_message = error.message
        if isinstance(error, records.RecordsError):
            answer.record_errors = [
                BatchIndexAndErrorMessage(batch_index=index, batch_index_error_message=message)
                for index, message in error.record_errors
            ]
        elif error.code == ErrorCode.KAFKA_STORAGE_ERROR and self._call.version <= 3:
            answer.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER  # its client knows no better code
        elif error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER:
            self._hint(topic, answer)

    def _hint(self, topic: str | bytes, answer: PartitionProduceResponse) -> None:
        hint = leader_hint(self._call, topic, answer.index)
        if hint is None:
            return
        answer.current_leader = LeaderIdAndEpoch(
            leader_id=hint.node_id, leader_epoch=hint.leader_epoch
        )
        host, port = hint.address
        endpoint = NodeEndpoint(node_id=hint.node_id, host=host, port=port, rack=hint.rack)
        if endpoint not in self._response.node_endpoints:
            self._response.node_endpoints.append(endpoint)
