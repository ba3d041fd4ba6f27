"""`Cluster`: real nodes inside a test, and the controls that make them fail on cue.

This is the public face. The work is in `running`, `rows`, `waits`, `roles` and `request_faults`.
"""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from tinybroker.client import groups, topics
from tinybroker.client.client import IsolationLevel, Log, reads_committed
from tinybroker.client.reader import Record, read_topic
from tinybroker.client.session import DEFAULT_TIMEOUT, ClientSession
from tinybroker.errors import ArgumentError
from tinybroker.local import MAX_NODES, layout, names, operations
from tinybroker.local.faults import Fault, Request
from tinybroker.local.snapshots import file as snapshot_file
from tinybroker.local.snapshots.seeding import find_seed
from tinybroker.local.supervisor import Supervisor, require_real_threads
from tinybroker.testing import request_faults, roles, waits
from tinybroker.testing.aio import AsyncTwin, handled_exception, stop_if_cancelled, twin
from tinybroker.testing.backlog import listed
from tinybroker.testing.node import Node
from tinybroker.testing.running import Progress, RunningCluster

if TYPE_CHECKING:
    from tinybroker.testing.remote.port import SecretPort
    from tinybroker.testing.rows import (
        Key,
        Partition,
        Partitioner,
        Row,
        RowHeaders,
        SchemaType,
        Timestamp,
    )

_PYTEST_PLUGIN = "tinybroker.pytest_plugin"  # if pytest has loaded it, it hears of each cluster


