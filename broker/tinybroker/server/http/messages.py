"""What a handler is given and gives back, and the bounds within which it is served."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple


class HttpRequest(NamedTuple):
    """A whole request. `path` and `query` are as sent, with their escapes.

    The names of `headers` are in lower case, and the values of a repeated one are joined by commas.
    """

    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


class HttpResponse(NamedTuple):
    """A `body` that is a generator is sent as it comes, no faster than the client reads."""

    status: HTTPStatus
    body: bytes | AsyncGenerator[bytes, None]
    content_type: str = "text/plain; charset=utf-8"
    headers: Sequence[tuple[str, str]] = ()


class HttpLimits(NamedTuple):
    """The bounds of one server. A connection holds one request and one response at a time."""

    connections: int
    body_bytes: int  # of a request; beyond it, 413
    head_bytes: int = 16 << 10  # beyond it, 431
    transfer_ms: int = 10_000  # for a request to arrive, and for the client to take what was sent
    idle_ms: int = 60_000  # between requests; with 0, a connection carries only one
    buffered_bytes: int | None = None  # of all large bodies, in and out; beyond it, 503


class BodyBudget:
    """What a server's connections hold of bodies. One under `SMALL_BYTES` is never refused."""

    SMALL_BYTES = 32 << 10

    def __init__(self, most_bytes: int | None) -> None:
        self._most_bytes = most_bytes
        self._held: dict[object, int] = {}
        self._total = 0

    def hold(self, owner: object, size: int) -> bool:
        """Let `owner` hold `size` bytes in place of what it held, or none if there is no room."""
        self._total -= self._held.pop(owner, 0)
        if size < self.SMALL_BYTES or self._most_bytes is None:
            return True
        if self._total + size > self._most_bytes:
            return False
        self._held[owner] = size
        self._total += size
        return True


# It is cancelled if its client goes away. With None it hangs up.
HttpHandler = Callable[[HttpRequest], Awaitable[HttpResponse | None]]
# Words an error for the client, in the format of the handler's other answers.
HttpRefusal = Callable[[HTTPStatus, str], HttpResponse]


def plain_text(status: HTTPStatus, line: str) -> HttpResponse:
    return HttpResponse(status, f"{line}\n".encode())
