"""ConsumerGroupDescribe, versions 0 and 1: groups of the consumer protocol."""

from tinybroker.groups.consumer.describe import describe
from tinybroker.groups.consumer.group import ConsumerGroup
from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import require_group_id
from tinybroker.handlers.permissions import GROUP_OPERATIONS
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.consumer_group_describe_request import (
    ConsumerGroupDescribeRequest,
)
from tinybroker_protocol.messages.consumer_group_describe_response import (
    ConsumerGroupDescribeResponse,
    DescribedGroup,
)


async def handle(
    call: Call, request: ConsumerGroupDescribeRequest
) -> ConsumerGroupDescribeResponse:
    groups = [await _describe(call, group_id) for group_id in request.group_ids]
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return ConsumerGroupDescribeResponse(groups=groups)


def refuse(
    request: ConsumerGroupDescribeRequest, version: int, error: KafkaError
) -> ConsumerGroupDescribeResponse:
    return ConsumerGroupDescribeResponse(
        groups=[_refusal(each, error) for each in request.group_ids]
    )


async def _describe(call: Call, group_id: str) -> DescribedGroup:
    groups = call.services.groups
    try:
        require_group_id(group_id)
        return await groups.read(
            group_id,
            lambda state: describe(state.find_as(ConsumerGroup, group_id), groups.context()),
        )
    except KafkaError as error:
        return _refusal(group_id, error)


def _refusal(group_id: str, error: KafkaError) -> DescribedGroup:
    return DescribedGroup(group_id=group_id, error_code=error.code, error_message=error.message)