class Cluster:
    """A real cluster on free loopback ports. Use it in `with`, or call `start` and `close`.

    Its nodes share one background thread, or with `processes=True` are child processes. Its data
    is thrown away on close, unless it is in `data_dir`. `broker_config` takes Kafka's settings.
    It starts with what `snapshot` holds, unless `data_dir` has data already.
    """

    def __init__(
        self,
        *,
        nodes: int = 1,
        processes: bool = False,
        data_dir: str | os.PathLike[str] | None = None,
        broker_config: Mapping[str, object] | None = None,
        tls: bool = False,
        users: Mapping[str, str] | None = None,
        snapshot: str | os.PathLike[str] | None = None,
    ) -> None:
        topics.check_range("nodes", nodes, 1, MAX_NODES)
        if not isinstance(processes, bool):
            raise ArgumentError(f"processes must be True or False, not {processes!r}")
        if not isinstance(broker_config, Mapping | None):
            raise ArgumentError(f"broker_config must be a dict of settings, not {broker_config!r}")
        if not isinstance(tls, bool):
            raise ArgumentError(f"tls must be True or False, not {tls!r}")
        self._tls = tls
        self._users: dict[str, str] = {}
        if users is not None:
            from tinybroker.local.security import check_users

            self._users = check_users(users)
        self._size = nodes
        self._processes = processes
        self._data_dir = None if data_dir is None else os.path.abspath(data_dir)
        self._snapshot = None if snapshot is None else snapshot_file.absolute(snapshot)
        self._config = layout.shared_config(broker_config or {}, "Cluster")
        if self._config.authorizer_class_name and not (tls or users):
            raise ArgumentError("ACLs need clients with names: give the Cluster users or tls=True")
        self._run: RunningCluster | None = None
        self._console: SecretPort | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self.aio.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aio.close()

    @property
    def aio(self) -> "AsyncCluster":
        """The blocking methods as coroutines, for a test whose service runs on its event loop."""
        return AsyncCluster(self)

    def start(self) -> Self:
        """Start the nodes, unless they were, and return when all are ready and know each other."""
        if self._run is not None:
            return self
        require_real_threads()
        if self._data_dir is not None:
            layout.check_directory(self._data_dir, self._size)
        is_blank = self._data_dir is None or layout.is_blank(self._data_dir)
        seed = find_seed(self._snapshot, self._data_dir, is_blank=is_blank)
        config, security = self._config, None
        if self._tls or self._users:
            from tinybroker.local.security import ClusterSecurity

            security = ClusterSecurity(config, self._tls, self._users)
            config = security.config
        self._run = RunningCluster(config, security, self._data_dir, self._processes)
        atexit.register(self.close)
        try:
            with operations.seeding(self._supervisor, seed):
                self._supervisor.run(self._supervisor.add([None] * self._size), "start the cluster")
            stop_if_cancelled()
        except BaseException:
            self.close()
            raise
        if plugin := sys.modules.get(_PYTEST_PLUGIN):
            plugin.cluster_started(self)
        return self

    def close(self) -> None:
        """End the nodes, and delete their data unless it is in a `data_dir`.

        Raises `CrashError` for a crash that no earlier call has raised.
        """
        try:
            if self._run is not None and (plugin := sys.modules.get(_PYTEST_PLUGIN)):
                plugin.cluster_closing(self, handled_exception())
        finally:
            self._close()

    def _close(self) -> None:
        run, self._run = self._run, None
        console, self._console = self._console, None
        if run is None or run.supervisor.inherited:  # a forked child has no thread to stop
            return
        atexit.unregister(self.close)
        self._size = max(self._size, len(run.supervisor.nodes)) if self._data_dir else self._size
        if console is not None:
            console.close()
        run.close()

    @property
    def bootstrap_servers(self) -> str:
        """The "host:port" of every node, joined by commas."""
        return ",".join(node.address for node in self.nodes)

    @property
    def schema_registry_url(self) -> str:
        """The URL of the schema registry, on the first node that is up. Every node answers."""
        self._require_registry()
        supervisor = self._supervisor
        config = supervisor.config
        secure = "SSL" in (config.security_protocol(config.inter_broker_listener) or "")
        node = next((each for each in supervisor.connected if each.ready), supervisor.nodes[0])
        return f"{'https' if secure else 'http'}://{self._running.public_node(node).address}"

    @property
    def console_url(self) -> str:
        """Where a browser finds the console, with its faults. It answers while nodes are down."""
        self._supervisor.require_owner()
        if self._console is None:
            from tinybroker.testing.console.port import console_port

            self._console = console_port(self._running)
        return f"{self._console.url}/console/"

    def _require_registry(self) -> None:
        if not self._supervisor.config.http_enable:
            raise ArgumentError("this Cluster has no schema registry, since http.enable is false")

    def client_config(
        self, kind: str, *, user: str | None = None, mechanism: str | None = None
    ) -> dict[str, Any]:
        """What a client needs to connect: the addresses, and any TLS and SASL settings.

        `kind` is "kafka-python", "confluent-kafka", "aiokafka", "faststream", "java" or "spark".
        `user` is one of `users`, by default the first; with TLS alone it is the name in a client
        certificate.
        """
        from tinybroker.client.dialects import settings_for

        security = self._running.security
        if security is None and (user, mechanism) != (None, None):
            raise ArgumentError("this Cluster knows no users: give it users={...} or tls=True")
        settings = security.client_settings(user, mechanism) if security else {}
        return settings_for(kind, self.bootstrap_servers, settings)

    @property
    def nodes(self) -> list[Node]:
        """All nodes, running or not, in the order of their ids, which start at 1."""
        return [self._running.public_node(n) for n in self._supervisor.nodes if not n.removed]

    def node(self, node_id: int) -> Node:
        """The node with this id."""
        for node in self.nodes:
            if node.id == node_id:
                return node
        valid = ", ".join(str(node.id) for node in self.nodes)
        raise ArgumentError(f"there is no node {node_id!r}; the nodes are {valid}")

    # Topics and records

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

    def send(
        self,
        topic: str,
        rows: "Iterable[Row]",
        *,
        key: "Key" = None,
        timestamp: "Timestamp" = None,
        headers: "RowHeaders" = None,
        partition: "Partition" = None,
        partitioner: "Partitioner" = "java",
        schema: str | None = None,
        schema_type: "SchemaType" = "AVRO",
    ) -> None:
        """Append dicts, dataclasses and pydantic models as JSON, and bytes as they are.

        Returns when all are acknowledged. `key`, `timestamp`, `headers` and `partition` each take
        the name of a field, a function of the row, or one value for all rows. A row without a
        partition goes where `partitioner` puts its key, or without a key to partition 0.

        With `schema`, the text of a schema, it registers that under the subject "TOPIC-value" and
        writes each row in Confluent's framing.
        """
        from tinybroker.testing.rows import (
            check_partitioner,
            encode_rows,
            framed,
            parse_schema,
            send_rows,
        )

        topics.check_name(topic)
        check_partitioner(partitioner)
        parsed = parse_schema(schema, schema_type)
        encoded = encode_rows(rows, key, timestamp, headers, partition, parsed)
        if parsed is not None:
            self._require_registry()
            found = self._running.registry.register(f"{topic}-value", schema_type, parsed.text)
            encoded = framed(encoded, found["id"])
        self._session.forget_metadata()
        partitions = topics.ensure_topic(self._session, topic)
        send_rows(self._running.client._writer, topic, partitions, encoded, partitioner)

    def records(
        self, topic: str, *, isolation_level: IsolationLevel = "read_committed"
    ) -> list[Record]:
        """Every record of a topic, by partition and offset."""
        topics.check_name(topic)
        committed = reads_committed(isolation_level)
        self._running.settle()
        return list(read_topic(self._session, topic, committed=committed))

    def decode(self, record: Record) -> Any:
        """A record's value as Python data, by the schema that it names. A tombstone is None."""
        if not isinstance(record, Record):
            raise ArgumentError(f"record must be a tinybroker.Record, not {type(record).__name__}")
        self._require_registry()
        return self._running.registry.decode(record)

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        """A group's committed offsets, by (topic, partition)."""
        _check_group(group)
        self._running.settle()
        return groups.committed(self._session, group)

    # Waits

    def wait_for_records(
        self,
        topic: str,
        count: int,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        isolation_level: IsolationLevel = "read_committed",
        query: object = None,
        where: Callable[[Record], object] | None = None,
    ) -> list[Record]:
        """Wait for at least `count` records, and return all that are there, so duplicates show.

        With `where`, only the records for which it is true are counted and returned. `query` is
        the Spark `StreamingQuery` that is to write them: its death ends the wait.
        """
        __tracebackhide__ = True
        topics.check_name(topic)
        topics.check_range("count", count, 0)
        search = waits.RecordSearch(self._session, topic, reads_committed(isolation_level), where)
        return waits.for_records(self._running, search, count, query, timeout)

    def wait_for_lag(
        self,
        group: str,
        lag: int = 0,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        topics: str | Iterable[str] | None = None,
    ) -> None:
        """Wait until at most `lag` records lie past the group's committed offsets.

        It counts in `topics`, by default those that the group has committed in or is assigned.
        """
        __tracebackhide__ = True
        _check_group(group)
        waits.for_lag(self._running, group, lag, topics, timeout)

    def wait_for_members(self, group: str, count: int, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until a group has exactly `count` members, and its rebalance is over."""
        __tracebackhide__ = True
        _check_group(group)
        topics.check_range("count", count, 0)
        waits.for_members(self._running, group, count, timeout)

    def wait_until_healthy(self, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until every node is up, and every partition has a leader and a full ISR."""
        __tracebackhide__ = True

        def find_problems() -> Progress[None]:
            problems = self._supervisor.run(operations.problems(self._supervisor))
            return not problems, None, listed(problems, "; ")

        self._running.wait("a healthy cluster", find_problems, timeout)

    # Nodes

    def leader(self, topic: str, partition: int = 0) -> Node:
        """A partition's leader. If that is down, paused or isolated, waits for the next."""
        return roles.leader(self._running, topic, partition)

    def coordinator(self, group: str) -> Node:
        """A group's coordinator. If that is down, paused or isolated, waits for the next."""
        return roles.coordinator(self._running, group)

    def controller(self) -> Node:
        """The active controller. If that is down, paused or isolated, waits for the next."""
        return roles.controller(self._running)

    def add_node(self) -> Node:
        """Start one more node, and return it when it has joined."""
        if len(self.nodes) >= MAX_NODES:
            raise ArgumentError(f"a Cluster has at most {MAX_NODES} nodes")
        (added,) = self._supervisor.run(self._supervisor.add([None]), "add a node")
        self._running.note_change(f"node {added.id} was added")
        return self._running.public_node(added)

    def isolate(self, node: Node | int) -> None:
        """Cut a node off from the other nodes. Its clients stay connected."""
        self._own(node)._set("isolated", isolated=True)

    def reconnect(self, node: Node | int) -> None:
        """Undo `isolate`."""
        self._own(node)._set("reconnected", isolated=False)

    def rebalance(self, group: str) -> None:
        """Make a group's members join again, as when one of them comes or goes."""
        roles.rebalance(self._running, group)

    def heal(self) -> None:
        """Undo every fault, and start the nodes that are down. Replicas then catch up."""
        self._supervisor.run(operations.heal(self._supervisor), "heal the cluster")
        self._running.note_change("the cluster was healed")

    # Requests

    def fail(
        self,
        api: str,
        *,
        error: str,
        topic: str | None = None,
        client_id: str | None = None,
        times: int | None = 1,
    ) -> Fault:
        """Answer the next matching requests with an error, unapplied. `times=None` is all."""
        code = names.error_code(error, api)
        rule = request_faults.rule(api, topic, client_id)
        return request_faults.inject(self._supervisor, rule._replace(error_code=code), times)

    def delay(
        self,
        api: str,
        *,
        seconds: float,
        topic: str | None = None,
        client_id: str | None = None,
        times: int | None = 1,
    ) -> Fault:
        """Hold the next matching requests, and those behind them, before they are applied."""
        rule = request_faults.rule(api, topic, client_id)
        delay_ms = request_faults.delay_ms(seconds)
        return request_faults.inject(self._supervisor, rule._replace(delay_ms=delay_ms), times)

    def drop_response(
        self,
        api: str,
        *,
        topic: str | None = None,
        client_id: str | None = None,
        times: int | None = 1,
    ) -> Fault:
        """Apply the next matching requests, and close their connections instead of answering."""
        rule = request_faults.rule(api, topic, client_id)
        return request_faults.inject(self._supervisor, rule, times)

    def requests(
        self, api: str | None = None, *, topic: str | None = None, client_id: str | None = None
    ) -> list[Request]:
        """What clients have asked since the last reset, oldest first; at most the last 10,000."""
        return request_faults.requests(self._supervisor, api, topic, client_id)

    # Time and data

    def advance_clock(self, by: timedelta | float) -> None:
        """Age all that is stored now, and return once what that expires or compacts is gone.

        A number is seconds. Later records are new, and heartbeats and elections do not notice.
        """
        seconds = by.total_seconds() if isinstance(by, timedelta) else by
        if (
            not isinstance(seconds, int | float)
            or not 0 <= seconds <= timedelta.max.total_seconds()
        ):
            raise ArgumentError(f"the clock moves forwards, by a timedelta or seconds, not {by!r}")
        by_ms = round(seconds * 1000)
        self._supervisor.run(operations.advance_clock(self._supervisor, by_ms), "advance the clock")
        self._running.note_change(f"the clock was advanced by {timedelta(seconds=round(seconds))}")

    def compact(self, topic: str) -> None:
        """Roll a compacted topic's segments and compact them now, however little is dirty."""
        topics.describe_topic(self._session, topic)
        self._supervisor.run(operations.compact(self._supervisor, topic), f"compact {topic!r}")

    def reset(self) -> None:
        """Heal the cluster and empty it. Its ports stay, so clients can carry on."""
        self._supervisor.run(operations.reset(self._supervisor), "reset the cluster")
        self._running.forget_schemas()
        self._session.forget_metadata()

    def snapshot(
        self, path: str | os.PathLike[str], *, topics: str | Iterable[str] | None = None
    ) -> None:
        """Save topics, their settings and records, committed offsets and schemas in a file.

        `topics` are by default all. A file that is there is replaced once the new one is whole.
        """
        from tinybroker.local.snapshots.saving import save

        save(self._session, path, topics)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """As `reset`, but the cluster then holds what the snapshot does.

        A file that is damaged raises `ArgumentError`, and changes nothing.
        """
        operations.restore(self._supervisor, snapshot_file.verify(path))
        self._running.forget_schemas()
        self._running.note_change(f"the snapshot {os.fspath(path)!r} was restored")

    @classmethod
    def _over(cls, supervisor: Supervisor) -> Self:
        """For nodes that another owner starts and closes. It logs in to them as a node does."""
        from tinybroker.server.security.listener import node_login

        cluster, config = cls(), supervisor.config
        cluster._run = RunningCluster(config, None, supervisor.directory, True, supervisor)
        cluster._session.login = node_login(config, config.inter_broker_listener)
        return cluster

    @property
    def _running(self) -> RunningCluster:
        if self._run is None:
            raise ArgumentError("the cluster is not running: use `with Cluster()`, or call start()")
        return self._run

    @property
    def _supervisor(self) -> Supervisor:
        return self._running.supervisor

    @property
    def _session(self) -> ClientSession:
        return self._running.session

    def _own(self, node: Node | int) -> Node:
        if not isinstance(node, Node):
            return self.node(node)
        if node not in self.nodes:
            raise ArgumentError(f"{node!r} is not of this cluster, whose nodes are {self.nodes}")
        return node


class AsyncLog(AsyncTwin[Log]):
    """`Cluster.aio.log(...)`: each method of a `Log`, as a coroutine."""

    append = twin(Log.append)
    read = twin(Log.read)
    latest = twin(Log.latest)


class AsyncCluster(AsyncTwin[Cluster]):
    """`Cluster.aio`: each blocking method of a `Cluster`, as a coroutine."""

    start = twin(Cluster.start)
    close = twin(Cluster.close)
    create_topic = twin(Cluster.create_topic)
    send = twin(Cluster.send)
    records = twin(Cluster.records)
    decode = twin(Cluster.decode)
    committed = twin(Cluster.committed)
    wait_for_records = twin(Cluster.wait_for_records)
    wait_for_lag = twin(Cluster.wait_for_lag)
    wait_for_members = twin(Cluster.wait_for_members)
    wait_until_healthy = twin(Cluster.wait_until_healthy)
    leader = twin(Cluster.leader)
    coordinator = twin(Cluster.coordinator)
    controller = twin(Cluster.controller)
    add_node = twin(Cluster.add_node)
    isolate = twin(Cluster.isolate)
    reconnect = twin(Cluster.reconnect)
    rebalance = twin(Cluster.rebalance)
    heal = twin(Cluster.heal)
    fail = twin(Cluster.fail)
    delay = twin(Cluster.delay)
    drop_response = twin(Cluster.drop_response)
    requests = twin(Cluster.requests)
    advance_clock = twin(Cluster.advance_clock)
    compact = twin(Cluster.compact)
    reset = twin(Cluster.reset)
    snapshot = twin(Cluster.snapshot)
    restore = twin(Cluster.restore)

    def log(self, topic: str, *, partition: int = 0) -> AsyncLog:
        """As `Cluster.log`, which does not block. The methods of this one are coroutines."""
        return AsyncLog(self._blocking.log(topic, partition=partition))


def _check_group(group: object) -> None:
    topics.check_text("group", group)
