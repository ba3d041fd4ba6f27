"""A permission or a password is taken away while a request that needs it is waiting."""

import asyncio

import pytest

from tests.compat.differential.answers import error_codes
from tests.support.batches import batch
from tests.support.groups import heartbeat_request, join_request, sync_request
from tests.support.security import (
    ACLS_ON,
    DENY,
    acl,
    grant,
    log_in,
    password_of,
    scram_final,
    store_user,
)
from tests.support.topics import create_topic, fetch_request, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tests.support.workers import InlineWorkers
from tinybroker import Cluster
from tinybroker.metadata.image import MetadataImage
from tinybroker.rpc import scram
from tinybroker.server.security.users import PasswordHasher, Users
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.sasl_authenticate_request import SaslAuthenticateRequest
from tinybroker_protocol.messages.sasl_handshake_request import SaslHandshakeRequest

USERS = {user: password_of(user) for user in ("admin", "alice")}
SETTINGS = {**ACLS_ON, "super.users": "User:admin"}
UNCACHED = {"max.incremental.fetch.session.cache.slots": 0}


@pytest.fixture
def scene(request):
    settings = SETTINGS | getattr(request, "param", {})
    with (
        Cluster(users=USERS, broker_config=settings) as cluster,
        Connection(cluster.bootstrap_servers) as admin,
        Connection(cluster.bootstrap_servers, client_id="alice") as alice,
    ):
        yield cluster, log_in(admin, "admin"), log_in(alice, "alice")


def send_and_leave_waiting(cluster, alice, request, version=None):
    def count():
        return sum(each.client_id == "alice" for each in cluster.requests())

    before = count()
    alice.send(request, version)
    wait_until(lambda: count() > before, "the request to arrive")


@pytest.mark.parametrize(
    ("scene", "session_epoch"),
    [({}, -1), ({}, 0), (UNCACHED, 0)],
    ids=["no session", "session", "no room for a session"],
    indirect=["scene"],
)
def test_a_waiting_fetch_gets_nothing_that_is_written_afterwards(scene, session_epoch):
    cluster, admin, alice = scene
    topic = create_topic(admin, "orders")
    grant(admin, acl("read", "topic", "orders"))
    waiting = {"min_bytes": 1, "max_wait_ms": 30_000, "session_epoch": session_epoch}
    send_and_leave_waiting(cluster, alice, fetch_request(topic, {0: 0}, **waiting))
    grant(admin, acl("read", "topic", "orders", permission_type=DENY))
    admin.call(produce_request(topic, {0: batch(b"secret")}))
    (answer,) = alice.receive().responses[0].partitions
    assert (answer.error_code, answer.records) == (ErrorCode.TOPIC_AUTHORIZATION_FAILED, b"")


@pytest.mark.parametrize("waits_in", ["join", "sync"])
def test_a_waiting_member_learns_nothing_of_its_group(scene, waits_in):
    cluster, admin, alice = scene
    grant(admin, acl("read", "group", "app"))
    admin.call(FindCoordinatorRequest(coordinator_keys=["app"]))
    leader = admin.call(join_request("app"), 3)
    admin.call(sync_request("app", leader))
    alice.send(join_request("app"), 3)
    wait_until(lambda: admin.call(heartbeat_request("app", leader)).error_code, "a rebalance")
    release = join_request("app", leader.member_id)
    if waits_in == "sync":
        leader, member = admin.call(release), alice.receive()
        send_and_leave_waiting(cluster, alice, sync_request("app", member), 3)
        release = sync_request("app", leader, {member.member_id: b"secret"})
    grant(admin, acl("read", "group", "app", permission_type=DENY))
    admin.call(release)
    assert error_codes(alice.receive()) == {ErrorCode.GROUP_AUTHORIZATION_FAILED}


@pytest.mark.parametrize("changed", [False, True])
def test_a_scram_login_fails_if_the_password_changes_after_its_challenge(scene, changed):
    cluster, admin, _ = scene
    mechanism, first = "SCRAM-SHA-256", b"n=carol,r=nonce"
    store_user(admin, "carol", mechanism, "old")
    with Connection(cluster.bootstrap_servers) as carol:
        carol.call(SaslHandshakeRequest(mechanism=mechanism))
        challenge = carol.call(SaslAuthenticateRequest(auth_bytes=b"n,," + first)).auth_bytes
        if changed:
            store_user(admin, "carol", mechanism, "new")
        final, _ = scram_final(mechanism, "old", first, challenge)
        code = carol.call(SaslAuthenticateRequest(auth_bytes=final)).error_code
    assert code == (ErrorCode.SASL_AUTHENTICATION_FAILED if changed else ErrorCode.NONE)


def test_a_plain_login_fails_if_its_user_is_deleted_while_the_password_is_hashed():
    image, method = MetadataImage(), scram.BY_NUMBER[1]

    class DeletingWorkers(InlineWorkers):
        async def run(self, work):
            image.credentials.clear()
            return await super().run(work)

    async def current():
        return image

    async def logs_in(workers):
        stored = await PasswordHasher(InlineWorkers()).derive(method, "old", b"salt", 4096)
        image.credentials["carol"] = {method.number: stored}
        return await Users({}, (), current, PasswordHasher(workers)).has_password("carol", "old")

    assert asyncio.run(logs_in(InlineWorkers()))
    assert not asyncio.run(logs_in(DeletingWorkers()))
