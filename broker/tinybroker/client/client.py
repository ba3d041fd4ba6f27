"""`connect`, `Client` and `Log`: appending and reading without a Kafka client library."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Literal, Self

from tinybroker.client import topics
from tinybroker.client.reader import Reader, Record, latest_record
from tinybroker.client.session import DEFAULT_TIMEOUT, ClientSession
from tinybroker.client.writer import ProducerRecord, Writer
from tinybroker.config.setting import LONG_MAX
from tinybroker.errors import ArgumentError

IsolationLevel = Literal["read_committed", "read_uncommitted"]
Headers = Mapping[str, bytes | None] | Iterable[tuple[str, bytes | None]]


def connect(
    bootstrap_servers: str | Sequence[str],
    *,
    timeout: float = DEFAULT_TIMEOUT,
    security: Mapping[str, object] | None = None,
) -> "Client":
    """Connect to tinybroker or Apache Kafka at "host:port[,host:port...]", or at a list of such.

    Each call retries through fail-overs for up to `timeout` seconds. `security` takes the Java
    client's settings for TLS and SASL.
    """
    session = ClientSession(bootstrap_servers, timeout=timeout, security=security)
    try:
        session.retry(f"connect to {bootstrap_servers}", lambda: session.metadata([]))
    except BaseException:
        session.close()
        raise
    return Client(session)


class Client:
    """A connection to a running cluster, made by `connect`. Threads may share it."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._writer = Writer(session)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def create_topic(
        self,
        name: str,
        *,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        """Create a topic, usable on return. What is left out takes the broker's default."""
        topics.create_topic(
            self._session,
            name,
            partitions=partitions,
            replication_factor=replication_factor,
            config=config,
        )

    def log(self, topic: str, *, partition: int = 0) -> "Log":
        """One partition of a topic. Nothing is sent until it is used."""
        topics.check_name(topic)
        topics.check_range("partition", partition, 0)
        return Log(self, topic, partition)


class Log:
    """One partition: an ordered log that is appended to and read by offset."""

    def __init__(self, client: Client, topic: str, partition: int) -> None:
        self.topic = topic
        self.partition = partition
        self._session = client._session
        self._writer = client._writer

    def __repr__(self) -> str:
        return f"Log(topic={self.topic!r}, partition={self.partition})"

    def append(
        self,
        value: bytes | None,
        *,
        key: bytes | None = None,
        headers: Headers = (),
        timestamp_ms: int | None = None,
    ) -> int:
        """Append one record, once, and return its offset when all in-sync replicas have it."""
        if timestamp_ms is not None:
            topics.check_range("timestamp_ms", timestamp_ms, 0, LONG_MAX)
        try:
            given = [
                (k, v) for k, v in (headers.items() if isinstance(headers, Mapping) else headers)
            ]
        except (TypeError, ValueError):
            raise ArgumentError(f"headers must be a dict or pairs, not {headers!r}") from None
        pairs = []
        for name, content in given:
            topics.check_text("a header's name", name)
            pairs.append((name, _as_bytes(f"header {name!r}", content)))
        record = ProducerRecord(
            _as_bytes("value", value), _as_bytes("key", key), pairs, timestamp_ms
        )
        return self._writer.append(self.topic, self.partition, [record])

    def read(
        self,
        offset: int,
        *,
        max_records: int | None = None,
        isolation_level: IsolationLevel = "read_committed",
    ) -> list[Record]:
        """The records from `offset` on that are there now, or the first `max_records` of them."""
        topics.check_range("offset", offset, 0, LONG_MAX)
        if max_records is not None:
            topics.check_range("max_records", max_records, 0, LONG_MAX)
        reader = Reader(
            self._session,
            self.topic,
            {self.partition: offset},
            committed=reads_committed(isolation_level),
        )
        return list(islice(reader.read_to_end(), max_records))

    def latest(self, *, isolation_level: IsolationLevel = "read_committed") -> Record | None:
        """The last record, or None if there is none."""
        committed = reads_committed(isolation_level)
        return latest_record(self._session, self.topic, self.partition, committed=committed)


def reads_committed(isolation_level: str) -> bool:
    if isolation_level not in ("read_committed", "read_uncommitted"):
        raise ArgumentError(
            f"isolation_level must be read_committed or read_uncommitted, not {isolation_level!r}"
        )
    return isolation_level == "read_committed"


def _as_bytes(name: str, value: object) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, bytes | bytearray | memoryview):
        raise ArgumentError(f"{name} must be bytes or None, not {type(value).__name__}")
    return bytes(value)
