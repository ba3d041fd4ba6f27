"""The users that a listener knows: those of its JAAS setting, and those in the metadata log."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable, Container, Mapping

from tinybroker.metadata.image import Credential, MetadataImage
from tinybroker.ports.workers import Workers
from tinybroker.rpc import scram
from tinybroker.rpc.scram import Scram

_SALT_BYTES = 24


class PasswordHasher:
    """Derives SCRAM keys on one worker at a time, so that many logins cannot starve the disks."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._turn = asyncio.Lock()

    async def derive(
        self, method: Scram, password: str, salt: bytes, iterations: int
    ) -> Credential:
        async with self._turn:
            salted = await self._workers.run(lambda: method.salt(password, salt, iterations))
        return Credential(salt, iterations, *method.keys(salted))


class Users:
    """The users of one mechanism on one listener. PLAIN prefers JAAS, and SCRAM the metadata.

    The `early` users of the JAAS setting wait for no metadata: nodes meet before there is any.
    """

    def __init__(
        self,
        passwords: Mapping[str, str],
        early: Container[str],
        image: Callable[[], Awaitable[MetadataImage]],
        hasher: PasswordHasher,
    ) -> None:
        self._passwords = passwords
        self._early = early
        self._image = image
        self._hasher = hasher
        self._derived: dict[str, Credential] = {}
        # Not from the node's seeded generator, whose output clients see in ids.
        self._secret = secrets.token_bytes(32)

    async def has_password(self, name: str, password: str) -> bool:
        if name in self._passwords:
            expected = self._passwords[name]
            return hmac.compare_digest(scram.to_bytes(expected), scram.to_bytes(password))
        stored = (await self._image()).credentials.get(name, {})
        method = scram.BY_NUMBER[min(stored, default=1)]
        known = stored.get(method.number) or self._decoy(name)
        offered = await self._hasher.derive(method, password, known.salt, known.iterations)
        is_current = (await self._image()).credentials.get(name, {}).get(method.number) == known
        return hmac.compare_digest(offered.stored_key, known.stored_key) and is_current

    async def has_scram_password(self, name: str, password: str, method: Scram) -> bool:
        """Whether a SCRAM exchange with this password would succeed."""
        known = await self.credential(name, method)
        offered = await self._hasher.derive(method, password, known.salt, known.iterations)
        is_current = await self.credential(name, method) == known
        return hmac.compare_digest(offered.stored_key, known.stored_key) and is_current

    async def credential(self, name: str, method: Scram) -> Credential:
        """An unknown user gets one that no proof fits, so that the challenge looks the same."""
        if name not in self._passwords or name not in self._early:
            stored = (await self._image()).credentials.get(name, {})
            if method.number in stored or name not in self._passwords:
                return stored.get(method.number) or self._decoy(name)
        if name not in self._derived:
            salt, iterations, *_ = self._decoy(name)
            password = self._passwords[name]
            self._derived[name] = await self._hasher.derive(method, password, salt, iterations)
        return self._derived[name]

    def _decoy(self, name: str) -> Credential:
        salt = hmac.digest(self._secret, scram.to_bytes(name), "sha256")[:_SALT_BYTES]
        return Credential(salt, scram.MIN_ITERATIONS, b"", b"")
