"""Whom a client quota is for, and what it limits."""

from typing import NamedTuple

USER, CLIENT_ID, IP = "user", "client-id", "ip"  # Kafka's types of entity. No quota is for an IP.
PRODUCER_BYTE_RATE = "producer_byte_rate"
CONSUMER_BYTE_RATE = "consumer_byte_rate"
REQUEST_PERCENTAGE = "request_percentage"
QUOTA_NAMES = (PRODUCER_BYTE_RATE, CONSUMER_BYTE_RATE, REQUEST_PERCENTAGE)
QUOTAS_FORMAT_LEVEL = 2

DEFAULT = None  # as a name: each user, or each client id, that has no quota of its own
ABSENT = ""  # as a name: the entity has no such part, so all users or all client ids share


class QuotaEntity(NamedTuple):
    user: str | None = ABSENT
    client_id: str | None = ABSENT

    @property
    def parts(self) -> dict[str, str | None]:
        """As on the wire: the names that it has, by their types."""
        both = {USER: self.user, CLIENT_ID: self.client_id}
        return {kind: name for kind, name in both.items() if name != ABSENT}


def candidates(user: str, client_id: str) -> list[QuotaEntity]:
    """The entities that a client belongs to. The first that has a quota of some name decides it."""
    clients = (client_id, DEFAULT, ABSENT) if client_id else (DEFAULT, ABSENT)
    return [QuotaEntity(u, c) for u in (user, DEFAULT, ABSENT) for c in clients][:-1]
