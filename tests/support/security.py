"""Logins and ACLs over a raw connection, to our broker or to Kafka, without our SASL code."""

import base64
import hashlib
import hmac

from tests.support.waiting import wait_until
from tinybroker.config.acl_terms import CLUSTER_NAME, AclOperation, ResourceType
from tinybroker.config.broker import STANDARD_AUTHORIZER
from tinybroker_protocol.messages.alter_user_scram_credentials_request import (
    AlterUserScramCredentialsRequest,
    ScramCredentialUpsertion,
)
from tinybroker_protocol.messages.create_acls_request import AclCreation, CreateAclsRequest
from tinybroker_protocol.messages.describe_acls_request import DescribeAclsRequest
from tinybroker_protocol.messages.sasl_authenticate_request import SaslAuthenticateRequest
from tinybroker_protocol.messages.sasl_handshake_request import SaslHandshakeRequest

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
DIGESTS = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
ACLS_ON = {"authorizer.class.name": STANDARD_AUTHORIZER}
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
ANY, DENY, ALLOW = 1, 2, 3
MATCH, LITERAL, PREFIXED = 2, 3, 4


def password_of(user):
    return f"{user}-secret"


def jaas(*users):
    """The first is also the node's own login."""
    entries = " ".join(f'user_{user}="{password_of(user)}"' for user in users)
    login = f'username="{users[0]}" password="{password_of(users[0])}"'
    return f"{PLAIN_MODULE} required {login} {entries};"


def plain_token(user, password=None):
    return f"\0{user}\0{password or password_of(user)}".encode()


def log_in(connection, user, password=None):
    assert connection.call(SaslHandshakeRequest(mechanism="PLAIN")).error_code == 0
    answer = connection.call(SaslAuthenticateRequest(auth_bytes=plain_token(user, password)))
    assert answer.error_code == 0, answer
    return connection


def scram_final(mechanism, password, first, challenge):
    """The client's last token, and the answer that proves the server. `first` has no header."""
    digest = DIGESTS[mechanism]
    fields = dict(part.split(b"=", 1) for part in bytes(challenge).split(b","))
    salt, iterations = base64.b64decode(fields[b"s"]), int(fields[b"i"])
    salted = hashlib.pbkdf2_hmac(digest, password.encode(), salt, iterations)
    key = hmac.digest(salted, b"Client Key", digest)
    final = b"c=biws,r=" + fields[b"r"]
    transcript = b",".join((first, challenge, final))
    signature = hmac.digest(hashlib.new(digest, key).digest(), transcript, digest)
    proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    verdict = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
    return final + b",p=" + base64.b64encode(proof), b"v=" + base64.b64encode(verdict)


def upsertion(user, mechanism="SCRAM-SHA-256", password="secret", **fields):
    salted = hashlib.pbkdf2_hmac(DIGESTS[mechanism], password.encode(), b"salt", 4096)
    usual = {"mechanism": MECHANISMS.index(mechanism), "iterations": 4096, "salt": b"salt"}
    return ScramCredentialUpsertion(name=user, salted_password=salted, **usual | fields)


def store_user(connection, user, mechanism="SCRAM-SHA-256", password="secret"):
    request = AlterUserScramCredentialsRequest(upsertions=[upsertion(user, mechanism, password)])
    return connection.call(request).results[0].error_code


def acl(operation, resource="cluster", name=CLUSTER_NAME, *, user="alice", **fields):
    usual = {
        "resource_type": ResourceType[resource.upper()],
        "resource_name": name,
        "resource_pattern_type": LITERAL,
        "principal": f"User:{user}",
        "host": "*",
        "operation": AclOperation[operation.upper()],
        "permission_type": ALLOW,
    }
    return AclCreation(**usual | fields)


def acl_filter(filter_type=DescribeAclsRequest, **fields):
    """One that matches every ACL, but for these fields."""
    numbers = ("resource_type_filter", "pattern_type_filter", "operation", "permission_type")
    texts = ("resource_name_filter", "principal_filter", "host_filter")
    return filter_type(**dict.fromkeys(numbers, ANY) | dict.fromkeys(texts) | fields)


def grant(connection, *acls):
    """Create ACLs, and wait until they are in force, which in Kafka is a moment later."""
    results = connection.call(CreateAclsRequest(creations=list(acls))).results
    assert not any(result.error_code for result in results), results
    last = acls[-1]
    wanted = acl_filter(
        resource_name_filter=last.resource_name,
        principal_filter=last.principal,
        operation=last.operation,
        permission_type=last.permission_type,
    )
    wait_until(lambda: connection.call(wanted).resources, "the ACLs")
