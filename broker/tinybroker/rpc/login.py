"""The dialling end of TLS and SASL, without I/O."""

import hmac
import re
import secrets
import ssl
from base64 import b64decode, b64encode
from collections.abc import Generator
from functools import lru_cache
from typing import Any

from tinybroker.config.client import ClientConfig
from tinybroker.config.security_settings import TlsSettings
from tinybroker.errors import BrokerError, check
from tinybroker.rpc import scram
from tinybroker.rpc.tls import client_context
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import SaslAuthenticateRequest, SaslHandshakeRequest

_MOST_ITERATIONS = 1_000_000
_CHALLENGE = re.compile(rb"r=([^,]+),s=((?:[\w+/]{4})*(?:[\w+/]{2}[\w+/=]=)?),i=(\d{1,9})(?:,.*)?")


class Login:
    """What a client presents. Raises `ConfigError` for files that cannot be used."""

    def __init__(
        self, protocol: str, tls: TlsSettings, mechanism: str, user: tuple[str, str] | None
    ) -> None:
        self.tls: ssl.SSLContext | None = client_context(tls) if "SSL" in protocol else None
        self.user = user if "SASL" in protocol else None
        self._mechanism = mechanism
        self._salted = lru_cache(64)(scram.Scram.salt)

    @classmethod
    def of(cls, config: ClientConfig) -> "Login":
        return cls(config.security_protocol, config, config.sasl_mechanism, config.login)

    def converse(self) -> "SaslConversation":
        return SaslConversation(self._requests())

    def _requests(self) -> Generator[Request[Any], Any, None]:
        if self.user is None:
            return
        name, password = self.user
        what = f"log in as {name!r} with {self._mechanism}"
        offer = yield SaslHandshakeRequest(mechanism=self._mechanism)
        if offer.error_code == ErrorCode.ILLEGAL_SASL_STATE:
            check(offer.error_code, what, "the listener does not use SASL")
        check(offer.error_code, what, f"the listener offers {', '.join(offer.mechanisms)}")
        if self._mechanism == "PLAIN":
            yield from _exchange(what, scram.to_bytes(f"\0{name}\0{password}"))
        else:
            yield from self._scram(what, name, password)

    def _scram(self, what: str, name: str, password: str) -> Generator[Request[Any], Any, None]:
        method = scram.BY_NAME[self._mechanism]
        nonce = secrets.token_hex(16).encode()
        escaped = name.replace("=", "=3D").replace(",", "=2C")
        first = b"n=%s,r=%s" % (scram.to_bytes(escaped), nonce)
        challenge = yield from _exchange(what, b"n,," + first)
        match = _CHALLENGE.fullmatch(challenge)
        if (
            match is None
            or b"_" in match[2]
            or not match[1].startswith(nonce)
            or not scram.MIN_ITERATIONS <= int(match[3]) <= _MOST_ITERATIONS
        ):
            raise _failure(what, "the broker's challenge is malformed or too weak")
        salted = self._salted(method, password, b64decode(match[2]), int(match[3]))
        final = b"c=biws,r=" + match[1]
        transcript = b",".join((first, challenge, final))
        proof = method.mask(method.client_key(salted), method.stored_key(salted), transcript)
        verdict = yield from _exchange(what, final + b",p=" + b64encode(proof))
        signature = b"v=" + b64encode(method.sign(method.server_key(salted), transcript))
        if not hmac.compare_digest(verdict.partition(b",")[0], signature):
            raise _failure(what, "the broker could not prove that it knows the password")


class SaslConversation:
    """The requests of one login, each made from the response to the one before."""

    def __init__(self, requests: Generator[Request[Any], Any, None]) -> None:
        self._requests = requests

    def next(self, response: object = None) -> Request[Any] | None:
        """The request that follows a response; None once logged in. Raises `BrokerError`.

        It may hash a password, which is slow.
        """
        try:
            return self._requests.send(response)
        except StopIteration:
            return None


def _exchange(what: str, token: bytes) -> Generator[Request[Any], Any, bytes]:
    response = yield SaslAuthenticateRequest(auth_bytes=token)
    check(response.error_code, what, response.error_message)
    return bytes(response.auth_bytes)


def _failure(what: str, cause: str) -> BrokerError:
    return BrokerError(ErrorCode.SASL_AUTHENTICATION_FAILED, f"could not {what}: {cause}")
