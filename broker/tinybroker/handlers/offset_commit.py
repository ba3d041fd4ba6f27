"""OffsetCommit, versions 2 to 10."""

from tinybroker.groups.context import Committer
from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import Offsets, commit_valid_offsets
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.offset_commit_request import OffsetCommitRequest
from tinybroker_protocol.messages.offset_commit_response import (
    OffsetCommitResponse,
    OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
)

_FIRST_WITH_GROUP_NOT_FOUND = 9
_FIRST_WITH_IDS = 10


async def handle(call: Call, request: OffsetCommitRequest) -> OffsetCommitResponse:
    committer = Committer(
        request.member_id,
        request.group_instance_id,
        request.generation_id_or_member_epoch,
        transactional=False,
        version=call.version,
    )

    async def commit(offsets: Offsets) -> ErrorCode:
        try:
            await call.services.groups.commit_offsets(request.group_id, committer, offsets)
        except KafkaError as error:
            old_client = call.version < _FIRST_WITH_GROUP_NOT_FOUND
            if old_client and error.code is ErrorCode.GROUP_ID_NOT_FOUND:
                return ErrorCode.ILLEGAL_GENERATION
            return error.code
        return ErrorCode.NONE

    codes = await commit_valid_offsets(
        call,
        request.topics,
        commit,
        by_id=call.version >= _FIRST_WITH_IDS,
        retention_ms=request.retention_time_ms,
    )
    return _response(request, codes)


def refuse(request: OffsetCommitRequest, version: int, error: KafkaError) -> OffsetCommitResponse:
    return _response(request, [[error.code] * len(topic.partitions) for topic in request.topics])


def _response(request: OffsetCommitRequest, codes: list[list[ErrorCode]]) -> OffsetCommitResponse:
    return OffsetCommitResponse(
        topics=[
            OffsetCommitResponseTopic(
                name=topic.name,
                topic_id=topic.topic_id,
                partitions=[
                    OffsetCommitResponsePartition(
                        partition_index=p.partition_index, error_code=code
                    )
                    for p, code in zip(topic.partitions, row, strict=True)
                ],
            )
            for topic, row in zip(request.topics, codes, strict=True)
        ]
    )
