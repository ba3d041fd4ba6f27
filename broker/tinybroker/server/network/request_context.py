"""What connections and the handlers of their requests know of each other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

from tinybroker.config.address import Address
from tinybroker.ports.slices import TimeAccount
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError

if TYPE_CHECKING:  # loaded only where security is on
    from tinybroker.server.security.session import AuthenticationSession

# None is no response at all, as for `acks=0`.
Answer = Message | Awaitable[Message | None] | None

# By topic, partition, producer id, epoch and sequence: until when it counts, and the error.
RefusedBatches = dict[tuple[str | bytes, int, int, int, int], tuple[int, ErrorCode]]


class UnsupportedRequest(Exception):
    """No response can be written for this API or version, so the connection has to end."""


class Peer(Protocol):
    """The connection that a request came in on."""

    listener: str
    client_host: str
    local_address: Address
    closed: bool
    session: "AuthenticationSession | None"  # None while security is off
    is_node: bool
    account: TimeAccount
    refused_first_batches: RefusedBatches

    @property
    def spent_s(self) -> float:
        """How much of the loop's time it has had, up to its current turn."""

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call back once when the connection ends. Equal callbacks count as one."""

    def close(self) -> None:
        """Send the responses that are already complete, and hang up."""

    def reject(self, cause: str, reason: str, level: int = logging.WARNING) -> None:
        """`close`, and log why, within bounds. `cause` is a fixed phrase, which labels a metric."""

    def defer(self, work: Callable[[], object]) -> None:
        """Do `work` in this connection's next turn, and send at once any answer it completes."""

    def fetch_room(self) -> int:
        """How many bytes of records the node can afford to buffer for this connection now."""

    def largest_batch(self) -> int | None:
        """The most that a first batch may take, though it exceeds that room. None is any size."""


class RequestContext:
    """One request in progress, or one run of Produce requests (see `produce_runs`).

    While its answer is pending, later requests on the connection wait, unless both are
    `concurrent`. A handler or an interceptor that postpones the request's effect must clear that.
    One that can answer early sets `force_complete`, which is called when a request is kept waiting.
    """

    def __init__(self, connection: Peer, api_key: int, version: int, correlation_id: int) -> None:
        self.connection = connection
        self.api_key = api_key
        self.version = version
        self.correlation_ids = [correlation_id]  # one for each request of a run
        self.client_id = ""
        self.request_bytes = 0
        self.concurrent = False
        self.force_complete: Callable[[], object] | None = None

    def reconsider_waiting(self) -> None:
        """Call this on setting `concurrent` or `force_complete` after the handler has returned."""
        self.connection.defer(lambda: None)

    @property
    def listener(self) -> str:
        return self.connection.listener

    @property
    def client_host(self) -> str:
        return self.connection.client_host

    @property
    def local_address(self) -> Address:
        return self.connection.local_address


class ApiDescription(Protocol):
    """What connections need of a row in the table of APIs."""

    @property
    def name(self) -> str: ...

    @property
    def concurrent(self) -> bool: ...

    @property
    def title(self) -> str: ...


class RequestHandler(Protocol):
    """The APIs that a node serves, as its connections see them."""

    @property
    def allows_runs(self) -> bool:
        """False while some stage may have to treat like requests differently."""

    def api(self, key: int) -> ApiDescription:
        """Raises `UnsupportedRequest`."""

    def decode(self, context: RequestContext, frame: memoryview) -> Request[Any] | None:
        """Raises `UnsupportedRequest` or `DecodeError`. None is an ApiVersions that is too new.

        After an `ElementLimitError`, the request is one for `serve_large`.
        """

    def serve_large(
        self, context: RequestContext, frame: memoryview
    ) -> "asyncio.Future[Message | None]":
        """Decode a request in slices, and `serve` it."""

    def serve(self, context: RequestContext, request: Request[Any] | None) -> Answer:
        """Pass the request through the stages to its API. A pending answer is always a future."""

    def refuse(self, context: RequestContext, request: Any, error: KafkaError) -> Message | None:
        """The response that reports `error`, without serving the request."""
