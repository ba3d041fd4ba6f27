"""ApiVersions, versions 0 to 5."""

import re

from tinybroker.server.apis.handshake import HandshakeParts
from tinybroker.server.apis.table import APIS
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ApiVersionsRequest
from tinybroker_protocol.messages.api_versions_response import (
    ApiVersion,
    ApiVersionsResponse,
    FinalizedFeatureKey,
    SupportedFeatureKey,
)

# Clients choose the consumer group protocol and KIP-890's transactions by these levels.
_FEATURES = {
    "eligible.leader.replicas.version": 1,
    "group.version": 1,
    "share.version": 1,
    "transaction.version": 2,
}
# Tools take this for Kafka's release: it is 4.4's. No stored format here follows it.
_METADATA_VERSION = 33
_FIRST_WITH_LEVEL_0 = 4  # older Java clients fail on a supported range that starts at 0

# librdkafka up to 2.11.0 does not compress unless Produce 0 is on offer. Kafka does the same.
_VERSIONS = [
    ApiVersion(
        api_key=api.key,
        min_version=0 if api.key == ApiKey.PRODUCE else api.min_version,
        max_version=api.max_version,
    )
    for api in sorted(APIS, key=lambda api: api.key)
    if api.advertised
]
_SUPPORTED = [
    SupportedFeatureKey(
        name="metadata.version", min_version=_METADATA_VERSION, max_version=_METADATA_VERSION
    ),
    *(SupportedFeatureKey(name=k, min_version=0, max_version=v) for k, v in _FEATURES.items()),
]
_FINALIZED = [
    FinalizedFeatureKey(
        name=each.name, min_version_level=each.max_version, max_version_level=each.max_version
    )
    for each in _SUPPORTED
]
_SOFTWARE = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?")


def handle(
    parts: HandshakeParts, context: RequestContext, request: ApiVersionsRequest
) -> ApiVersionsResponse:
    software = (request.client_software_name, request.client_software_version)
    if context.version >= 3 and not all(map(_SOFTWARE.fullmatch, software)):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if (request.cluster_id is None) != (request.node_id == -1):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if request.cluster_id is not None and (request.cluster_id, request.node_id) != parts.identity():
        raise KafkaError(ErrorCode.REBOOTSTRAP_REQUIRED)
    return ApiVersionsResponse(
        api_keys=_VERSIONS,
        supported_features=[
            each
            for each in _SUPPORTED
            if each.min_version or context.version >= _FIRST_WITH_LEVEL_0
        ],
        finalized_features_epoch=0,
        finalized_features=_FINALIZED,
    )


def refuse(request: object, version: int, error: KafkaError) -> ApiVersionsResponse:
    """A client whose request is too new is told which versions of this API to try."""
    too_new = error.code == ErrorCode.UNSUPPORTED_VERSION
    own = [each for each in _VERSIONS if too_new and each.api_key == ApiKey.API_VERSIONS]
    return ApiVersionsResponse(error_code=error.code, api_keys=own)
