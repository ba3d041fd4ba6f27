"""InitProducerId, versions 0 to 5."""

from tinybroker.coordinators.transactions.state import NO_ID, ProducerIdAndEpoch
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.apis.transactions.fencing import known_code
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import InitProducerIdRequest, InitProducerIdResponse

_FIRST_WITH_FENCED = 4


async def handle(
    parts: TransactionParts, context: RequestContext, request: InitProducerIdRequest
) -> InitProducerIdResponse:
    claimed = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    if (claimed.id == NO_ID) != (claimed.epoch == -1):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if request.transactional_id is None:
        return InitProducerIdResponse(producer_id=await parts.transactions.producer_ids.take())
    producer = await parts.transactions.initialise(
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
