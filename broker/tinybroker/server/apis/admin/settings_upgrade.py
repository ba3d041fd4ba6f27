"""Keeping from an older node a dynamic setting that it would refuse, and all others with it."""

from collections.abc import Iterable
from typing import Any

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.description import Resource
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.admin import AdminParts, forward
from tinybroker.server.apis.upgrades import require_format_level
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import AlterConfigsRequest, IncrementalAlterConfigsRequest

_LEVEL_THAT_IGNORES_MORE = 2  # before it, a node refused many of Kafka's harmless settings


async def forward_settings(
    parts: AdminParts,
    context: RequestContext,
    request: AlterConfigsRequest | IncrementalAlterConfigsRequest,
) -> Any:
    async for resource in Paced[Any](request.resources):
        if resource.resource_type == Resource.BROKER and _sets_an_ignored_one(resource.configs):
            what = "settings that only Apache Kafka acts on"
            await require_format_level(
                _LEVEL_THAT_IGNORES_MORE, what, parts.metadata, parts.quorum, parts.dialer
            )
            break
    return await forward(parts, context, request)


def _sets_an_ignored_one(configs: Iterable[Any]) -> bool:
    return any(
        each.value is not None and each.name not in BrokerConfig.SETTINGS for each in configs
    )
