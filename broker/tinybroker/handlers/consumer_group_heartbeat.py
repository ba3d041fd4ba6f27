"""ConsumerGroupHeartbeat, versions 0 and 1 (KIP-848)."""

from tinybroker.groups.consumer.heartbeat import validate
from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import caller_of
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.consumer_group_heartbeat_request import (
    ConsumerGroupHeartbeatRequest,
)
from tinybroker_protocol.messages.consumer_group_heartbeat_response import (
    ConsumerGroupHeartbeatResponse,
)


async def handle(
    call: Call, request: ConsumerGroupHeartbeatRequest
) -> ConsumerGroupHeartbeatResponse:
    validate(request, call.version, call.services.config())
    groups, matches = call.services.groups, {}
    if request.member_epoch >= 0:
        access = call.connection.session.access if call.connection.session else None
        visible = access.sees_topic if access else None
        matches = await groups.match_patterns(
            request.group_id, request.subscribed_topic_regex, visible
        )
    return await groups.apply(
        request.group_id, lambda group: group.consumer_heartbeat(request, caller_of(call), matches)
    )


def refuse(
    request: ConsumerGroupHeartbeatRequest, version: int, error: KafkaError
) -> ConsumerGroupHeartbeatResponse:
    return ConsumerGroupHeartbeatResponse(error_code=error.code, error_message=error.message)
