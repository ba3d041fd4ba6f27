"""ACLs and users' credentials, as the image holds them."""

from typing import NamedTuple


class Acl(NamedTuple):
    """Types, operations and permissions are numbered as on the wire."""

    resource_type: int
    resource_name: str
    pattern_type: int
    principal: str
    host: str
    operation: int
    permission_type: int


class Credential(NamedTuple):
    """What SCRAM keeps of a password."""

    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes

    def __repr__(self) -> str:
        return f"Credential(iterations={self.iterations})"
