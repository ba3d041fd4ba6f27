"""Producer ids, handed to brokers in blocks and never twice."""

from random import Random

from tinybroker.controller.operation import ControllerContext, ControllerResult, current_broker
from tinybroker_protocol import messages

BLOCK_SIZE = 1000
# Far above what a cluster that began at 0 has reached, and exact as a number in JSON.
_FIRST_IDS = (10**12, 9 * 10**15)


def first_producer_id(random: Random) -> int:
    """Each cluster counts from a number of its own, so that no id of one is in use in another."""
    return random.randrange(*_FIRST_IDS, BLOCK_SIZE)


def allocate(
    context: ControllerContext, request: messages.AllocateProducerIdsRequest
) -> ControllerResult[messages.AllocateProducerIdsResponse]:
    if request.broker_epoch != -1:
        current_broker(context.image, request.broker_id, request.broker_epoch)
    start = context.image.next_producer_id or first_producer_id(context.random)
    return ControllerResult(
        [messages.ProducerIdsRecord(next_producer_id=start + BLOCK_SIZE)],
        messages.AllocateProducerIdsResponse(producer_id_start=start, producer_id_len=BLOCK_SIZE),
    )
