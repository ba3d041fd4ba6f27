"""ListConfigResources, versions 0 and 1."""

from collections.abc import Iterable, Mapping

from tinybroker.config.description import Resource
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.admin import AdminParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ListConfigResourcesRequest
from tinybroker_protocol.messages.list_config_resources_response import (
    ConfigResource,
    ListConfigResourcesResponse,
)


async def handle(
    parts: AdminParts, context: RequestContext, request: ListConfigResourcesRequest
) -> ListConfigResourcesResponse:
    image = parts.metadata.image
    names: Mapping[int, Iterable[str]] = {
        Resource.TOPIC: image.topics,
        Resource.BROKER: [str(broker.id) for broker in image.live_brokers()],
        Resource.BROKER_LOGGER: (),
        Resource.CLIENT_METRICS: (),
        Resource.GROUP: image.group_configs,
    }
    wanted = [Resource.CLIENT_METRICS] if context.version == 0 else request.resource_types or names
    if any(resource_type not in names for resource_type in wanted):
        raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
    resources = [
        ConfigResource(resource_type=resource_type, resource_name=name)
        for resource_type in dict.fromkeys(wanted)
        async for name in Paced(names[resource_type])
    ]
    return ListConfigResourcesResponse(config_resources=resources)
