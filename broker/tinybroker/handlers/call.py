"""What a handler knows about the request that it serves."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from tinybroker.config.address import Address
from tinybroker_protocol.errors import ErrorCode

if TYPE_CHECKING:
    from tinybroker.handlers.produce_lane import Lane
    from tinybroker.handlers.services import Services
    from tinybroker.security.session import Session

# By topic, partition, producer id, epoch and sequence: until when it counts, and the error.
RefusedBatches = dict[tuple[str | bytes, int, int, int, int], tuple[int, ErrorCode]]


class Peer(Protocol):
    """The connection that a request came in on."""

    listener: str
    client_host: str
    local_address: Address
    closed: bool
    session: "Session | None"  # None while security is off
    is_node: bool
    lane: "Lane | None"
    last_written: object  # the partition of its last write, which decides on a lane
    refused_first_batches: RefusedBatches

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call back once when the connection ends. Equal callbacks count as one."""

    def close(self) -> None:
        """Send the responses that are already complete, and hang up."""

    def reject(self, cause: str, reason: str, level: int = ...) -> None:
        """`close`, and log why, within bounds. `cause` is a fixed phrase, which labels a metric."""

    def defer(self, work: Callable[[], object]) -> None:
        """Do `work` in this connection's next turn, and send at once any answer it completes."""

    def fetch_room(self) -> int:
        """How many bytes of records the node can afford to buffer for this connection now."""


class Call:
    """One request in progress.

    While its answer is pending, later requests on the connection wait, unless both are
    `concurrent`. A handler or an interceptor that postpones the request's effect must clear that.
    One that can answer early sets `hurry`, which is called when a request is kept waiting.
    """

    __slots__ = ("client_id", "concurrent", "connection", "hurry", "services", "version")

    def __init__(
        self, services: "Services", connection: Peer, version: int, concurrent: bool
    ) -> None:
        self.services = services
        self.connection = connection
        self.version = version
        self.concurrent = concurrent
        self.client_id = ""
        self.hurry: Callable[[], object] | None = None

    @property
    def listener(self) -> str:
        return self.connection.listener

    @property
    def client_host(self) -> str:
        return self.connection.client_host

    @property
    def local_address(self) -> Address:
        return self.connection.local_address
