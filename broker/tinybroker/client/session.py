"""Blocking calls to a cluster: connections, routing, and retries through fail-overs."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self, TypeVar

from tinybroker import forks, real_time
from tinybroker.client.connection import BlockingConnection, ResponseT
from tinybroker.config.address import Address
from tinybroker.errors import ArgumentError, BrokerError, TimedOutError, check
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic
from tinybroker_protocol.messages.metadata_response import MetadataResponse, MetadataResponseTopic

if TYPE_CHECKING:
    from tinybroker.rpc.login import Login

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0

_DEFAULT_PORT = 9092
# A silent node is given up after this long and another is tried. The request time-out then
# doubles, so that a broker that is merely slow still gets through.
_FIRST_REQUEST_TIMEOUT = 2.0
# Long enough for a broker that was started a moment ago, short enough for a wrong address.
_CONNECT_TIMEOUT = 2.0
_LEAST_REQUEST_TIMEOUT = 0.1
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 2, 100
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


def parse_addresses(given: str | Sequence[str]) -> list[Address]:
    """Read `[PROTOCOL://]HOST[:PORT][/...]`, one or more with commas, as librdkafka does.

    The protocol, or a listener's name, is passed over: the security settings decide.
    """
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ArgumentError(f"bootstrap servers are a str or a list of str, not {given!r}")
    entries = [entry.strip() for text in texts for entry in str(text).split(",") if entry.strip()]
    return [_parse_address(entry) for entry in entries or [""]]


def _parse_address(entry: str) -> Address:
    text = re.sub(r"^[\w-]+://", "", entry).partition("/")[0]
    if not text or re.search(r"\s", text):
        raise ArgumentError(f"{entry!r} is not HOST:PORT")
    if ":" not in text.rpartition("]")[2] or (text.count(":") > 1 and "]" not in text):
        text = f"{text}:{_DEFAULT_PORT}"
    try:
        address = Address.parse(text)
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    return address._replace(host=address.host or "localhost")


def _login_of(security: Mapping[str, object]) -> "Login":
    from tinybroker.config.client import ClientConfig
    from tinybroker.config.setting import ConfigError
    from tinybroker.rpc.login import Login

    try:
        return Login.of(ClientConfig.parse(security))
    except ConfigError as error:
        raise ArgumentError(str(error)) from None


class ClientSession:
    """The connections to one cluster, and what is known of its brokers and leaders.

    `call` is one attempt. `retry` repeats attempts, and drops the cached metadata after each
    failure, which is how a client follows a fail-over. Threads may share a session: it makes one
    attempt at a time.
    """

    def __init__(
        self,
        bootstrap: str | Sequence[str],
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
        self.client_id = client_id
        self.security = dict(security or {})
        self.login = _login_of(self.security) if security else None
        self._connections: dict[Address, BlockingConnection] = {}
        self._failed: dict[Address, float] = {}  # when each last failed; the oldest is tried first
        self._topics: dict[str, MetadataResponseTopic] = {}
        self._lock = threading.RLock()
        self.request_timeout = min(_FIRST_REQUEST_TIMEOUT, timeout)
        self._reached = False
        self._closed = False
        forks.in_each_child(self, ClientSession._after_fork)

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
    def broker_timeout_ms(self) -> int:
        """The `timeout_ms` to put in a request, so that the broker gives up before we do."""
        return int(self.request_timeout * 900)

    def retry(self, what: str, attempt: Callable[[], T], *, timeout: float | None = None) -> T:
        """Repeat `attempt` while it fails in a way that may pass. `what` completes "could not"."""
        timeout = self.timeout if timeout is None else timeout
        started = real_time.monotonic()
        backoff = ExponentialBackoff(_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
        request_timeout, left = _FIRST_REQUEST_TIMEOUT, timeout
        while True:
            with self._lock:
                self._check_usable()
                self.request_timeout = max(min(request_timeout, left), _LEAST_REQUEST_TIMEOUT)
                try:
                    return attempt()
                except (TimedOutError, UnknownTopicError):
                    raise
                except (OSError, BrokerError) as error:
                    self.forget_metadata()
                    if isinstance(error, BrokerError) and error.code not in _RETRIABLE:
                        raise
                    failure = error
            waited = real_time.monotonic() - started
            if not self._reached and waited >= min(_CONNECT_TIMEOUT, timeout):
                raise TimedOutError(f"no broker can be reached: {failure}") from failure
            if waited >= timeout:
                reason = str(failure).removeprefix(f"could not {what}").lstrip(": ")
                raise TimedOutError(f"could not {what} within {timeout:g} s: {reason}") from failure
            if waited >= request_timeout:
                request_timeout *= 2
            real_time.sleep(backoff.next_ms() / 1000)
            left = timeout - waited

    def call(
        self,
        request: Request[ResponseT],
        address: Address | None = None,
        *,
        max_version: int | None = None,
        timeout: float | None = None,
    ) -> ResponseT:
        """One attempt, on `address` or on any node. Raises `OSError`."""
        with self._lock:
            timeout = timeout or self.request_timeout
            address = address or min(self._candidates(), key=self._preference)
            try:
                connection = self._connection(address)
                try:
                    response = connection.call(request, timeout, max_version)
                except BaseException:  # also Ctrl-C, which leaves an answer unread
                    connection.close()
                    raise
            except OSError as error:
                self.avoid(address)
                self._reached |= isinstance(error, TimeoutError)  # it may be starting, or busy
                raise ConnectionError(f"{address}: {error.strerror or error}") from error
            self._connections[address] = connection
            return response

    def avoid(self, address: Address) -> None:
        """Try other nodes before this one."""
        self._failed[address] = real_time.monotonic()

    def live_node(self) -> Address:
        """One attempt to find a node that answers."""
        address = min(self._candidates(), key=self._preference)
        self.metadata([], at=address)
        return address

    def ask(
        self,
        what: str,
        request: Request[ResponseT],
        items: str = "",
        max_version: int | None = None,
    ) -> ResponseT:
        """Ask any node, with retries. Raise the response's error, or any in its list `items`."""

        def attempt() -> ResponseT:
            response = self.call(request, max_version=max_version)
            for each in getattr(response, items) if items else [response]:
                check(getattr(each, "error_code", 0), what, getattr(each, "error_message", None))
            return response

        return self.retry(what, attempt)

    def forget_metadata(self) -> None:
        """Drop the cached topics and their leaders, so that the next use asks again."""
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
        """A topic's metadata, from the cache if it is there."""
        topic = self._topics.get(name)
        if topic is None:
            (topic,) = self.metadata([name], create=create).topics
            if topic.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
                raise UnknownTopicError(topic.error_code, f"topic {name!r} does not exist")
            check(topic.error_code, f"look up topic {name!r}")
            if len(self._topics) >= _MAX_CACHED_TOPICS:
                self.forget_metadata()
            self._topics[name] = topic
        return topic

    def leader(self, topic: str, partition: int) -> Address:
        if partition >= len(self.topic(topic).partitions):
            self.forget_metadata()  # it may have been added since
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
        """One attempt to find the id and address of the node that coordinates a group."""
        from tinybroker_protocol.messages import FindCoordinatorRequest

        found = self.call(FindCoordinatorRequest(key=group), max_version=3)
        check(found.error_code, f"find the coordinator of group {group!r}")
        return found.node_id, Address(found.host, found.port)

    def _after_fork(self) -> None:
        """On its parent's connections, each process would read answers that are the other's."""
        self._lock = threading.RLock()  # a thread that the child lacks may hold the old one
        while self._connections:
            self._connections.popitem()[1].close()

    def _check_usable(self) -> None:
        if self._closed:
            raise ArgumentError("the client is closed")

    def _candidates(self) -> list[Address]:
        return [*self._bootstrap, *self.brokers.values()]

    def _preference(self, address: Address) -> tuple[float, bool]:
        """Lowest for a node that has not failed lately, and then for one that is connected."""
        return self._failed.get(address, 0.0), address not in self._connections

    def _connection(self, address: Address) -> BlockingConnection:
        """Take a connection out of the pool, or open one. Only a successful call puts it back."""
        pooled = self._connections.pop(address, None)
        connection = pooled or BlockingConnection(
            address, self.client_id, self.request_timeout, self.login
        )
        self._reached = True
        return connection
