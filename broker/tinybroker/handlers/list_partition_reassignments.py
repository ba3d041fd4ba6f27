"""ListPartitionReassignments, version 0."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.list_partition_reassignments_request import (
    ListPartitionReassignmentsRequest,
)
from tinybroker_protocol.messages.list_partition_reassignments_response import (
    ListPartitionReassignmentsResponse,
)


async def handle(
    call: Call, request: ListPartitionReassignmentsRequest
) -> ListPartitionReassignmentsResponse:
    """A move that is no longer listed is complete in every broker's Metadata too."""
    return await call.services.controller.administer(request, request.timeout_ms, call.version)


def refuse(
    request: ListPartitionReassignmentsRequest, version: int, error: KafkaError
) -> ListPartitionReassignmentsResponse:
    return ListPartitionReassignmentsResponse(error_code=error.code, error_message=error.message)
