"""OffsetDelete, version 0."""

from tinybroker.coordinators.groups import offset_manager
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import require_group_id
from tinybroker.server.apis.refusal import with_codes
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import OffsetDeleteRequest, OffsetDeleteResponse


async def handle(
    parts: GroupParts, context: RequestContext, request: OffsetDeleteRequest
) -> OffsetDeleteResponse:
    require_group_id(request.group_id)
    asked = [(t.name, each.partition_index) for t in request.topics for each in t.partitions]
    codes = {each: ErrorCode.NONE for each in asked if parts.metadata.image.find_partition(*each)}
    codes |= await parts.groups.runtime.run(
        request.group_id, lambda state: offset_manager.delete(state, request.group_id, codes)
    )
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    return with_codes(request, (codes.get(each, unknown) for each in asked))
