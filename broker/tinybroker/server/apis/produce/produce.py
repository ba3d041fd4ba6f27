"""Produce, versions 3 to 13.

Every batch that a client writes takes this path. Consecutive batches for one partition are a run:
they are validated, appended with as few writes as the log can, and then each waits for the high
watermark. A run mostly comes from requests that arrived together (see `network.produce_runs`).

A request is appended at once, while earlier ones on its connection still wait. Only a batch that is
costly to validate, or that opens a transaction, takes a task, and the rest of its run follows it.
So do the runs of a request for very many partitions, once it has had its time.
"""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from functools import partial
from itertools import chain

from tinybroker.config.setting import quote
from tinybroker.coordinators.registry import is_internal
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.ports.disk import Buffer
from tinybroker.ports.slices import pause
from tinybroker.server.apis.produce import ProduceParts, first_batches
from tinybroker.server.apis.produce.produce_verification import needs_verification, verify
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.produce_request import ProduceRequest, TopicProduceData
from tinybroker_protocol.messages.produce_response import (
    BatchIndexAndErrorMessage,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionProduceResponse,
    ProduceResponse,
    TopicProduceResponse,
)

# A request's batches beyond either of these are validated off the loop.
_INLINE_VALIDATION_US = 2000
_INLINE_INFLATED_BYTES = 2 << 20
_INLINE_APPENDS_S = 0.005
_RUNS_PER_LOOK_AT_CLOCK = 16
_CHEAP_BYTES = 4096  # so small a request stays within the limit, unless it inflates

_ACKS_ALL = -1
_FIRST_WITH_ZSTD = 7
_FIRST_WITH_KIP_890 = 12
_FIRST_WITH_TOPIC_IDS = 13
_NO_HINT = LeaderIdAndEpoch()
_new = object.__new__  # constructors with keywords would take a tenth of a small request's time

Result = ProduceResponse | None


def handle(
    parts: ProduceParts, context: RequestContext, request: ProduceRequest
) -> Result | Awaitable[Result]:
    return _ProduceOperation(parts, context, request).start()


def refuse(request: ProduceRequest, version: int, error: KafkaError) -> Result:
    response = ProduceResponse()
    for topic in request.topic_data:
        answers = [_blank_answer(each.index) for each in topic.partition_data]
        for answer in answers:
            answer.error_code, answer.error_message = error.code, error.message
        _add_topic(response, topic, answers)
    return response if request.acks else None


def _add_topic(
    response: ProduceResponse, topic: TopicProduceData, answers: list[PartitionProduceResponse]
) -> None:
    added = _new(TopicProduceResponse)
    added.name, added.topic_id, added.partition_responses = topic.name, topic.topic_id, answers
    response.responses.append(added)


def _blank_answer(index: int) -> PartitionProduceResponse:
    answer = _new(PartitionProduceResponse)
    answer.index, answer.error_code, answer.error_message = index, 0, None
    answer.base_offset = answer.log_append_time_ms = answer.log_start_offset = -1
    answer.record_errors, answer.current_leader = [], _NO_HINT
    return answer


class _Run:
    """The batches for one partition that are not appended yet, in order, with their answers."""

    __slots__ = ("answers", "batches", "costly", "leader")

    def __init__(self, leader: LeaderPartition) -> None:
        self.leader = leader
        self.batches: list[records.ValidBatch] = []
        self.answers: list[PartitionProduceResponse] = []
        self.costly: list[tuple[Buffer | None, PartitionProduceResponse]] = []  # behind `batches`


