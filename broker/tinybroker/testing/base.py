"""The life of a `Cluster`: starting, closing, and its own way of talking to its nodes."""

import atexit
import contextlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tinybroker.client.client import Client, Log
from tinybroker.client.connection import Connection
from tinybroker.client.errors import ArgumentError, TimedOutError
from tinybroker.client.session import Session
from tinybroker.client.topics import check_range
from tinybroker.client.writer import Writer
from tinybroker.config.address import Address
from tinybroker.testing import layout
from tinybroker.testing.interceptor import CLUSTER_CLIENT_ID
from tinybroker.testing.member import LOOPBACK, Member
from tinybroker.testing.node import Node
from tinybroker.testing.supervisor import Supervisor

if TYPE_CHECKING:
    from tinybroker.testing.protection import Protection

T = TypeVar("T")
# Whether a wait is over, its result, and what is there instead (a function, if that is costly).
Sight = tuple[bool, T, str | Callable[[], str]]

MAX_NODES = 32
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02
_SHORTEST_LOOK = 1.0


class _OwnSession(Session):
    """It knows which nodes are out of action, so it waits for none of them."""

    def __init__(self, supervisor: Supervisor, security: Mapping[str, str] | None) -> None:
        super().__init__(f"{LOOPBACK}:0", client_id=CLUSTER_CLIENT_ID, security=security)
        self._supervisor = supervisor
        self._reached = True
        self._limit = threading.local()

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

    def _check_usable(self) -> None:
        self._supervisor.check()

    def _candidates(self) -> list[Address]:
        responsive = [member for member in self._supervisor.members if member.responsive]
        if not responsive:
            raise TimedOutError("no node can answer: each is down, paused or short of a quorum")
        return [m.address for m in [m for m in responsive if m.connected] or responsive]

    def _connection(self, address: Address) -> Connection:
        if any(m.address == address and not m.responsive for m in self._supervisor.members):
            raise ConnectionError("that node is down or paused")
        return super()._connection(address)


class _Run:
    """What exists only between `start` and `close`."""

    def __init__(
        self, supervisor: Supervisor, temporary: str | None, protection: "Protection | None"
    ) -> None:
        self.protection = protection
        self.supervisor = supervisor
        self.temporary = temporary
        self.session = _OwnSession(supervisor, protection.own_settings() if protection else None)
        self.client = Client(self.session)
        self.nodes: dict[int, Node] = {}
        self.pid = os.getpid()


