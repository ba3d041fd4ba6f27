"""Between nodes: a partition's leader loads or writes a share group's progress."""

from functools import partial

from tinybroker.coordinators.groups.share import progress
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import ShareStateRequest, ShareStateResponse


async def handle(
    parts: ShareParts, context: RequestContext, request: ShareStateRequest
) -> ShareStateResponse:
    return await parts.groups.change(request.group_id, partial(progress.exchange, request))
