"""DescribeCluster, versions 0 to 2."""

from tinybroker.handlers.addresses import address_for, controller_among, reachable
from tinybroker.handlers.call import Call
from tinybroker.handlers.permissions import CLUSTER_OPERATIONS
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_cluster_request import DescribeClusterRequest
from tinybroker_protocol.messages.describe_cluster_response import (
    DescribeClusterBroker,
    DescribeClusterResponse,
)

_BROKERS, _CONTROLLERS = 1, 2


def handle(call: Call, request: DescribeClusterRequest) -> DescribeClusterResponse:
    if request.endpoint_type == _CONTROLLERS:
        raise KafkaError(
            ErrorCode.MISMATCHED_ENDPOINT_TYPE,
            "This is a broker's endpoint, not a controller's; it takes every admin request.",
        )
    if request.endpoint_type != _BROKERS:
        message = f"Unsupported endpoint type {request.endpoint_type}"
        raise KafkaError(ErrorCode.UNSUPPORTED_ENDPOINT_TYPE, message)
    brokers = [
        DescribeClusterBroker(
            broker_id=node,
            host=address.host,
            port=address.port,
            rack=broker.rack,
            is_fenced=not broker.live,
        )
        for node, broker in sorted(call.services.metadata.image.brokers.items())
        if (broker.live or request.include_fenced_brokers)
        and (address := address_for(call, broker))
    ]
    response = DescribeClusterResponse(
        cluster_id=call.services.cluster_id,
        controller_id=controller_among(call, reachable(call)),
        brokers=brokers,
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = CLUSTER_OPERATIONS
    return response


def refuse(
    request: DescribeClusterRequest, version: int, error: KafkaError
) -> DescribeClusterResponse:
    return DescribeClusterResponse(error_code=error.code, error_message=error.message)
