"""ApiVersions, versions 0 to 5."""

import re

from tinybroker.handlers.call import Call
from tinybroker.handlers.table import APIS
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.api_versions_response import (
    ApiVersion,
    ApiVersionsResponse,
    FinalizedFeatureKey,
    SupportedFeatureKey,
)

# Clients choose the consumer group protocol and KIP-890's transactions by these levels.
_FEATURES = {"eligible.leader.replicas.version": 1, "group.version": 1, "transaction.version": 2}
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
_SOFTWARE = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?")


def handle(call: Call, request: ApiVersionsRequest) -> ApiVersionsResponse:
    software = (request.client_software_name, request.client_software_version)
    if call.version >= 3 and not all(map(_SOFTWARE.fullmatch, software)):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if (request.cluster_id is None) != (request.node_id == -1):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    identity = (call.services.cluster_id, call.services.node_id)
    if request.cluster_id is not None and (request.cluster_id, request.node_id) != identity:
        raise KafkaError(ErrorCode.REBOOTSTRAP_REQUIRED)
    return ApiVersionsResponse(
        api_keys=_VERSIONS,
        supported_features=[
            SupportedFeatureKey(name=name, min_version=0, max_version=level)
            for name, level in _FEATURES.items()
            if call.version >= _FIRST_WITH_LEVEL_0
        ],
        finalized_features_epoch=0,
        finalized_features=[
            FinalizedFeatureKey(name=name, min_version_level=level, max_version_level=level)
            for name, level in _FEATURES.items()
        ],
    )


def refuse(request: object, version: int, error: KafkaError) -> ApiVersionsResponse:
    """A client whose request is too new is told which versions of this API to try."""
    too_new = error.code == ErrorCode.UNSUPPORTED_VERSION
    own = [each for each in _VERSIONS if too_new and each.api_key == ApiKey.API_VERSIONS]
    return ApiVersionsResponse(error_code=error.code, api_keys=own)
