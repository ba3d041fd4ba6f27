"""What a member says of the records that it was given."""

from collections.abc import Sequence
from enum import IntEnum

from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import share_acknowledge_request, share_fetch_request

AcknowledgementBatch = (
    share_acknowledge_request.AcknowledgementBatch | share_fetch_request.AcknowledgementBatch
)


class AcknowledgeType(IntEnum):
    GAP = 0  # the offset holds no record
    ACCEPT = 1
    RELEASE = 2  # deliver it again
    REJECT = 3
    RENEW = 4  # the member needs more time (KIP-1222)


def validate(batches: Sequence[AcknowledgementBatch], *, may_renew: bool) -> None:
    """A batch has one type for all its offsets, or one for each."""
    previous = -1
    highest = AcknowledgeType.RENEW if may_renew else AcknowledgeType.REJECT
    for batch in batches:
        first, last, types = batch.first_offset, batch.last_offset, batch.acknowledge_types
        if not previous < first <= last:
            problem = "are not in ascending order"
        elif len(types) not in (1, last - first + 1):
            problem = f"have {len(types)} acknowledge types"
        elif min(types) < 0 or max(types) > highest:
            problem = "have an unknown acknowledge type, or renew without IsRenewAck"
        else:
            previous = last
            continue
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"The offsets {first} to {last} {problem}.")
