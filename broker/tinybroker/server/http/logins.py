"""Who an HTTP client is: by Basic authentication on a SASL listener, or else by its certificate."""

import base64
import hmac
import secrets
from collections.abc import Callable
from typing import NamedTuple

from tinybroker.metadata.image import Credential, MetadataImage
from tinybroker.ports.clock import Clock
from tinybroker.rpc import scram
from tinybroker.server.security.access import Access
from tinybroker.server.security.listener import ListenerPolicy
from tinybroker.server.security.security import Security

_REMEMBERED_LOGINS = 1024


class HttpPeer(NamedTuple):
    """The client of one connection."""

    listener: str
    host: str
    certificate: bytes | None


class HttpLogins:
    """A password comes with every request, so one that was right is not hashed again.

    That lasts only while the user's credentials stay as they were.
    """

    def __init__(
        self, security: Security, clock: Clock, image: Callable[[], MetadataImage]
    ) -> None:
        self._security = security
        self._clock = clock
        self._image = image
        self._secret = secrets.token_bytes(32)
        self._proven: dict[tuple[str, bytes], dict[int, Credential]] = {}

    async def access(self, peer: HttpPeer, authorization: str) -> Access | None:
        """None if it has not shown who it is."""
        policy = self._security.listeners[peer.listener]
        if policy.mechanisms:
            principal = await self._log_in(policy, authorization)
        else:
            principal = policy.rules.principal(peer.certificate)
        return self._security.access(principal, peer.host, policy) if principal else None

    async def _log_in(self, policy: ListenerPolicy, authorization: str) -> str | None:
        scheme, _, token = authorization.partition(" ")
        try:
            pair = base64.b64decode(token.strip(), validate=True)
            name, _, password = pair.decode().partition(":")
        except ValueError:
            return None
        if scheme.lower() != "basic" or not name or not password:
            return None
        key = policy.name, hmac.digest(self._secret, pair, "sha256")
        credentials = dict(self._image().credentials.get(name, {}))
        if self._proven.get(key) != credentials:
            if not await _is_right(policy, name, password):
                await self._clock.sleep(policy.failure_delay_ms)
                return None
            self._proven[key] = credentials
            if len(self._proven) > _REMEMBERED_LOGINS:
                del self._proven[next(iter(self._proven))]
        return f"User:{name}"


async def _is_right(policy: ListenerPolicy, name: str, password: str) -> bool:
    """Whether any of the listener's mechanisms would let it in."""
    for mechanism, users in policy.mechanisms.items():
        if mechanism == "PLAIN":
            right = await users.has_password(name, password)
        else:
            right = await users.has_scram_password(name, password, scram.BY_NAME[mechanism])
        if right:
            return True
    return False
