"""The one place that tells Spark, and the producers on its executors, how to reach Kafka."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from tinybroker.client import topics
from tinybroker.client.dialects import settings_for
from tinybroker.client.session import ClientSession
from tinybroker.errors import TinybrokerError
from tinybroker.spark.failures import one_line

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Spark counts microseconds in 64 bits.
_LATEST_TIMESTAMP_MS = (2**63 - 1) // 1000
_OVERFLOW = re.compile(r"long overflow|MALFORMED_RECORD_TIMESTAMP")


def source_options(session: ClientSession, topic: str) -> dict[str, str]:
    """For Spark's Kafka source."""
    return {
        **settings_for("spark", session.bootstrap_servers, session.security),
        "kafka.isolation.level": "read_committed",
        "kafka.allow.auto.create.topics": "false",
        # Spark asks for two offsets after every poll, behind a Fetch that may be waiting.
        "kafka.max.poll.records": "20000",
        "kafka.fetch.max.wait.ms": "10",
        "subscribe": topic,
        "includeHeaders": "true",
    }


def client_config(session: ClientSession) -> dict[str, str]:
    """For confluent-kafka's producer and consumer."""
    return {
        **settings_for("confluent-kafka", session.bootstrap_servers, session.security),
        "client.id": "tinybroker-load",
        "log_level": "0",
    }


def read_range(
    spark: "SparkSession",
    session: ClientSession,
    topic: str,
    ends: Mapping[int, int],
    since: Mapping[int, int] | None = None,
) -> "DataFrame":
    """The committed records that the topic still has before `ends`, and from `since` on."""
    starts = topics.offsets(session, topic, topics.EARLIEST, partitions=ends)
    starts = {
        partition: max(at, (since or {}).get(partition, 0)) for partition, at in starts.items()
    }
    ends = {partition: max(end, starts[partition]) for partition, end in ends.items()}
    return (
        spark.read.format("kafka")
        .options(**source_options(session, topic))
        .option("startingOffsets", json.dumps({topic: starts}))
        .option("endingOffsets", json.dumps({topic: ends}))
        .option("failOnDataLoss", "false")
        .load()
    )


@contextlib.contextmanager
def reading(what: str, session: ClientSession, names: Iterable[str]) -> Iterator[None]:
    """As `one_line`, and it names a record of these topics that Spark's source cannot take."""
    try:
        with one_line(what):
            yield
    except TinybrokerError as error:
        for topic in names if _OVERFLOW.search(str(error)) else ():
            too_late = topics.offsets(session, topic, _LATEST_TIMESTAMP_MS + 1)
            for partition, offset in too_late.items():
                if offset >= 0:
                    raise TinybrokerError(
                        f"could not {what}: the timestamp at offset {offset} of partition "
                        f"{partition} of {topic!r} is too large for Spark; its producer has "
                        "probably given nanoseconds, where Kafka takes milliseconds"
                    ) from error
        raise
