"""Enrol, between nodes: an empty node asks for a place in the cluster."""

from tinybroker.server.apis.nodes import NodeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import EnrolRequest, EnrolResponse


async def handle(parts: NodeParts, context: RequestContext, request: EnrolRequest) -> EnrolResponse:
    return await parts.member_sets.enrol(request)
