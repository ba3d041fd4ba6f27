"""AddOffsetsToTxn, versions 0 to 4: adds the partition that holds a group's offsets."""

from tinybroker.config.topic_names import OFFSETS_TOPIC
from tinybroker.handlers.call import Call
from tinybroker.handlers.fencing import known_code
from tinybroker.transactions.state import Producer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.add_offsets_to_txn_request import AddOffsetsToTxnRequest
from tinybroker_protocol.messages.add_offsets_to_txn_response import AddOffsetsToTxnResponse

_FIRST_WITH_FENCED = 2


async def handle(call: Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse:
    services = call.services
    try:
        await services.topics.ensure(OFFSETS_TOPIC)
    except KafkaError:
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE) from None
    await services.transactions.add(
        request.transactional_id,
        Producer(request.producer_id, request.producer_epoch),
        [(OFFSETS_TOPIC, services.groups.runtime.index_for(request.group_id))],
    )
    return AddOffsetsToTxnResponse()


def refuse(
    request: AddOffsetsToTxnRequest, version: int, error: KafkaError
) -> AddOffsetsToTxnResponse:
    return AddOffsetsToTxnResponse(error_code=known_code(error.code, version, _FIRST_WITH_FENCED))
