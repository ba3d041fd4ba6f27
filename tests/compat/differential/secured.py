"""Scenarios on brokers with SASL and ACLs."""

from tests.compat.differential.peer import Peer
from tests.support.security import (
    ACLS_ON,
    MECHANISMS,
    SCRAM_MODULE,
    grant,
    jaas,
    log_in,
)
from tests.support.wire import Connection

# Scenarios grant rights on their own names only. Each of these users has its name on the cluster.
CLUSTER_USERS = ("describe", "create", "delete", "idempotent_write")
SINGLE_OPERATIONS = (
    "describe",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe_configs",
    "alter_configs",
)
SETTINGS = {
    **ACLS_ON,
    "super.users": "User:admin;User:ANONYMOUS",
    "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
    "inter.broker.listener.name": "PLAINTEXT",
    "sasl.enabled.mechanisms": ",".join(MECHANISMS),
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "listener.name.plaintext.plain.sasl.jaas.config": jaas(
        "admin", "alice", "nobody", *CLUSTER_USERS, *(f"only_{each}" for each in SINGLE_OPERATIONS)
    ),
    "listener.name.plaintext.scram-sha-256.sasl.jaas.config": f"{SCRAM_MODULE} required;",
    "listener.name.plaintext.scram-sha-512.sasl.jaas.config": f"{SCRAM_MODULE} required;",
    "connection.failed.authentication.delay.ms": 0,
}


class SecuredPeer(Peer):
    """It is a super user until it is told to `become` another."""

    user = "admin"

    def __exit__(self, *details):
        self.become("admin")
        super().__exit__(*details)

    def become(self, user):
        """None is a client that has not logged in."""
        self.user, self._connection = user, None

    def connect(self, **options):
        connection = super().connect(**options)
        return log_in(connection, self.user) if self.user else connection

    def grant(self, *acls):
        with Connection(self._address) as connection:
            grant(log_in(connection, "admin"), *acls)
