"""OffsetCommit, versions 2 to 10."""

from tinybroker.coordinators.groups.group import Committer
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import Offsets, commit_valid_offsets
from tinybroker.server.apis.refusal import refusal, with_codes
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import OffsetCommitRequest, OffsetCommitResponse

_FIRST_WITH_GROUP_NOT_FOUND = 9
_FIRST_WITH_IDS = 10


async def handle(
    parts: GroupParts, context: RequestContext, request: OffsetCommitRequest
) -> OffsetCommitResponse:
    committer = Committer(
        request.member_id,
        request.group_instance_id,
        request.generation_id_or_member_epoch,
        transactional=False,
        version=context.version,
    )

    async def commit(offsets: Offsets) -> ErrorCode:
        try:
            await parts.groups.commit_offsets(request.group_id, committer, offsets)
        except KafkaError as error:
            old_client = context.version < _FIRST_WITH_GROUP_NOT_FOUND
            if old_client and error.code is ErrorCode.GROUP_ID_NOT_FOUND:
                return ErrorCode.ILLEGAL_GENERATION
            return error.code
        return ErrorCode.NONE

    codes = await commit_valid_offsets(
        parts,
        request.topics,
        commit,
        by_id=context.version >= _FIRST_WITH_IDS,
        retention_ms=request.retention_time_ms,
    )
    return with_codes(request, codes)


refuse = refusal(topics="topics", partitions="partitions")
