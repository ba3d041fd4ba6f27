"""DescribeCluster, versions 0 to 2."""

from tinybroker.server.apis.discovery import DiscoveryParts
from tinybroker.server.apis.permissions import CLUSTER_OPERATIONS
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeClusterRequest
from tinybroker_protocol.messages.describe_cluster_response import (
    DescribeClusterBroker,
    DescribeClusterResponse,
)

_BROKERS, _CONTROLLERS = 1, 2


def handle(
    parts: DiscoveryParts, context: RequestContext, request: DescribeClusterRequest
) -> DescribeClusterResponse:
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
        for node, broker in sorted(parts.metadata.image.brokers.items())
        if (broker.live or request.include_fenced_brokers)
        and (address := parts.addresses.address_for(context, broker))
    ]
    response = DescribeClusterResponse(
        cluster_id=parts.cluster_id,
        controller_id=parts.addresses.controller_among(parts.addresses.reachable(context)),
        brokers=brokers,
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = CLUSTER_OPERATIONS
    return response
