"""Blocking calls to a cluster: connections, routing, and retries through fail-overs."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self, TypeVar

from tinybroker.client.connection import Connection, ResponseT
from tinybroker.client.errors import ArgumentError, BrokerError, TimedOutError, check
from tinybroker.config.address import Address
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic
from tinybroker_protocol.messages.metadata_response import MetadataResponse, MetadataResponseTopic

if TYPE_CHECKING:
    from tinybroker.client.login import Login

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0

# A silent node is given up after this long and another is tried. Each time it happens the
# patience doubles, so that a broker that is merely slow still gets through.
_FIRST_PATIENCE = 2.0
# Long enough for a broker that was started a moment ago, short enough for a wrong address.
_FIRST_CONTACT = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
_MAX_CACHED_TOPICS = 10_000

_RETRIABLE = frozenset(
    {
        ErrorCode.BROKER_NOT_AVAILABLE,
        ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode.COORDINATOR_NOT_AVAILABLE,
        ErrorCode.FENCED_LEADER_EPOCH,
        ErrorCode.INCONSISTENT_TOPIC_ID,
        ErrorCode.KAFKA_STORAGE_ERROR,
        ErrorCode.LEADER_NOT_AVAILABLE,
        ErrorCode.NETWORK_EXCEPTION,
        ErrorCode.NOT_CONTROLLER,
        ErrorCode.NOT_COORDINATOR,
        ErrorCode.NOT_ENOUGH_REPLICAS,
        ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ErrorCode.NOT_LEADER_OR_FOLLOWER,
        ErrorCode.OFFSET_NOT_AVAILABLE,
        ErrorCode.REPLICA_NOT_AVAILABLE,
        ErrorCode.REQUEST_TIMED_OUT,
        ErrorCode.THROTTLING_QUOTA_EXCEEDED,
        ErrorCode.UNKNOWN_LEADER_EPOCH,
        ErrorCode.UNKNOWN_TOPIC_ID,
        ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
        ErrorCode.UNSTABLE_OFFSET_COMMIT,
    }
)


class UnknownTopicError(BrokerError):
    """The metadata has no such topic or partition. From a leader, the same code is retried."""


def parse_addresses(text: str) -> list[Address]:
    """Read `HOST:PORT[,HOST:PORT...]`, where each may start with a listener's name and `://`."""
    try:
        return [Address.parse(re.sub(r"^[A-Z_]+://", "", each.strip())) for each in text.split(",")]
    except ValueError as error:
        raise ArgumentError(str(error)) from None


def _login_of(security: Mapping[str, object]) -> "Login":
    from tinybroker.client.login import Login
    from tinybroker.config.client import ClientConfig
    from tinybroker.config.setting import ConfigError

    try:
        return Login.of(ClientConfig.parse(security))
    except ConfigError as error:
        raise ArgumentError(str(error)) from None


