"""ConsumerGroupHeartbeat, versions 0 and 1 (KIP-848)."""

from tinybroker.coordinators.groups.consumer.heartbeat import validate
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import caller_of
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol import messages


async def handle(
    parts: GroupParts, context: RequestContext, request: messages.ConsumerGroupHeartbeatRequest
) -> messages.ConsumerGroupHeartbeatResponse:
    validate(request, context.version, parts.metadata.broker_config())
    access = context.connection.session.access if context.connection.session else None
    visible = access.sees_topic if access else None
    return await parts.groups.consumer_heartbeat(request, caller_of(context), visible)
