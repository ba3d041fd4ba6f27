"""TxnOffsetCommit, versions 0 to 6: offsets that count once their transaction commits."""

from tinybroker.coordinators.groups.group import Committer
from tinybroker.server.apis.groups.group_requests import Offsets, commit_valid_offsets
from tinybroker.server.apis.refusal import refusal, with_codes
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import TxnOffsetCommitRequest, TxnOffsetCommitResponse

_FIRST_THAT_ADDS_THE_PARTITION = 5
_FIRST_WITH_IDS = 6

# A code, the first version whose clients know it, and what older ones are told.
_FALLBACKS = {
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS: (2, ErrorCode.COORDINATOR_NOT_AVAILABLE),
    ErrorCode.TRANSACTION_ABORTABLE: (4, ErrorCode.INVALID_TXN_STATE),
    ErrorCode.GROUP_ID_NOT_FOUND: (6, ErrorCode.ILLEGAL_GENERATION),
    ErrorCode.STALE_MEMBER_EPOCH: (6, ErrorCode.ILLEGAL_GENERATION),
}


async def handle(
    parts: TransactionParts, context: RequestContext, request: TxnOffsetCommitRequest
) -> TxnOffsetCommitResponse:
    producer = (request.producer_id, request.producer_epoch)
    committer = Committer(
        request.member_id,
        request.group_instance_id,
        request.generation_id_or_member_epoch,
        transactional=True,
        version=context.version,
    )

    async def verify(index: int) -> None:
        add = context.version >= _FIRST_THAT_ADDS_THE_PARTITION
        await parts.transactions.verify(
            request.transactional_id, *producer, parts.groups.TOPIC.name, index, add=add
        )

    async def commit(offsets: Offsets) -> ErrorCode:
        try:
            await parts.groups.commit_in_transaction(
                request.group_id, committer, offsets, producer, verify
            )
        except KafkaError as error:
            return _known_to_client(error.code, context.version)
        return ErrorCode.NONE

    by_id = context.version >= _FIRST_WITH_IDS
    return with_codes(
        request, await commit_valid_offsets(parts, request.topics, commit, by_id=by_id)
    )


refuse = refusal(topics="topics", partitions="partitions")


def _known_to_client(code: ErrorCode, version: int) -> ErrorCode:
    if code is ErrorCode.PRODUCER_FENCED:
        return ErrorCode.INVALID_PRODUCER_EPOCH
    since, fallback = _FALLBACKS.get(code, (0, code))
    return code if version >= since else fallback
