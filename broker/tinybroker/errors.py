"""The errors that users see."""

from tinybroker_protocol.errors import ErrorCode


class TinybrokerError(Exception):
    """Anything that is reported to the user. The message is one line that names the cause."""


class StartupError(TinybrokerError):
    """A node cannot start or go on: its port or directory is in use, or is another cluster's."""


class NodeRemovedError(StartupError):
    """An operator took this node out of its cluster."""


class BrokerError(TinybrokerError):
    """The broker refused a request. `code` and `name` are those of Kafka's error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = int(code)
        self.name = error_name(code)

    def __str__(self) -> str:
        return f"{self.args[1]} ({self.name})"


class TimedOutError(TinybrokerError, TimeoutError):
    """The time ran out, or no broker could be reached."""


class ArgumentError(TinybrokerError, ValueError):
    """An argument is wrong. Nothing was done."""


class CrashError(TinybrokerError):
    """A node of a `Cluster` failed by itself. The message holds its traceback."""


def error_name(code: int) -> str:
    try:
        return ErrorCode(code).name
    except ValueError:
        return f"ERROR_{code}"


def check(error_code: int, what: str, message: str | None = None) -> None:
    """Raise the error in a response, if any. `what` completes "could not"."""
    if error_code != ErrorCode.NONE:
        reason = f": {message.rstrip('.')}" if message else ""
        raise BrokerError(error_code, f"could not {what}{reason}")
