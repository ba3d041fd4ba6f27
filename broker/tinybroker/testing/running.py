"""What a `Cluster` has between `start` and `close`: its supervisor, its client and its files."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from tinybroker import real_time
from tinybroker.client.client import Client
from tinybroker.client.connection import BlockingConnection
from tinybroker.client.session import ClientSession
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import ArgumentError, TimedOutError
from tinybroker.local import operations
from tinybroker.local.diagnosis import ClientActivity
from tinybroker.local.interceptor import CLUSTER_CLIENT_ID
from tinybroker.local.layout import LOOPBACK, reachable
from tinybroker.local.local_node import LocalNode
from tinybroker.local.runners import EmbeddedRunner, ProcessRunner
from tinybroker.local.supervisor import Supervisor
from tinybroker.ports.native import files
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.testing import aio
from tinybroker.testing.node import Node
from tinybroker_protocol.messages.metadata_response import MetadataResponseTopic

if TYPE_CHECKING:
    from tinybroker.client.schema_registry import RegistryClient
    from tinybroker.local.security import ClusterSecurity

T = TypeVar("T")
# Whether a wait is over, its result, and what is there instead (a function, if that is costly).
Progress = tuple[bool, T, str | Callable[[], str]]

_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 1, 20
_SHORTEST_CHECK = 1.0
_MAX_USED_TOPICS = 10_000

BLOCKED_LOOP = (
    "A blocking wait was called inside a running event loop, so no service or client on that "
    "loop could run meanwhile. Await it on cluster.aio, as in "
    "`await cluster.aio.wait_for_records(...)`."
)


class _ClusterSession(ClientSession):
    """The cluster's own session. It knows which nodes are out of action, and waits for none."""

    def __init__(self, supervisor: Supervisor, security: Mapping[str, str] | None) -> None:
        super().__init__(f"{LOOPBACK}:0", client_id=CLUSTER_CLIENT_ID, security=security)
        self._supervisor = supervisor
        self._reached = True
        self._limit = threading.local()
        self.used_topics: set[str] = set()

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Let each call of this thread retry for no longer than that."""
        before = getattr(self._limit, "seconds", self.timeout)
        self._limit.seconds = min(seconds, before)
        try:
            yield
        finally:
            self._limit.seconds = before

    def retry(self, what: str, attempt: Callable[[], T], *, timeout: float | None = None) -> T:
        limit = getattr(self._limit, "seconds", self.timeout)
        return super().retry(what, attempt, timeout=min(limit, timeout or limit))

    def topic(self, name: str, *, create: bool = False) -> MetadataResponseTopic:
        if len(self.used_topics) < _MAX_USED_TOPICS:
            self.used_topics.add(name)
        return super().topic(name, create=create)

    def _check_usable(self) -> None:
        aio.stop_if_cancelled()
        self._supervisor.check()

    def _candidates(self) -> list[Address]:
        if self._supervisor.inherited:
            return [node.address for node in self._supervisor.nodes]
        if not self._supervisor.responsive:
            raise TimedOutError("no node can answer: each is down, paused or short of a quorum")
        nodes = self._supervisor.connected or self._supervisor.responsive
        return [reachable(node.address) for node in nodes]

    def _connection(self, address: Address) -> BlockingConnection:
        nodes = [] if self._supervisor.inherited else self._supervisor.nodes
        if any(node.address.port == address.port and not node.responsive for node in nodes):
            raise ConnectionError("that node is down or paused")
        return super()._connection(address)


class RunningCluster:
    """One run of a `Cluster`. Without a `data_dir`, its data is temporary and is never synced."""

    def __init__(
        self,
        config: BrokerConfig,
        security: "ClusterSecurity | None",
        data_dir: str | None,
        processes: bool,
        supervisor: Supervisor | None = None,
    ) -> None:
        self.security = security
        self._durable = data_dir is not None
        self._directory = data_dir or tempfile.mkdtemp(prefix="tinybroker-")
        runner = ProcessRunner if processes else EmbeddedRunner
        self.supervisor = supervisor or Supervisor(
            self._directory, config, runner, durable=self._durable
        )
        settings = security.own_settings() if security else None
        self.session = _ClusterSession(self.supervisor, settings)
        self.client = Client(self.session)
        self.blocked_loop = False  # a wait has timed out while it held up an event loop
        # Called before a look that does not wait. An exploration lets its fault heal in it.
        self.settle: Callable[[], None] = lambda: None
        self._nodes: dict[int, Node] = {}

    def close(self) -> None:
        try:
            self.supervisor.close()
        finally:
            self.client.close()
            if self.security is not None:
                self.security.close()
            if not self._durable:
                with contextlib.suppress(OSError):
                    files.remove_tree(self._directory)

    @cached_property
    def registry(self) -> "RegistryClient":
        from tinybroker.client.schema_registry import RegistryClient

        return RegistryClient(self.session)

    def forget_schemas(self) -> None:
        """After a restore, or a reset and an import, an id can mean another schema."""
        vars(self).pop("registry", None)

    def forget_activity(self) -> None:
        """What one test did must not explain the failure of the next."""
        self.supervisor.history.forget_activity()
        self.session.used_topics.clear()
        self.blocked_loop = False

    def client_activity(self) -> ClientActivity:
        if self.supervisor.inherited:
            return ClientActivity()
        return self.supervisor.run(operations.client_activity(self.supervisor))

    def public_node(self, node: LocalNode) -> Node:
        return self._nodes.setdefault(node.id, Node(self.supervisor, self.session, node))

    def note_change(self, event: str) -> None:
        """Put it in the failure report, and forget who leads, since that may have changed."""
        self.supervisor.history.timeline.append(event)
        self.session.forget_metadata()

    def wait(self, what: str, check: Callable[[], Progress[T]], timeout: float) -> T:
        """Poll `check` until it is done. `what` completes "waited for"."""
        __tracebackhide__ = True
        if not isinstance(timeout, int | float) or not timeout >= 0:
            raise ArgumentError(f"timeout must be 0 or more seconds, not {timeout!r}")
        deadline = real_time.monotonic() + timeout
        backoff = ExponentialBackoff(_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
        while True:
            aio.stop_if_cancelled()
            self.supervisor.check()
            with self.session.within(
                max(round(deadline - real_time.monotonic(), 1), _SHORTEST_CHECK)
            ):
                try:
                    done, value, instead = check()
                    if done:
                        return value
                    if real_time.monotonic() >= deadline:
                        reason = instead if isinstance(instead, str) else instead()
                        break
                except TimedOutError as error:
                    if real_time.monotonic() >= deadline:
                        reason = str(error)
                        break
            real_time.sleep(backoff.next_ms() / 1000)
        if timeout > 0 and aio.blocks_a_loop():
            self.blocked_loop = True
            reason += f". {BLOCKED_LOOP}"
        raise TimedOutError(f"waited {timeout:g} s for {what}, but {reason}")
