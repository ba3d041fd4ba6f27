"""The registry's refusals, under Confluent's error codes."""

from enum import IntEnum


class RegistryCode(IntEnum):
    """An `error_code` of the REST API. Its first three digits are the HTTP status."""

    BAD_REQUEST = 400
    NOT_FOUND = 404
    METHOD_NOT_ALLOWED = 405
    UNAUTHORIZED = 40101
    FORBIDDEN = 40301
    SUBJECT_NOT_FOUND = 40401
    VERSION_NOT_FOUND = 40402
    SCHEMA_NOT_FOUND = 40403
    SUBJECT_SOFT_DELETED = 40404
    SUBJECT_NOT_SOFT_DELETED = 40405
    VERSION_SOFT_DELETED = 40406
    VERSION_NOT_SOFT_DELETED = 40407
    COMPATIBILITY_NOT_CONFIGURED = 40408
    MODE_NOT_CONFIGURED = 40409
    INCOMPATIBLE_SCHEMA = 40901
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_COMPATIBILITY_LEVEL = 42203
    INVALID_MODE = 42204
    OPERATION_NOT_PERMITTED = 42205
    REFERENCE_EXISTS = 42206
    INVALID_SUBJECT = 42208
    SCHEMA_TOO_LARGE = 42209
    INVALID_RULESET = 42210
    TOO_MANY_REQUESTS = 42901
    STORE_ERROR = 50001
    OPERATION_TIMEOUT = 50002
    FORWARDING_FAILED = 50003
    UNKNOWN_LEADER = 50004
    LIBRARY_MISSING = 50101

    @property
    def status(self) -> int:
        return int(str(self.value)[:3])


class RegistryError(Exception):
    """A refusal, with a message for the client."""

    def __init__(self, code: RegistryCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
