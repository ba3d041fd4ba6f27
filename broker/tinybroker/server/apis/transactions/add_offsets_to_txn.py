"""AddOffsetsToTxn, versions 0 to 4: adds the partition that holds a group's offsets."""

from tinybroker.coordinators.transactions.state import ProducerIdAndEpoch
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.apis.transactions.fencing import known_code
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import AddOffsetsToTxnRequest, AddOffsetsToTxnResponse

_FIRST_WITH_FENCED = 2


async def handle(
    parts: TransactionParts, context: RequestContext, request: AddOffsetsToTxnRequest
) -> AddOffsetsToTxnResponse:
    try:
        await parts.topic_creator.ensure(parts.groups.TOPIC.name)
    except KafkaError:
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE) from None
    await parts.transactions.add(
        request.transactional_id,
        ProducerIdAndEpoch(request.producer_id, request.producer_epoch),
        [(parts.groups.TOPIC.name, parts.groups.runtime.index_for(request.group_id))],
    )
    return AddOffsetsToTxnResponse()


def refuse(
    request: AddOffsetsToTxnRequest, version: int, error: KafkaError
) -> AddOffsetsToTxnResponse:
    return AddOffsetsToTxnResponse(error_code=known_code(error.code, version, _FIRST_WITH_FENCED))
