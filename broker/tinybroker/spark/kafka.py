"""The one place that tells Spark, and the producers on its executors, how to reach Kafka."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tinybroker.client import topics
from tinybroker.client.dialects import settings_for
from tinybroker.client.session import Session

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def source_options(session: Session, topic: str) -> dict[str, str]:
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


def client_config(session: Session) -> dict[str, str]:
    """For confluent-kafka's producer and consumer."""
    return {
        **settings_for("confluent-kafka", session.bootstrap_servers, session.security),
        "client.id": "tinybroker-load",
        "log_level": "0",
    }


def read_range(
    spark: "SparkSession",
    session: Session,
    topic: str,
    ends: Mapping[int, int],
) -> "DataFrame":
    """The committed records that the topic still has before `ends`."""
    starts = topics.offsets(session, topic, topics.EARLIEST, partitions=ends)
    ends = {partition: max(end, starts[partition]) for partition, end in ends.items()}
    return (
        spark.read.format("kafka")
        .options(**source_options(session, topic))
        .option("startingOffsets", json.dumps({topic: starts}))
        .option("endingOffsets", json.dumps({topic: ends}))
        .option("failOnDataLoss", "false")
        .load()
    )
