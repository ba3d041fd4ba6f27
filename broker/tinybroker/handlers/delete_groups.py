"""DeleteGroups, versions 0 to 3: empty groups go, with their offsets."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.delete_groups_request import DeleteGroupsRequest
from tinybroker_protocol.messages.delete_groups_response import (
    DeletableGroupResult,
    DeleteGroupsResponse,
)


async def handle(call: Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse:
    results = []
    for group_id in dict.fromkeys(request.groups_names):
        try:
            await call.services.groups.delete_group(group_id)
        except KafkaError as error:
            results.append(_refusal(group_id, error))
        else:
            results.append(DeletableGroupResult(group_id=group_id))
    return DeleteGroupsResponse(results=results)


def refuse(request: DeleteGroupsRequest, version: int, error: KafkaError) -> DeleteGroupsResponse:
    return DeleteGroupsResponse(results=[_refusal(each, error) for each in request.groups_names])


def _refusal(group_id: str, error: KafkaError) -> DeletableGroupResult:
    return DeletableGroupResult(
        group_id=group_id, error_code=error.code, error_message=error.message
    )
