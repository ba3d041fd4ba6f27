"""CreateTopics, versions 2 to 7. A topic is usable on every node when the answer leaves."""

from tinybroker.ports.slices import Paced
from tinybroker.server.apis.admin import AdminParts, forward
from tinybroker.server.apis.admin.describe_configs import topic_entries
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import CreateTopicsRequest
from tinybroker_protocol.messages.create_topics_response import (
    CreatableTopicConfigs,
    CreateTopicsResponse,
)

_FIRST_WITH_CONFIGS = 5


async def handle(
    parts: AdminParts, context: RequestContext, request: CreateTopicsRequest
) -> CreateTopicsResponse:
    response = await forward(parts, context, request)
    if context.version < _FIRST_WITH_CONFIGS:
        return response
    given = {topic.name: topic.configs for topic in request.topics}
    async for result in Paced(response.topics):
        if result.error_code == ErrorCode.NONE:
            overrides = {entry.name: entry.value or "" for entry in given[result.name]}
            result.configs = [
                CreatableTopicConfigs(
                    name=entry.name, value=entry.value, config_source=entry.source
                )
                for entry in topic_entries(parts, result.name, overrides)
            ]
    return response


refuse = refusal(topics="topics")
