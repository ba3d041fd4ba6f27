"""DeleteGroups, versions 0 to 3: empty groups go, with their offsets."""

from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import reported_in
from tinybroker_protocol.messages import DeleteGroupsRequest
from tinybroker_protocol.messages.delete_groups_response import (
    DeletableGroupResult,
    DeleteGroupsResponse,
)


async def handle(
    parts: GroupParts, context: RequestContext, request: DeleteGroupsRequest
) -> DeleteGroupsResponse:
    results = [DeletableGroupResult(group_id=each) for each in dict.fromkeys(request.groups_names)]
    async for result in Paced(results):
        with reported_in(result):
            await parts.groups.delete_group(result.group_id)
    return DeleteGroupsResponse(results=results)


refuse = refusal(groups_names="results")