class ClusterBase:
    def __init__(
        self,
        *,
        nodes: int = 1,
        processes: bool = False,
        data_dir: str | os.PathLike[str] | None = None,
        broker_config: Mapping[str, object] | None = None,
        tls: bool = False,
        users: Mapping[str, str] | None = None,
    ) -> None:
        check_range("nodes", nodes, 1, MAX_NODES)
        if not isinstance(processes, bool):
            raise ArgumentError(f"processes must be True or False, not {processes!r}")
        if not isinstance(broker_config, Mapping | None):
            raise ArgumentError(f"broker_config must be a dict of settings, not {broker_config!r}")
        if not isinstance(tls, bool):
            raise ArgumentError(f"tls must be True or False, not {tls!r}")
        self._tls = tls
        self._users: dict[str, str] = {}
        if users is not None:
            from tinybroker.testing.protection import check_users

            self._users = check_users(users)
        self._size = nodes
        self._processes = processes
        self._data_dir = None if data_dir is None else os.path.abspath(data_dir)
        self._config = layout.shared_config(broker_config or {}, "Cluster")
        if self._config.authorizer_class_name and not (tls or users):
            raise ArgumentError("ACLs need clients with names: give the Cluster users or tls=True")
        self._run: _Run | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Self:
        """Start the nodes, unless they were, and return when all are ready and know each other."""
        if self._run is not None:
            return self
        if self._data_dir is not None:
            layout.check_directory(self._data_dir, self._size)
        config, protection = self._config, None
        if self._tls or self._users:
            from tinybroker.testing.protection import Protection

            protection = Protection(config, self._tls, self._users)
            config = protection.config
        directory = self._data_dir or tempfile.mkdtemp(prefix="tinybroker-")
        durable = self._data_dir is not None
        supervisor = Supervisor(directory, config, processes=self._processes, durable=durable)
        self._run = _Run(supervisor, None if durable else directory, protection)
        atexit.register(self.close)
        try:
            supervisor.run(supervisor.add(self._size), "start the cluster")
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """End the nodes, and delete their data unless it is in a `data_dir`.

        Raises `CrashError` for a crash that no earlier call has raised.
        """
        run, self._run = self._run, None
        if run is None or run.pid != os.getpid():  # a forked child has no thread to stop
            return
        atexit.unregister(self.close)
        self._size = max(self._size, len(run.supervisor.members)) if self._data_dir else self._size
        try:
            run.supervisor.close()
        finally:
            run.client.close()
            if run.protection is not None:
                run.protection.close()
            if run.temporary is not None:
                shutil.rmtree(run.temporary, ignore_errors=True)

    @property
    def bootstrap_servers(self) -> str:
        """The "host:port" of every node, joined by commas."""
        return ",".join(node.address for node in self.nodes)

    def client_config(
        self, kind: str, *, user: str | None = None, mechanism: str | None = None
    ) -> dict[str, Any]:
        """What a client needs to connect: the addresses, and any TLS and SASL settings.

        `kind` is "kafka-python", "confluent-kafka", "aiokafka", "java" or "spark". `user` is one of
        `users`, by default the first; with TLS alone it is the name in a client certificate.
        """
        from tinybroker.client.dialects import settings_for

        protection = self._running.protection
        if protection is None and (user, mechanism) != (None, None):
            raise ArgumentError("this Cluster knows no users: give it users={...} or tls=True")
        security = protection.client_settings(user, mechanism) if protection else {}
        return settings_for(kind, self.bootstrap_servers, security)

    @property
    def nodes(self) -> list[Node]:
        """All nodes, running or not, in the order of their ids, which start at 1."""
        return [self._node_of(each) for each in self._supervisor.members if not each.removed]

    def node(self, node_id: int) -> Node:
        for node in self.nodes:
            if node.id == node_id:
                return node
        valid = ", ".join(str(node.id) for node in self.nodes)
        raise ArgumentError(f"there is no node {node_id!r}; the nodes are {valid}")

    def create_topic(
        self,
        name: str,
        *,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        """As `Client.create_topic`."""
        self._running.client.create_topic(
            name, partitions=partitions, replication_factor=replication_factor, config=config
        )

    def log(self, topic: str, *, partition: int = 0) -> Log:
        """As `Client.log`. Faults on requests pass it by."""
        return self._running.client.log(topic, partition=partition)

    @property
    def _running(self) -> _Run:
        if self._run is None:
            raise ArgumentError("the cluster is not running: use `with Cluster()`, or call start()")
        return self._run

    @property
    def _supervisor(self) -> Supervisor:
        return self._running.supervisor

    @property
    def _session(self) -> _OwnSession:
        return self._running.session

    @property
    def _writer(self) -> Writer:
        return self._running.client._writer

    def _node_of(self, member: Member) -> Node:
        nodes = self._running.nodes
        return nodes.setdefault(member.id, Node(self._supervisor, self._session, member))

    def _wait(self, what: str, look: Callable[[], Sight[T]], timeout: float) -> T:
        """Poll `look` until it is done. `what` completes "waited for"."""
        __tracebackhide__ = True
        if not isinstance(timeout, int | float) or not timeout >= 0:
            raise ArgumentError(f"timeout must be 0 or more seconds, not {timeout!r}")
        deadline = time.monotonic() + timeout
        pause = _FIRST_PAUSE
        while True:
            self._supervisor.check()
            with self._session.within(max(round(deadline - time.monotonic(), 1), _SHORTEST_LOOK)):
                try:
                    done, value, instead = look()
                    if done:
                        return value
                    if time.monotonic() >= deadline:
                        reason = instead if isinstance(instead, str) else instead()
                        break
                except TimedOutError as error:
                    if time.monotonic() >= deadline:
                        reason = str(error)
                        break
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        raise TimedOutError(f"waited {timeout:g} s for {what}, but {reason}")
