"""DescribeConfigs, versions 1 to 4: the settings of a topic, a group, this node or the cluster."""

from collections.abc import Iterable, Mapping

from tinybroker.config.description import (
    ConfigEntry,
    ConfigSource,
    Layers,
    Resource,
    describe_broker,
    describe_layer,
    describe_overrides,
)
from tinybroker.config.group import GroupConfig
from tinybroker.config.setting import quote
from tinybroker.config.topic import RETENTION_PAUSES, TopicConfig
from tinybroker.controller.admin.configs import unsupported_resource
from tinybroker.controller.admin.topics import require_legal_name, unknown_topic
from tinybroker.controller.partitions import placement
from tinybroker.coordinators.registry import overrides_in_force
from tinybroker.metadata.image import CLUSTER_DEFAULT
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.admin import AdminParts
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import DescribeConfigsRequest
from tinybroker_protocol.messages.describe_configs_response import (
    DescribeConfigsResourceResult,
    DescribeConfigsResponse,
    DescribeConfigsResult,
    DescribeConfigsSynonym,
)

# A few bytes of a request ask for kilobytes of answer, so they must not be repeated without end.
MAX_RESOURCES = 10_000


async def handle(
    parts: AdminParts, context: RequestContext, request: DescribeConfigsRequest
) -> DescribeConfigsResponse:
    if len(request.resources) > MAX_RESOURCES:
        message = f"One request may describe at most {MAX_RESOURCES} resources."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    results = []
    async for resource in Paced(request.resources):
        kind, name = resource.resource_type, resource.resource_name
        keys = set(resource.configuration_keys or ())
        results.append(result := DescribeConfigsResult(resource_type=kind, resource_name=name))
        with reported_in(result):
            entries = _entries(parts, kind, name)
            result.configs = [_config(request, e) for e in entries if _is_wanted(e.name, keys)]
    return DescribeConfigsResponse(results=results)


refuse = refusal(resources="results")


def topic_entries(
    parts: AdminParts, name: str, overrides: Mapping[str, str]
) -> Iterable[ConfigEntry]:
    """The settings of a topic that has these overrides. It need not exist."""
    broker = parts.metadata.broker_config()
    config = TopicConfig.resolve(broker, overrides_in_force(broker, name, overrides))
    topic = parts.metadata.image.topics.get(name)
    automatic = {}
    if topic is not None and not config.is_set("min.insync.replicas"):
        automatic["min.insync.replicas"] = topic.partitions[0].min_isr
    return describe_overrides(config, ConfigSource.TOPIC, _layers(parts), automatic)


def _is_wanted(name: str, keys: set[str]) -> bool:
    """The pauses are told only by name, so that tools which compare or copy settings miss them."""
    return name in keys if keys else name != RETENTION_PAUSES


def _entries(parts: AdminParts, resource_type: int, name: str) -> Iterable[ConfigEntry]:
    image = parts.metadata.image
    if resource_type == Resource.TOPIC:
        require_legal_name(name)
        if name not in image.topics:
            raise unknown_topic(name)
        return topic_entries(parts, name, image.topics[name].config)
    if resource_type == Resource.GROUP:
        if not name:
            raise KafkaError(ErrorCode.INVALID_REQUEST, "A group's name cannot be empty.")
        config = GroupConfig.resolve(
            parts.metadata.broker_config(), image.group_configs.get(name, {})
        )
        return describe_overrides(config, ConfigSource.GROUP, _layers(parts), {})
    if resource_type == Resource.BROKER:
        return _broker_entries(parts, name)
    raise unsupported_resource(resource_type)


def _broker_entries(parts: AdminParts, name: str) -> Iterable[ConfigEntry]:
    node_id, layers = parts.metadata.node_id, _layers(parts)
    if name == CLUSTER_DEFAULT:
        return describe_layer(ConfigSource.CLUSTER, layers[ConfigSource.CLUSTER])
    if name != str(node_id):
        message = f"This is node {node_id}; only node {quote(name)} knows its own settings."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    replicas = placement.fitting_factor(parts.metadata.image, placement.DEFAULT_REPLICAS)
    automatic = {
        "node.id": node_id,
        "default.replication.factor": replicas,
        "min.insync.replicas": 2 if replicas == placement.DEFAULT_REPLICAS else 1,
    }
    return describe_broker(parts.metadata.broker_config(), layers, automatic)


def _layers(parts: AdminParts) -> Layers:
    metadata = parts.metadata
    dynamic = metadata.image.broker_configs
    return {
        ConfigSource.NODE: dynamic.get(str(metadata.node_id), {}),
        ConfigSource.CLUSTER: dynamic.get(CLUSTER_DEFAULT, {}),
        ConfigSource.STATIC: metadata.static_config.given,
    }


def _config(request: DescribeConfigsRequest, entry: ConfigEntry) -> DescribeConfigsResourceResult:
    origins = entry.origins if request.include_synonyms else ()
    return DescribeConfigsResourceResult(
        name=entry.name,
        value=entry.value,
        read_only=entry.read_only,
        config_source=entry.source,
        is_sensitive=entry.sensitive,
        synonyms=[DescribeConfigsSynonym(name=n, value=v, source=s) for n, v, s in origins],
        config_type=entry.kind,
        documentation=entry.documentation if request.include_documentation else None,
    )
