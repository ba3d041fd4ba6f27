"""The arithmetic of SCRAM (RFC 5802), for both ends. As in Kafka, passwords are not normalised."""

import hashlib
import hmac

MIN_ITERATIONS, MAX_ITERATIONS = 4096, 16384


class Scram:
    def __init__(self, name: str, number: int, digest: str) -> None:
        self.name = name
        self.number = number  # on the wire and in the metadata log
        self._digest = digest

    def salt(self, password: str, salt: bytes, iterations: int) -> bytes:
        """Slow by design, so not for the event loop."""
        return hashlib.pbkdf2_hmac(self._digest, to_bytes(password), salt, iterations)

    def sign(self, key: bytes, message: bytes) -> bytes:
        return hmac.digest(key, message, self._digest)

    def hash(self, data: bytes) -> bytes:
        return hashlib.new(self._digest, data).digest()

    def client_key(self, salted_password: bytes) -> bytes:
        return self.sign(salted_password, b"Client Key")

    def stored_key(self, salted_password: bytes) -> bytes:
        return self.hash(self.client_key(salted_password))

    def keys(self, salted_password: bytes) -> tuple[bytes, bytes]:
        """The stored key and the server key, which are all that a broker keeps."""
        return self.stored_key(salted_password), self.server_key(salted_password)

    def server_key(self, salted_password: bytes) -> bytes:
        return self.sign(salted_password, b"Server Key")

    def mask(self, key: bytes, stored_key: bytes, transcript: bytes) -> bytes:
        """Turns the client's key into its proof, and the proof back into the key."""
        return bytes(a ^ b for a, b in zip(key, self.sign(stored_key, transcript), strict=True))


BY_NAME = {
    each.name: each
    for each in (Scram("SCRAM-SHA-256", 1, "sha256"), Scram("SCRAM-SHA-512", 2, "sha512"))
}
BY_NUMBER = {each.number: each for each in BY_NAME.values()}


def to_bytes(text: str) -> bytes:
    """UTF-8, and for a command's argument that is not, the bytes that were typed."""
    return text.encode(errors="surrogateescape")
