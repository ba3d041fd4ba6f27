"""Producer ids, handed to brokers in blocks and never twice."""

from tinybroker.controller.operation import Context, Outcome
from tinybroker.controller.registration import current_broker
from tinybroker.metadata.records import ProducerIdsRecord
from tinybroker_protocol.messages.allocate_producer_ids_request import AllocateProducerIdsRequest
from tinybroker_protocol.messages.allocate_producer_ids_response import AllocateProducerIdsResponse

BLOCK_SIZE = 1000


def allocate(
    context: Context, request: AllocateProducerIdsRequest
) -> Outcome[AllocateProducerIdsResponse]:
    if request.broker_epoch != -1:
        current_broker(context.image, request.broker_id, request.broker_epoch)
    start = context.image.next_producer_id
    return Outcome(
        [ProducerIdsRecord(next_producer_id=start + BLOCK_SIZE)],
        AllocateProducerIdsResponse(producer_id_start=start, producer_id_len=BLOCK_SIZE),
    )
