"""ApiVersions."""

import pytest

from tests.compat.differential.frames import frame
from tests.compat.differential.harness import NODE_ID, Difference, scenario
from tests.support.wire import Connection
from tinybroker_protocol import framing
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.api_versions_response import ApiVersionsResponse
from tinybroker_protocol.messages.metadata_request import MetadataRequest

FEATURE_FIELDS = ("supported_features", "finalized_features", "finalized_features_epoch")
FEWER_APIS = Difference("fewer-apis", "api_keys", *FEATURE_FIELDS)
FEATURES_THAT_CLIENTS_ACT_ON = ("group.version", "transaction.version")


def hello(name="tests", version="1.0", **fields):
    return ApiVersionsRequest(client_software_name=name, client_software_version=version, **fields)


@pytest.fixture
def served(tinybroker_address):
    with Connection(tinybroker_address) as connection:
        return {api.api_key for api in connection.call(hello()).api_keys}


@scenario(ApiVersionsRequest)
def test_each_api_that_is_served_has_all_of_kafkas_versions(peer, served):
    response = peer.check(hello(), differs=FEWER_APIS)
    peer.note({api.api_key: api for api in response.api_keys if api.api_key in served})
    for features in (response.supported_features, response.finalized_features):
        peer.note([each for each in features if each.name in FEATURES_THAT_CLIENTS_ACT_ON])
    peer.note([f.max_version for f in response.supported_features if f.name == "metadata.version"])
    peer.note([each for each in response.finalized_features if each.name == "metadata.version"])
    peer.note(response.finalized_features_epoch >= 0)


@scenario(ApiVersionsRequest, since=3)
def test_the_clients_name_and_version_must_be_plain_words(peer):
    for request in (hello(name=""), hello(name="a b"), hello(version="1."), hello(version="1\n")):
        peer.check(request, ErrorCode.INVALID_REQUEST)
    peer.check(hello("a-b.c", "1"), differs=FEWER_APIS)


@scenario(ApiVersionsRequest, since=5)
def test_a_client_that_expects_another_node_is_told_to_start_over(peer):
    cluster_id = peer.call(MetadataRequest(topics=[])).cluster_id
    peer.check(hello(cluster_id=cluster_id, node_id=NODE_ID), differs=FEWER_APIS)
    peer.check(hello(cluster_id=cluster_id, node_id=99), ErrorCode.REBOOTSTRAP_REQUIRED)
    peer.check(hello(cluster_id="other", node_id=NODE_ID), ErrorCode.REBOOTSTRAP_REQUIRED)
    peer.check(hello(cluster_id=cluster_id), ErrorCode.INVALID_REQUEST)
    peer.check(hello(node_id=NODE_ID), ErrorCode.INVALID_REQUEST)


@scenario(ApiVersionsRequest, until=0)
def test_a_version_that_is_too_new_is_answered_in_version_0(peer):
    connection = peer.connect()
    for version in (ApiVersionsRequest.MAX_VERSION + 1, 2**15 - 1):
        data = frame(ApiKey.API_VERSIONS, version, b"\0anything")
        answer = peer.check_frame(data, closes=False, connection=connection)
        response = framing.decode_response(ApiVersionsResponse, answer, 0)
        assert response.error_code == ErrorCode.UNSUPPORTED_VERSION
    peer.note(connection.call(hello(), 0).error_code)
    peer.check(hello(), differs=FEWER_APIS)
