"""The listening end of SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802)."""

import hmac
import re
import secrets
from base64 import b64decode, b64encode
from typing import Protocol

from tinybroker.metadata.image import Credential
from tinybroker.rpc import scram
from tinybroker.server.security.users import Users

_NAME = r"(?:[^\0=,]|=2C|=3D)+"
_FIRST = re.compile(
    rf"(?P<header>[ny],(?:a=(?P<acts_as>{_NAME}))?,)"
    rf"(?P<bare>n=(?P<name>{_NAME}),r=(?P<nonce>[!-+\--~]+)(?:,[^,]+)*)"
)
_FINAL = re.compile(rb"(c=([^,]*),r=([^,]+)(?:,[^,]+)*),p=([^,]+)")


class SaslAuthenticationError(Exception):
    """A failed login. Its text is for the client, in Kafka's words, and quotes nothing it sent."""


class Mechanism(Protocol):
    """The server's side of one SASL exchange."""

    user: str | None  # once proven

    async def answer(self, token: bytes) -> bytes:
        """Raises `SaslAuthenticationError`."""


def begin(name: str, users: Users) -> Mechanism:
    return _PlainServer(users) if name == "PLAIN" else _ScramServer(scram.BY_NAME[name], users)


class _PlainServer:
    def __init__(self, users: Users) -> None:
        self.user: str | None = None
        self._users = users

    async def answer(self, token: bytes) -> bytes:
        parts = token.decode(errors="surrogateescape").split("\0")
        if len(parts) != 3:
            raise SaslAuthenticationError(
                f"Invalid SASL/PLAIN response: expected 3 tokens, got {len(parts)}"
            )
        acts_as, name, password = parts
        if not name or not password:
            missing = "password" if name else "username"
            raise SaslAuthenticationError(f"Authentication failed: {missing} not specified")
        if not await self._users.has_password(name, password):
            raise SaslAuthenticationError("Authentication failed: Invalid username or password")
        if acts_as not in ("", name):
            raise SaslAuthenticationError(
                "Authentication failed: "
                "Client requested an authorization id that is different from username"
            )
        self.user = name
        return b""


class _ScramServer:
    def __init__(self, method: scram.Scram, users: Users) -> None:
        self.user: str | None = None
        self._method = method
        self._users = users
        self._credential: Credential | None = None

    async def answer(self, token: bytes) -> bytes:
        try:
            if self._credential is None:
                return await self._challenge(token.decode())
            # The user may have been deleted, or given another password, since the challenge.
            return self._verify(token, await self._users.credential(self._name, self._method))
        except ValueError:
            raise SaslAuthenticationError(
                "Authentication failed during authentication due to invalid credentials "
                f"with SASL mechanism {self._method.name}"
            ) from None

    async def _challenge(self, token: str) -> bytes:
        match = _FIRST.fullmatch(token)
        if match is None or match["acts_as"] not in (None, match["name"]):
            raise ValueError
        self._name = match["name"].replace("=2C", ",").replace("=3D", "=")
        self._header = match["header"].encode()
        self._nonce = (match["nonce"] + secrets.token_hex(16)).encode()
        known = self._credential = await self._users.credential(self._name, self._method)
        challenge = b"r=%s,s=%s,i=%d" % (self._nonce, b64encode(known.salt), known.iterations)
        self._transcript = match["bare"].encode() + b"," + challenge
        return challenge

    def _verify(self, token: bytes, known: Credential) -> bytes:
        match, method = _FINAL.fullmatch(token), self._method
        # librdkafka before 2.6.1 puts its own nonce once more in front.
        if (
            match is None
            or b64decode(match[2]) != self._header
            or not match[3].endswith(self._nonce)
        ):
            raise ValueError
        transcript = self._transcript + b"," + match[1]
        client_key = method.mask(b64decode(match[4]), known.stored_key, transcript)
        if not hmac.compare_digest(method.hash(client_key), known.stored_key):
            raise ValueError
        self.user = self._name
        return b"v=" + b64encode(method.sign(known.server_key, transcript))
