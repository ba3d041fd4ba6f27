"""Where a node reports what it does, if anyone is measuring."""

from typing import Protocol

from tinybroker_protocol.codec import Message


class Meter(Protocol):
    """Called on the loop only. A label never holds text that a client chose."""

    received_bytes: int
    sent_bytes: int

    def answered(self, api: str, response: Message | None, seconds: float) -> None: ...

    def count(self, event: str, label: str) -> None: ...

    def took(self, activity: str, seconds: float) -> None: ...
