from tests.compat.differential.harness import CLOSED, Difference, scenario
from tests.support.security import DIGESTS, plain_token, scram_final, store_user
from tests.support.waiting import wait_until
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.framing import SIZE
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.describe_user_scram_credentials_request import (
    DescribeUserScramCredentialsRequest,
    UserName,
)
from tinybroker_protocol.messages.metadata_request import MetadataRequest
from tinybroker_protocol.messages.sasl_authenticate_request import SaslAuthenticateRequest
from tinybroker_protocol.messages.sasl_handshake_request import SaslHandshakeRequest

FAILED = ErrorCode.SASL_AUTHENTICATION_FAILED
NO_TOPICS = MetadataRequest(topics=[])


def begin(peer, mechanism):
    peer.become(None)
    peer.check(SaslHandshakeRequest(mechanism=mechanism))


def stored_user(peer, mechanism):
    peer.become("admin")
    connection, user = peer.connect(), peer.name(f"a=b,{mechanism}")
    assert store_user(connection, user, mechanism) == 0
    request = DescribeUserScramCredentialsRequest(users=[UserName(name=user)])
    wait_until(lambda: connection.call(request).results[0].credential_infos, "the user")
    return user


def first_token(user):
    return f"n={user.replace('=', '=3D').replace(',', '=2C')},r=nonce".encode()


@scenario(SaslHandshakeRequest)
def test_a_plain_listener_has_no_handshake(peer):
    peer.check(SaslHandshakeRequest(mechanism="PLAIN"), ErrorCode.ILLEGAL_SASL_STATE)
    peer.check(SaslAuthenticateRequest(auth_bytes=b"x"), ErrorCode.ILLEGAL_SASL_STATE)
    peer.check(NO_TOPICS)


@scenario(SaslHandshakeRequest, secured=True)
def test_an_unknown_mechanism_is_told_the_known_ones(peer):
    peer.become(None)
    peer.check(SaslHandshakeRequest(mechanism="GSSAPI"), ErrorCode.UNSUPPORTED_SASL_MECHANISM)
    peer.check(ApiVersionsRequest(), CLOSED, version=0)


@scenario(SaslHandshakeRequest, until=0, secured=True)
def test_after_the_oldest_handshake_tokens_go_bare(peer):
    peer.become(None)
    for password, closes in (("wrong", True), (None, False)):
        connection = peer.connect()
        peer.note(connection.call(SaslHandshakeRequest(mechanism="PLAIN"), 0))
        peer.versions_sent.add(0)
        token = plain_token("alice", password)
        peer.check_frame(SIZE.pack(len(token)) + token, closes=closes, connection=connection)
    peer.note(connection.call(NO_TOPICS))


@scenario(SaslAuthenticateRequest, secured=True)
def test_plain_lets_in_only_the_right_password(peer):
    wrong = [
        plain_token("alice", "wrong"),
        plain_token("stranger"),
        b"alice",
        b"\0alice\0",
        b"\0\0x",
    ]
    for token in [*wrong, b"admin" + plain_token("alice")]:
        begin(peer, "PLAIN")
        peer.note(peer.check(SaslAuthenticateRequest(auth_bytes=token), FAILED).error_message)
        peer.check(NO_TOPICS, CLOSED)
    begin(peer, "PLAIN")
    peer.check(SaslAuthenticateRequest(auth_bytes=b"alice" + plain_token("alice")))
    peer.check(NO_TOPICS)
    peer.check(
        SaslAuthenticateRequest(auth_bytes=plain_token("admin")), ErrorCode.ILLEGAL_SASL_STATE
    )


@scenario(SaslAuthenticateRequest, secured=True)
def test_scram_lets_in_only_the_right_password(peer):
    for mechanism in DIGESTS:
        first = first_token(stored_user(peer, mechanism))
        for password in ("wrong", "secret"):
            begin(peer, mechanism)
            challenge = peer.call(SaslAuthenticateRequest(auth_bytes=b"n,," + first)).auth_bytes
            final, verdict = scram_final(mechanism, password, first, challenge)
            answer = peer.call(SaslAuthenticateRequest(auth_bytes=final))
            peer.note((answer.error_code, answer.auth_bytes == verdict))
            peer.note(answer.error_message or None)
            peer.check(NO_TOPICS, *([CLOSED] if password == "wrong" else []))


@scenario(SaslAuthenticateRequest, since=2, secured=True)
def test_scram_refuses_a_malformed_token_and_an_unknown_user(peer):
    begin(peer, "SCRAM-SHA-256")
    peer.check(SaslAuthenticateRequest(auth_bytes=b"n,,nonsense"), FAILED)
    begin(peer, "SCRAM-SHA-256")
    code = peer.call(SaslAuthenticateRequest(auth_bytes=b"n,," + first_token("x"))).error_code
    peer.expect(Difference("unknown-scram-user"), code, ours=0, kafka=FAILED)


@scenario(SaslAuthenticateRequest, since=2, secured=True)
def test_nothing_is_served_out_of_turn(peer):
    peer.become(None)
    peer.check(NO_TOPICS, CLOSED)
    peer.check(SaslAuthenticateRequest(auth_bytes=plain_token("alice")), CLOSED)
    begin(peer, "PLAIN")
    peer.check(NO_TOPICS, ErrorCode.ILLEGAL_SASL_STATE)
    peer.check(NO_TOPICS, CLOSED)
