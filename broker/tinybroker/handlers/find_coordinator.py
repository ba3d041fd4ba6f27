"""FindCoordinator, versions 0 to 6: the node that coordinates a group or a transactional id."""

from tinybroker.config.topic_names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tinybroker.coordination.keys import partition_for
from tinybroker.handlers.addresses import address_for
from tinybroker.handlers.call import Call
from tinybroker.metadata.image import Topic
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.find_coordinator_response import (
    Coordinator,
    FindCoordinatorResponse,
)

_TOPICS = {0: OFFSETS_TOPIC, 1: TRANSACTIONS_TOPIC}
_FIRST_BATCHED = 4


async def handle(call: Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse:
    keys = _keys(request, call.version)
    if not keys:
        return FindCoordinatorResponse()
    if request.key_type not in _TOPICS:
        message = f"Key type {request.key_type} is neither a group (0) nor a transaction (1)."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    try:
        topic = await call.services.topics.ensure(_TOPICS[request.key_type])
    except KafkaError as error:
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, str(error)) from None
    return _response([_coordinator(call, topic, key) for key in keys], call.version)


def refuse(
    request: FindCoordinatorRequest, version: int, error: KafkaError
) -> FindCoordinatorResponse:
    return _response([_nobody(key, error) for key in _keys(request, version)], version)


def _keys(request: FindCoordinatorRequest, version: int) -> list[str]:
    return request.coordinator_keys if version >= _FIRST_BATCHED else [request.key]


def _coordinator(call: Call, topic: Topic, key: str) -> Coordinator:
    index = partition_for(key, len(topic.partitions))
    broker = call.services.metadata.image.brokers.get(topic.partitions[index].leader)
    if broker is None or not broker.live or (address := address_for(call, broker)) is None:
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