class _ProduceOperation:
    """One request on its way to its response. Each batch has an outcome of its own."""

    def __init__(
        self, parts: ProduceParts, context: RequestContext, request: ProduceRequest
    ) -> None:
        self._parts = parts
        self._context = context
        self._request = request
        response = self._response = _new(ProduceResponse)
        response.responses, response.throttle_time_ms, response.node_endpoints = [], 0, []
        self._now_ms = parts.clock.wall_ms()
        self._deadline_s: float | None = None
        self._cost_us = 0
        self._waiting = 0
        self._done: asyncio.Future[Result] | None = None

    def start(self) -> Result | Awaitable[Result]:
        postponed: list[_Run] = []
        count = 0
        topics = iter(self._request.topic_data)
        for topic in topics:
            remaining = iter(self._validate(topic))
            for run in remaining:
                self._append(run)
                if run.batches or run.costly:
                    postponed.append(run)
                count += 1
                if not count % _RUNS_PER_LOOK_AT_CLOCK and self._is_out_of_time():
                    self._context.concurrent = False
                    return self._continue_in_slices(remaining, topics, postponed)
        if postponed:
            self._context.concurrent = False
            return self._finish_postponed(postponed)
        return self._result()

    # Validating

    def _validate(self, topic: TopicProduceData) -> list[_Run]:
        """Add an answer for each batch to the response, and return those not refused, as runs."""
        context = self._context
        name = topic.topic_id if context.version >= _FIRST_WITH_TOPIC_IDS else topic.name
        answers: list[PartitionProduceResponse] = []
        runs: list[_Run] = []
        index = None
        for each in topic.partition_data:
            answers.append(answer := _blank_answer(each.index))
            try:
                if each.index != index:
                    runs.append(run := _Run(self._leader(name, each.index)))
                    index = each.index
                if context.request_bytes > _CHEAP_BYTES or records.is_compressed(each.records):
                    self._cost_us += records.validation_cost(each.records, run.leader.rules)
                if self._cost_us >= _INLINE_VALIDATION_US:
                    run.costly.append((each.records, answer))
                    continue
                batch = records.validate_batch(
                    each.records,
                    run.leader.rules,
                    self._now_ms,
                    allow_zstd=context.version >= _FIRST_WITH_ZSTD,
                    max_decompressed_bytes=_INLINE_INFLATED_BYTES,
                )
                run.batches.append(batch)
                run.answers.append(answer)
            except records.DecompressionLimitError:
                self._cost_us += _INLINE_VALIDATION_US
                run.costly.append((each.records, answer))
            except KafkaError as error:
                self._refuse(name, answer, error, each.records)
        if answers:
            _add_topic(self._response, topic, answers)
        return runs

    def _leader(self, topic: str | bytes, index: int) -> LeaderPartition:
        leader = self._parts.replicas.leader(topic, index)
        if not _ACKS_ALL <= self._request.acks <= 1:
            raise KafkaError(ErrorCode.INVALID_REQUIRED_ACKS)
        if is_internal(leader.log.topic):
            raise KafkaError(
                ErrorCode.INVALID_TOPIC_EXCEPTION, f"{leader.log.topic} is an internal topic"
            )
        return leader

    # Appending

    def _append(self, run: _Run, *, verified: bool = False) -> None:
        """Append or refuse the run's valid batches, up to one that needs verification first."""
        leader, batches, answers = run.leader, run.batches, run.answers
        acks_all = self._request.acks == _ACKS_ALL
        transaction_version = 2 if self._context.version >= _FIRST_WITH_KIP_890 else 0
        while batches:
            header, start_offset = batches[0].header, leader.log.log_start_offset
            may_open_transaction = header.attributes & records.TRANSACTIONAL and not verified
            verified = False
            try:
                if may_open_transaction and self._needs_verification(leader, header):
                    return
                if self._context.connection.refused_first_batches:
                    first_batches.check_turn(self._parts, self._context, leader, header)
                if (
                    header.producer_id >= 0
                    and header.producer_id not in leader.log.producer_state.by_id
                ):
                    self._parts.producer_ids.admit()
                answers[0].log_start_offset = start_offset
                appended = leader.append_run(
                    batches, acks_all=acks_all, transaction_version=transaction_version
                )
            except KafkaError as error:
                self._refuse_first(run, error)
                continue
            waits = acks_all and not leader.is_committed(appended[-1][1])
            for base_offset, end_offset, timestamp in appended:
                answer = answers.pop(0)
                answer.base_offset, answer.log_start_offset = base_offset, start_offset
                if batches.pop(0).log_append_time >= 0:
                    answer.log_append_time_ms = timestamp
                if waits:
                    self._waiting += 1
                    outcome = partial(self._wait_ended, leader.log.topic_id, answer)
                    leader.when_committed(end_offset, self._request.timeout_ms, outcome)

    def _needs_verification(self, leader: LeaderPartition, header: records.BatchHeader) -> bool:
        if self._request.transactional_id is None:
            raise KafkaError(
                ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
                "a transactional batch needs a transactional id in its request",
            )
        return needs_verification(self._parts, self._request.transactional_id, leader, header)

    # What cannot be done at once

    def _is_out_of_time(self) -> bool:
        now_s = self._parts.clock.precise_s()
        if self._deadline_s is None:
            self._deadline_s = now_s + _INLINE_APPENDS_S
        return now_s >= self._deadline_s

    async def _continue_in_slices(
        self, runs: Iterator[_Run], topics: Iterator[TopicProduceData], postponed: list[_Run]
    ) -> Result:
        for run in chain(runs, chain.from_iterable(map(self._validate, topics))):
            await pause()
            self._append(run)
            if run.batches or run.costly:
                postponed.append(run)
        if not postponed:  # the next request need not wait for the replicas
            self._context.concurrent = True
            self._context.reconsider_waiting()
        return await self._finish_postponed(postponed)

    async def _finish_postponed(self, postponed: list[_Run]) -> Result:
        verifications, account = [], self._context.connection.account
        for run in postponed:
            if run.costly:
                await self._validate_off_the_loop(run)
            else:
                verify_it = self._verify_and_append(run)
                verifications.append(self._parts.tasks.spawn_sliced(verify_it, account))
                await pause()
        for task in verifications:
            await task
        result = self._result()
        return await result if isinstance(result, asyncio.Future) else result

    async def _validate_off_the_loop(self, run: _Run) -> None:
        await self._verify_and_append(run)
        for data, answer in run.costly:
            validate = partial(
                records.validate_batch,
                data,
                run.leader.rules,
                self._parts.clock.wall_ms(),
                allow_zstd=self._context.version >= _FIRST_WITH_ZSTD,
            )
            peer, size = self._context.connection, len(data or b"")
            try:
                run.batches.append(await self._parts.decompression.validate(peer, size, validate))
            except KafkaError as error:
                self._fail(run.leader.log.topic_id, answer, error)
            else:
                run.answers.append(answer)
                await self._verify_and_append(run)

    async def _verify_and_append(self, run: _Run) -> None:
        self._append(run)
        while run.batches:
            transactional_id, header = self._request.transactional_id, run.batches[0].header
            assert transactional_id is not None
            try:
                await verify(self._parts, self._context, transactional_id, run.leader, header)
            except KafkaError as error:
                self._refuse_first(run, error)
                self._append(run)
            else:
                self._append(run, verified=True)

    # Answering

    def _wait_ended(
        self, topic_id: bytes, answer: PartitionProduceResponse, error: KafkaError | None
    ) -> None:
        if error is not None:
            self._fail(topic_id, answer, error)
        self._waiting -= 1
        if not self._waiting and self._done is not None and not self._done.done():
            self._done.set_result(self._response)

    def _result(self) -> "Result | asyncio.Future[Result]":
        if self._waiting:
            self._done = asyncio.get_running_loop().create_future()
            return self._done
        if self._request.acks:
            return self._response
        for topic in self._response.responses:
            for answer in topic.partition_responses:
                if answer.error_code:  # hanging up is the only way to tell this producer
                    error = ErrorCode(answer.error_code).name
                    reason = f"a write of {quote(self._context.client_id)} failed with {error}"
                    self._context.connection.reject("acks=0", reason, logging.INFO)
                    return None
        return None

    def _refuse_first(self, run: _Run, error: KafkaError) -> None:
        if error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER:
            error = first_batches.doubt_of_leadership(self._parts, run.leader) or error
        self._refuse(run.leader.log.topic_id, run.answers.pop(0), error, run.batches.pop(0).header)

    def _refuse(
        self,
        topic: str | bytes,
        answer: PartitionProduceResponse,
        error: KafkaError,
        batch: records.BatchHeader | Buffer | None,
    ) -> None:
        """Fail a batch that was not appended."""
        self._fail(topic, answer, error)
        first_batches.note_refusal(self._parts.clock, self._context, topic, answer, batch)

    def _fail(
        self, topic: str | bytes, answer: PartitionProduceResponse, error: KafkaError
    ) -> None:
        answer.error_code = error.code
        answer.error_message = error.message
        if isinstance(error, records.RecordsError):
            answer.record_errors = [
                BatchIndexAndErrorMessage(batch_index=index, batch_index_error_message=message)
                for index, message in error.record_errors
            ]
        elif error.code == ErrorCode.KAFKA_STORAGE_ERROR and self._context.version <= 3:
            answer.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER  # its client knows no better code
        elif error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER:
            self._hint(topic, answer)

    def _hint(self, topic: str | bytes, answer: PartitionProduceResponse) -> None:
        """Tell a client that came to the wrong node where to go (KIP-951)."""
        hint = self._parts.addresses.leader_hint(self._context, topic, answer.index)
        if hint is None:
            return
        answer.current_leader = LeaderIdAndEpoch(
            leader_id=hint.node_id, leader_epoch=hint.leader_epoch
        )
        host, port = hint.address
        endpoint = NodeEndpoint(node_id=hint.node_id, host=host, port=port, rack=hint.rack)
        if endpoint not in self._response.node_endpoints:
            self._response.node_endpoints.append(endpoint)
