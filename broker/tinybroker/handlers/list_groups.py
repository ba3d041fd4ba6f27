"""ListGroups, versions 0 to 5: the groups that this node coordinates."""

from tinybroker.coordination.records import Outcome
from tinybroker.groups.state import GroupsState
from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.list_groups_request import ListGroupsRequest
from tinybroker_protocol.messages.list_groups_response import ListedGroup, ListGroupsResponse


async def handle(call: Call, request: ListGroupsRequest) -> ListGroupsResponse:
    states = {name.strip().lower() for name in request.states_filter}
    types = {name.lower() for name in request.types_filter}

    def listed(state: GroupsState) -> Outcome[list[ListedGroup]]:
        return Outcome(
            [
                ListedGroup(
                    group_id=group.id,
                    protocol_type=group.protocol_type,
                    group_state=group.state_name,
                    group_type=group.TYPE,
                )
                for group in state.groups.values()
                if (not states or group.state_name.lower() in states)
                and (not types or group.TYPE in types)
            ]
        )

    groups = []
    for shard in await call.services.groups.runtime.all_shards():
        try:
            groups += await shard.run(listed)
        except KafkaError as error:
            if error.code is not ErrorCode.NOT_COORDINATOR:  # then another node lists them
                raise
    return ListGroupsResponse(groups=groups)


def refuse(request: ListGroupsRequest, version: int, error: KafkaError) -> ListGroupsResponse:
    return ListGroupsResponse(error_code=error.code)
