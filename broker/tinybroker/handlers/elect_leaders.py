"""ElectLeaders, versions 0 to 2."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.elect_leaders_request import ElectLeadersRequest
from tinybroker_protocol.messages.elect_leaders_response import (
    ElectLeadersResponse,
    PartitionResult,
    ReplicaElectionResult,
)


async def handle(call: Call, request: ElectLeadersRequest) -> ElectLeadersResponse:
    return await call.services.controller.administer(request, request.timeout_ms, call.version)


def refuse(request: ElectLeadersRequest, version: int, error: KafkaError) -> ElectLeadersResponse:
    results = [
        ReplicaElectionResult(
            topic=topic.topic,
            partition_result=[
                PartitionResult(
                    partition_id=index, error_code=error.code, error_message=error.message
                )
                for index in topic.partitions
            ],
        )
        for topic in request.topic_partitions or ()
    ]
    return ElectLeadersResponse(error_code=error.code, replica_election_results=results)
