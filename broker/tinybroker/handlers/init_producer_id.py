"""InitProducerId, versions 0 to 5."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.fencing import known_code
from tinybroker.transactions.state import NO_ID, Producer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest
from tinybroker_protocol.messages.init_producer_id_response import InitProducerIdResponse

_FIRST_WITH_FENCED = 4


async def handle(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse:
    claimed = Producer(request.producer_id, request.producer_epoch)
    if (claimed.id == NO_ID) != (claimed.epoch == -1):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if request.transactional_id is None:
        return InitProducerIdResponse(producer_id=await call.services.producer_ids.take())
    producer = await call.services.transactions.initialise(
        request.transactional_id,
        request.transaction_timeout_ms,
        None if claimed.id == NO_ID else claimed,
    )
    return InitProducerIdResponse(producer_id=producer.id, producer_epoch=producer.epoch)


def refuse(
    request: InitProducerIdRequest, version: int, error: KafkaError
) -> InitProducerIdResponse:
    code = known_code(error.code, version, _FIRST_WITH_FENCED)
    return InitProducerIdResponse(error_code=code, producer_epoch=-1)
