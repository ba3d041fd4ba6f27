"""InitProducerId, versions 0 to 5."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest
from tinybroker_protocol.messages.init_producer_id_response import InitProducerIdResponse


async def handle(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse:
    if (request.producer_id == -1) != (request.producer_epoch == -1):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if request.transactional_id is not None:
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE)
    return InitProducerIdResponse(producer_id=await call.services.producer_ids.take())


def refuse(
    request: InitProducerIdRequest, version: int, error: KafkaError
) -> InitProducerIdResponse:
    return InitProducerIdResponse(error_code=error.code, producer_epoch=-1)
