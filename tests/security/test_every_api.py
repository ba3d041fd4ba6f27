"""Walks the handlers' table, so that no API can be added without being covered."""

import pytest

from tests.compat.differential.answers import error_codes
from tests.support.samples import request_type, sample
from tests.support.security import ACLS_ON, acl, grant, log_in, password_of, store_user
from tests.support.topics import create_topic, fetch_request
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker.server.apis.needs import BEING_A_NODE
from tinybroker.server.apis.table import APIS, BY_KEY
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.fetch_request import ReplicaState
from tinybroker_protocol.messages.sasl_handshake_request import SaslHandshakeRequest

USERS = {user: password_of(user) for user in ("admin", "alice")}
FOR_STRANGERS = {"api_versions", "sasl_handshake", "sasl_authenticate"}
# These refuse nothing. They leave out what the client may not see.
FILTERED = {
    "list_groups": lambda response: response.groups,
    "list_transactions": lambda response: response.transaction_states,
    "describe_cluster": lambda response: response.cluster_authorized_operations,
}
FOR_NODES = [api for api in APIS if not api.advertised and api.name != "cluster_status"]
FOR_NODES += [BY_KEY[ApiKey.WRITE_TXN_MARKERS], BY_KEY[ApiKey.ADD_PARTITIONS_TO_TXN]]


def over(apis):
    return pytest.mark.parametrize("api", apis, ids=lambda api: api.title)


def serve(settings):
    with Cluster(users=USERS, broker_config={"super.users": "User:admin", **settings}) as cluster:
        with Connection(cluster.bootstrap_servers) as admin:
            topic = create_topic(log_in(admin, "admin"), "orders")
            for key in (ApiKey.FIND_COORDINATOR, ApiKey.OFFSET_COMMIT):
                admin.call(sample(BY_KEY[key], [topic], "billing", None))
        yield cluster.bootstrap_servers, topic


@pytest.fixture(scope="module")
def with_acls():
    yield from serve(ACLS_ON)


@pytest.fixture(scope="module")
def without_acls():
    yield from serve({})


def ask(served, user, api, version=None):
    address, topic = served
    with Connection(address) as connection:
        if user is not None:
            log_in(connection, user)
        request = sample(api, [topic], "billing", "transfer")
        return connection.call(request, api.max_version if version is None else version)


def test_only_what_a_login_takes_needs_no_permission():
    assert {api.name for api in APIS if not api.needs} == FOR_STRANGERS


@over([api for api in APIS if api.name not in FOR_STRANGERS])
def test_before_authentication_it_is_refused(without_acls, api):
    with pytest.raises(ConnectionError):
        ask(without_acls, None, api)
    address, topic = without_acls
    with Connection(address) as connection:
        connection.call(SaslHandshakeRequest(mechanism="PLAIN"))
        response = connection.call(sample(api, [topic], "billing", "transfer"), api.max_version)
        assert error_codes(response) <= {ErrorCode.ILLEGAL_SASL_STATE}
        with pytest.raises(ConnectionError):
            connection.receive_frame()


@over([api for api in APIS if api.needs])
def test_without_its_permission_it_is_refused(with_acls, api):
    for version in range(api.min_version, api.max_version + 1):
        response = ask(with_acls, "alice", api, version)
        if api.name in FILTERED:
            assert not FILTERED[api.name](response)
        elif api.name == "describe_log_dirs" and version < 3:  # it has no field for the error
            assert not response.results
        else:
            codes = error_codes(response)
            assert codes and all(code.name.endswith("AUTHORIZATION_FAILED") for code in codes)


def test_what_is_filtered_is_there_to_be_seen(with_acls):
    address, _ = with_acls
    with Connection(address) as admin:
        api = BY_KEY[ApiKey.INIT_PRODUCER_ID]
        log_in(admin, "admin")
        finding = request_type(BY_KEY[ApiKey.FIND_COORDINATOR])(key_type=1, coordinator_keys=["t"])
        admin.call(finding)
        assert not admin.call(
            request_type(api)(transactional_id="t", transaction_timeout_ms=1000), 5
        ).error_code
    for api in (api for api in APIS if api.name in FILTERED):
        assert FILTERED[api.name](ask(with_acls, "admin", api))
        assert not FILTERED[api.name](ask(with_acls, "alice", api))


@over(FOR_NODES)
def test_without_acls_a_user_is_still_no_node(without_acls, api):
    assert error_codes(ask(without_acls, "alice", api)) == {ErrorCode.CLUSTER_AUTHORIZATION_FAILED}


def test_without_acls_a_user_reads_but_does_not_follow(without_acls):
    address, topic = without_acls
    with Connection(address) as connection:
        assert not error_codes(log_in(connection, "alice").call(fetch_request(topic, {0: 0})))
        request = fetch_request(topic, {0: 0}, replica_state=ReplicaState(replica_id=2))
        assert error_codes(connection.call(request)) == {ErrorCode.TOPIC_AUTHORIZATION_FAILED}


def test_without_acls_a_user_cannot_set_the_password_of_a_trusted_one(without_acls):
    with Connection(without_acls[0]) as connection:
        assert store_user(log_in(connection, "alice"), "carol") == ErrorCode.NONE
        for name in ("admin", "tinybroker-node"):
            assert store_user(connection, name) == ErrorCode.CLUSTER_AUTHORIZATION_FAILED


def test_cluster_action_makes_a_node(with_acls):
    with Connection(with_acls[0]) as admin:
        assert store_user(log_in(admin, "admin"), "peer", password=password_of("peer")) == 0
        grant(admin, acl("cluster_action", user="peer"))
    api = next(api for api in APIS if api.name == "node_heartbeat")
    assert api.needs == BEING_A_NODE
    assert ErrorCode.CLUSTER_AUTHORIZATION_FAILED not in error_codes(ask(with_acls, "peer", api))
