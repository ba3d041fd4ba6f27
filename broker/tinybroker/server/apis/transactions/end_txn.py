"""EndTxn, versions 0 to 5."""

from tinybroker.coordinators.transactions.state import KIP_890, ProducerIdAndEpoch
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.apis.transactions.fencing import known_code
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import EndTxnRequest, EndTxnResponse

_FIRST_WITH_FENCED = 2
_FIRST_WITH_KIP_890 = 5


async def handle(
    parts: TransactionParts, context: RequestContext, request: EndTxnRequest
) -> EndTxnResponse:
    successor = await parts.transactions.end(
        request.transactional_id,
        ProducerIdAndEpoch(request.producer_id, request.producer_epoch),
        request.committed,
        KIP_890 if context.version >= _FIRST_WITH_KIP_890 else 0,
    )
    return EndTxnResponse(producer_id=successor.id, producer_epoch=successor.epoch)


def refuse(request: EndTxnRequest, version: int, error: KafkaError) -> EndTxnResponse:
    return EndTxnResponse(error_code=known_code(error.code, version, _FIRST_WITH_FENCED))
