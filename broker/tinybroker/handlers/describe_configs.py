"""DescribeConfigs, versions 1 to 4: the settings of a topic, a group, this node or the cluster."""

from collections.abc import Iterable, Mapping

from tinybroker.config.description import (
    Entry,
    Layers,
    Resource,
    Source,
    describe_broker,
    describe_layer,
    describe_overrides,
)
from tinybroker.config.group import GroupConfig
from tinybroker.config.setting import quote
from tinybroker.config.topic import TopicConfig
from tinybroker.controller import placement
from tinybroker.controller.configs_targets import unsupported_resource
from tinybroker.controller.topics import require_legal_name, unknown_topic
from tinybroker.handlers.call import Call
from tinybroker.metadata.image import CLUSTER_DEFAULT
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_configs_request import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from tinybroker_protocol.messages.describe_configs_response import (
    DescribeConfigsResourceResult,
    DescribeConfigsResponse,
    DescribeConfigsResult,
    DescribeConfigsSynonym,
)

# A few bytes of a request ask for kilobytes of answer, so they must not be repeated without end.
MAX_RESOURCES = 10_000
_RESOURCES_PER_TURN = 25


async def handle(call: Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse:
    if len(request.resources) > MAX_RESOURCES:
        message = f"One request may describe at most {MAX_RESOURCES} resources."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    results = []
    for number, resource in enumerate(request.resources, 1):
        await take_turns(call, number)
        try:
            entries = _entries(call, resource.resource_type, resource.resource_name)
        except KafkaError as error:
            results.append(_failed(resource, error))
            continue
        keys = set(resource.configuration_keys or ())
        results.append(
            DescribeConfigsResult(
                resource_type=resource.resource_type,
                resource_name=resource.resource_name,
                configs=[_config(request, e) for e in entries if not keys or e.name in keys],
            )
        )
    return DescribeConfigsResponse(results=results)


def refuse(
    request: DescribeConfigsRequest, version: int, error: KafkaError
) -> DescribeConfigsResponse:
    return DescribeConfigsResponse(results=[_failed(each, error) for each in request.resources])


async def take_turns(call: Call, resources_done: int) -> None:
    """Describing thousands of topics takes longer than a node may go without a heartbeat."""
    if resources_done % _RESOURCES_PER_TURN == 0:
        await call.services.ports.clock.sleep(0)


def topic_entries(call: Call, name: str, overrides: Mapping[str, str]) -> Iterable[Entry]:
    """The settings of a topic that has these overrides. It need not exist."""
    config = TopicConfig.resolve(call.services.config(), overrides)
    topic = call.services.metadata.image.topics.get(name)
    automatic = {}
    if topic is not None and not config.is_set("min.insync.replicas"):
        automatic["min.insync.replicas"] = topic.partitions[0].min_isr
    return describe_overrides(config, Source.TOPIC, _layers(call), automatic)


def _entries(call: Call, resource_type: int, name: str) -> Iterable[Entry]:
    image = call.services.metadata.image
    if resource_type == Resource.TOPIC:
        require_legal_name(name)
        if name not in image.topics:
            raise unknown_topic(name)
        return topic_entries(call, name, image.topics[name].config)
    if resource_type == Resource.GROUP:
        if not name:
            raise KafkaError(ErrorCode.INVALID_REQUEST, "A group's name cannot be empty.")
        config = GroupConfig.resolve(call.services.config(), image.group_configs.get(name, {}))
        return describe_overrides(config, Source.GROUP, _layers(call), {})
    if resource_type == Resource.BROKER:
        return _broker_entries(call, name)
    raise unsupported_resource(resource_type)


def _broker_entries(call: Call, name: str) -> Iterable[Entry]:
    services, layers = call.services, _layers(call)
    if name == CLUSTER_DEFAULT:
        return describe_layer(Source.CLUSTER, layers[Source.CLUSTER])
    if name != str(services.node_id):
        message = (
            f"This is node {services.node_id}; only node {quote(name)} knows its own settings."
        )
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    replicas = placement.fitting_factor(services.metadata.image, placement.DEFAULT_REPLICAS)
    automatic = {
        "node.id": services.node_id,
        "default.replication.factor": replicas,
        "min.insync.replicas": 2 if replicas == placement.DEFAULT_REPLICAS else 1,
    }
    return describe_broker(services.config(), layers, automatic)


def _layers(call: Call) -> Layers:
    metadata = call.services.metadata
    dynamic = metadata.image.broker_configs
    return {
        Source.NODE: dynamic.get(str(call.services.node_id), {}),
        Source.CLUSTER: dynamic.get(CLUSTER_DEFAULT, {}),
        Source.STATIC: metadata.static_config.given,
    }


def _config(request: DescribeConfigsRequest, entry: Entry) -> DescribeConfigsResourceResult:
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


def _failed(resource: DescribeConfigsResource, error: KafkaError) -> DescribeConfigsResult:
    return DescribeConfigsResult(
        resource_type=resource.resource_type,
        resource_name=resource.resource_name,
        error_code=error.code,
        error_message=error.message,
    )
