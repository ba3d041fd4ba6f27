"""FindCoordinator, versions 0 to 6: the node that coordinates a group or a transactional id."""

from tinybroker.coordinators.registry import INTERNAL_TOPICS
from tinybroker.coordinators.runtime.topic import partition_for
from tinybroker.metadata.image import TopicImage
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import FindCoordinatorRequest
from tinybroker_protocol.messages.find_coordinator_response import (
    Coordinator,
    FindCoordinatorResponse,
)

_TOPICS = {each.key_type: each for each in INTERNAL_TOPICS.values() if each.key_type is not None}
_FIRST_BATCHED = 4


async def handle(
    parts: GroupParts, context: RequestContext, request: FindCoordinatorRequest
) -> FindCoordinatorResponse:
    keys = _keys(request, context.version)
    if not keys:
        return FindCoordinatorResponse()
    if request.key_type not in _TOPICS:
        known = " nor ".join(f"a {_TOPICS[n].key_name} ({n})" for n in sorted(_TOPICS))
        message = f"Key type {request.key_type} is neither {known}."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    try:
        topic = await parts.topic_creator.ensure(_TOPICS[request.key_type].name)
    except KafkaError as error:
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, str(error)) from None
    found = [_coordinator(parts, context, topic, key) async for key in Paced(keys)]
    return _response(found, context.version)


def refuse(
    request: FindCoordinatorRequest, version: int, error: KafkaError
) -> FindCoordinatorResponse:
    return _response([_nobody(key, error) for key in _keys(request, version)], version)


def _keys(request: FindCoordinatorRequest, version: int) -> list[str]:
    return request.coordinator_keys if version >= _FIRST_BATCHED else [request.key]


def _coordinator(
    parts: GroupParts, context: RequestContext, topic: TopicImage, key: str
) -> Coordinator:
    index = partition_for(key, len(topic.partitions))
    broker = parts.metadata.image.brokers.get(topic.partitions[index].leader)
    if (
        broker is None
        or not broker.live
        or (address := parts.addresses.address_for(context, broker)) is None
    ):
        message = f"{topic.name}-{index} has no leader on this listener."
        return _nobody(key, KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message))
    return Coordinator(key=key, node_id=broker.id, host=address.host, port=address.port)


def _nobody(key: str, error: KafkaError) -> Coordinator:
    return Coordinator(
        key=key, node_id=-1, port=-1, error_code=error.code, error_message=error.message
    )


def _response(coordinators: list[Coordinator], version: int) -> FindCoordinatorResponse:
    if version >= _FIRST_BATCHED:
        return FindCoordinatorResponse(coordinators=coordinators)
    (only,) = coordinators
    return FindCoordinatorResponse(
        error_code=only.error_code,
        error_message=only.error_message,
        node_id=only.node_id,
        host=only.host,
        port=only.port,
    )
