"""EndTxn, versions 0 to 5."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.fencing import known_code
from tinybroker.transactions.state import KIP_890, Producer
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.end_txn_request import EndTxnRequest
from tinybroker_protocol.messages.end_txn_response import EndTxnResponse

_FIRST_WITH_FENCED = 2
_FIRST_WITH_KIP_890 = 5


async def handle(call: Call, request: EndTxnRequest) -> EndTxnResponse:
    successor = await call.services.transactions.end(
        request.transactional_id,
        Producer(request.producer_id, request.producer_epoch),
        request.committed,
        KIP_890 if call.version >= _FIRST_WITH_KIP_890 else 0,
    )
    return EndTxnResponse(producer_id=successor.id, producer_epoch=successor.epoch)


def refuse(request: EndTxnRequest, version: int, error: KafkaError) -> EndTxnResponse:
    return EndTxnResponse(error_code=known_code(error.code, version, _FIRST_WITH_FENCED))