class Session:
    """Threads may share one; their attempts take turns."""

    def __init__(
        self,
        bootstrap: str,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        client_id: str = "tinybroker",
        security: Mapping[str, object] | None = None,
    ) -> None:
        if not timeout > 0:
            raise ArgumentError(f"timeout must be above 0 seconds, not {timeout!r}")
        self.timeout = timeout
        self.brokers: dict[int, Address] = {}
        self._bootstrap = parse_addresses(bootstrap)
        self._client_id = client_id
        self.security = dict(security or {})
        self._login = _login_of(self.security) if security else None
        self._connections: dict[Address, Connection] = {}
        self._failed: dict[Address, float] = {}  # when each last failed; the oldest is tried first
        self._topics: dict[str, MetadataResponseTopic] = {}
        self._lock = threading.RLock()
        self._patience = min(_FIRST_PATIENCE, timeout)
        self._reached = False
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        with self._lock:
            while self._connections:
                self._connections.popitem()[1].close()

    @property
    def bootstrap_servers(self) -> str:
        """Every address known so far, for another client to start from."""
        return ",".join(dict.fromkeys(map(str, self._candidates())))

    @property
    def patience_ms(self) -> int:
        """How long a broker may take over a request, if its answer is to come in time."""
        return int(self._patience * 900)

    def retry(self, what: str, attempt: Callable[[], T], *, timeout: float | None = None) -> T:
        """Repeat `attempt` while it fails in a way that may pass. `what` completes "could not"."""
        timeout = self.timeout if timeout is None else timeout
        started = time.monotonic()
        patience, pause = _FIRST_PATIENCE, _FIRST_PAUSE
        left = timeout
        while True:
            with self._lock:
                self._check_usable()
                self._patience = max(min(patience, left), _LONGEST_PAUSE)
                try:
                    return attempt()
                except (TimedOutError, UnknownTopicError):
                    raise
                except (OSError, BrokerError) as error:
                    self.forget()
                    if isinstance(error, BrokerError) and error.code not in _RETRIABLE:
                        raise
                    failure = error
            waited = time.monotonic() - started
            if not self._reached and waited >= min(_FIRST_CONTACT, timeout):
                raise TimedOutError(f"no broker can be reached: {failure}") from failure
            if waited >= timeout:
                reason = str(failure).removeprefix(f"could not {what}").lstrip(": ")
                raise TimedOutError(f"could not {what} within {timeout:g} s: {reason}") from failure
            if waited >= patience:
                patience *= 2
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
            left = timeout - waited

    def call(
        self,
        request: Request[ResponseT],
        address: Address | None = None,
        *,
        max_version: int | None = None,
        patience: float | None = None,
    ) -> ResponseT:
        """One attempt, on `address` or on any node. Raises `OSError`."""
        with self._lock:
            address = address or min(self._candidates(), key=self._preference)
            try:
                connection = self._connection(address)
                try:
                    response = connection.call(request, patience or self._patience, max_version)
                except BaseException:  # also Ctrl-C, which leaves an answer unread
                    connection.close()
                    raise
            except OSError as error:
                self._failed[address] = time.monotonic()
                self._reached |= isinstance(error, TimeoutError)  # it may be starting, or busy
                raise ConnectionError(f"{address}: {error.strerror or error}") from error
            self._connections[address] = connection
            return response

    def ask(
        self, what: str, request: Request[ResponseT], *, max_version: int | None = None
    ) -> ResponseT:
        """Ask any node, with retries, and raise the response's own error code."""

        def attempt() -> ResponseT:
            response = self.call(request, max_version=max_version)
            check(
                getattr(response, "error_code", 0), what, getattr(response, "error_message", None)
            )
            return response

        return self.retry(what, attempt)

    def forget(self) -> None:
        """Drop the cached leaders."""
        self._topics.clear()

    def metadata(
        self, topics: list[str] | None = None, *, create: bool = False, at: Address | None = None
    ) -> MetadataResponse:
        """One attempt to describe the brokers and these topics, or all topics."""
        wanted = None if topics is None else [MetadataRequestTopic(name=name) for name in topics]
        response = self.call(MetadataRequest(topics=wanted, allow_auto_topic_creation=create), at)
        self.brokers = {each.node_id: Address(each.host, each.port) for each in response.brokers}
        return response

    def topic(self, name: str, *, create: bool = False) -> MetadataResponseTopic:
        topic = self._topics.get(name)
        if topic is None:
            (topic,) = self.metadata([name], create=create).topics
            if topic.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
                raise UnknownTopicError(topic.error_code, f"topic {name!r} does not exist")
            check(topic.error_code, f"look up topic {name!r}")
            if len(self._topics) >= _MAX_CACHED_TOPICS:
                self.forget()
            self._topics[name] = topic
        return topic

    def leader(self, topic: str, partition: int) -> Address:
        if partition >= len(self.topic(topic).partitions):
            self.forget()  # it may have been added since
        partitions = self.topic(topic).partitions
        for each in partitions:
            if each.partition_index == partition:
                if each.leader_id not in self.brokers:
                    message = f"partition {partition} of {topic!r} has no leader"
                    raise BrokerError(ErrorCode.LEADER_NOT_AVAILABLE, message)
                return self.brokers[each.leader_id]
        raise UnknownTopicError(
            ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
            f"topic {topic!r} has no partition {partition}, only 0 to {len(partitions) - 1}",
        )

    def coordinator(self, group: str) -> tuple[int, Address]:
        from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest

        found = self.call(FindCoordinatorRequest(key=group), max_version=3)
        check(found.error_code, f"find the coordinator of group {group!r}")
        return found.node_id, Address(found.host, found.port)

    def _check_usable(self) -> None:
        if self._closed:
            raise ArgumentError("the client is closed")

    def _candidates(self) -> list[Address]:
        return [*self._bootstrap, *self.brokers.values()]

    def _preference(self, address: Address) -> tuple[float, bool]:
        return self._failed.get(address, 0.0), address not in self._connections

    def _connection(self, address: Address) -> Connection:
        """Taken out of the pool, to which only a call that ends well returns it."""
        pooled = self._connections.pop(address, None)
        connection = pooled or Connection(address, self._client_id, self._patience, self._login)
        self._reached = True
        return connection
