"""TxnOffsetCommit, versions 0 to 6: offsets that count once their transaction commits."""

from tinybroker.config.topic_names import OFFSETS_TOPIC
from tinybroker.groups.context import Committer
from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import Offsets, commit_valid_offsets
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.txn_offset_commit_request import TxnOffsetCommitRequest
from tinybroker_protocol.messages.txn_offset_commit_response import (
    TxnOffsetCommitResponse,
    TxnOffsetCommitResponsePartition,
    TxnOffsetCommitResponseTopic,
)

_FIRST_THAT_ADDS_THE_PARTITION = 5
_FIRST_WITH_IDS = 6

# A code, the first version whose clients know it, and what older ones are told.
_FALLBACKS = {
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS: (2, ErrorCode.COORDINATOR_NOT_AVAILABLE),
    ErrorCode.TRANSACTION_ABORTABLE: (4, ErrorCode.INVALID_TXN_STATE),
    ErrorCode.GROUP_ID_NOT_FOUND: (6, ErrorCode.ILLEGAL_GENERATION),
    ErrorCode.STALE_MEMBER_EPOCH: (6, ErrorCode.ILLEGAL_GENERATION),
}


async def handle(call: Call, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse:
    services, producer = call.services, (request.producer_id, request.producer_epoch)
    committer = Committer(
        request.member_id,
        request.group_instance_id,
        request.generation_id_or_member_epoch,
        transactional=True,
        version=call.version,
    )

    async def verify(index: int) -> None:
        add = call.version >= _FIRST_THAT_ADDS_THE_PARTITION
        await services.transactions.verify(
            request.transactional_id, *producer, OFFSETS_TOPIC, index, add=add
        )

    async def commit(offsets: Offsets) -> ErrorCode:
        try:
            await services.groups.commit_in_transaction(
                request.group_id, committer, offsets, producer, verify
            )
        except KafkaError as error:
            return _known_to_client(error.code, call.version)
        return ErrorCode.NONE

    by_id = call.version >= _FIRST_WITH_IDS
    return _response(request, await commit_valid_offsets(call, request.topics, commit, by_id=by_id))


def refuse(
    request: TxnOffsetCommitRequest, version: int, error: KafkaError
) -> TxnOffsetCommitResponse:
    return _response(request, [[error.code] * len(topic.partitions) for topic in request.topics])


def _known_to_client(code: ErrorCode, version: int) -> ErrorCode:
    if code is ErrorCode.PRODUCER_FENCED:
        return ErrorCode.INVALID_PRODUCER_EPOCH
    since, fallback = _FALLBACKS.get(code, (0, code))
    return code if version >= since else fallback


def _response(
    request: TxnOffsetCommitRequest, codes: list[list[ErrorCode]]
) -> TxnOffsetCommitResponse:
    return TxnOffsetCommitResponse(
        topics=[
            TxnOffsetCommitResponseTopic(
                name=topic.name,
                topic_id=topic.topic_id,
                partitions=[
                    TxnOffsetCommitResponsePartition(
                        partition_index=p.partition_index, error_code=code
                    )
                    for p, code in zip(topic.partitions, row, strict=True)
                ],
            )
            for topic, row in zip(request.topics, codes, strict=True)
        ]
    )
