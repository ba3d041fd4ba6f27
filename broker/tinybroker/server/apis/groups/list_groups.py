"""ListGroups, versions 0 to 5: the groups that this node coordinates."""

from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ListGroupsRequest
from tinybroker_protocol.messages.list_groups_response import ListedGroup, ListGroupsResponse


async def handle(
    parts: GroupParts, context: RequestContext, request: ListGroupsRequest
) -> ListGroupsResponse:
    states = {name.strip().lower() for name in request.states_filter}
    types = {name.lower() for name in request.types_filter}

    groups = []
    for shard in await parts.groups.runtime.all_shards():
        try:
            async with shard.after_commit():
                found = [
                    ListedGroup(
                        group_id=group.id,
                        protocol_type=group.protocol_type,
                        group_state=group.state_name,
                        group_type=group.TYPE,
                    )
                    async for group in Paced(shard.state.groups.values())
                    if (not states or group.state_name.lower() in states)
                    and (not types or group.TYPE in types)
                ]
            groups += found
        except KafkaError as error:
            if error.code is not ErrorCode.NOT_COORDINATOR:  # then another node lists them
                raise
    return ListGroupsResponse(groups=groups)
