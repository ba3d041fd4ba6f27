"""DeleteShareGroupOffsets, version 0: an empty group forgets these topics."""

from functools import partial

from tinybroker.coordinators.groups.share import progress
from tinybroker.server.apis.groups.group_requests import require_group_id
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import DeleteShareGroupOffsetsRequest
from tinybroker_protocol.messages.delete_share_group_offsets_response import (
    DeleteShareGroupOffsetsResponse,
    DeleteShareGroupOffsetsResponseTopic,
)


async def handle(
    parts: ShareParts, context: RequestContext, request: DeleteShareGroupOffsetsRequest
) -> DeleteShareGroupOffsetsResponse:
    require_group_id(request.group_id)
    response = DeleteShareGroupOffsetsResponse()
    names, topics = [each.topic_name for each in request.topics], parts.metadata.image.topics
    ids = {name: topics[name].id for name in names if name in topics}
    deleting = partial(progress.delete, request.group_id, set(ids.values()))
    deleted = await parts.groups.change(request.group_id, deleting)
    for name in names:
        response.responses.append(answer := DeleteShareGroupOffsetsResponseTopic(topic_name=name))
        if ids.get(name) in deleted:
            answer.topic_id = ids[name]
        else:
            answer.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            answer.error_message = "The group has no offsets in a topic of this name."
    return response
