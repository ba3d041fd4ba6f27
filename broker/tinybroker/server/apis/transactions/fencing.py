"""How a producer is told that another has taken its place."""

from tinybroker_protocol.errors import ErrorCode


def known_code(code: int, version: int, first_with_fenced: int) -> int:
    """Before its `first_with_fenced` version, an API's clients know only the older code."""
    if code == ErrorCode.PRODUCER_FENCED and version < first_with_fenced:
        return ErrorCode.INVALID_PRODUCER_EPOCH
    return code
