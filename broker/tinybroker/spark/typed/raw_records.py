"""Hands records to the executors' Python as plain bytes, since pickling them takes far longer."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

from pyspark import RDD
from pyspark.serializers import NoOpSerializer
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from tinybroker.schemas.framing import RecordHeaders

RawRecord = tuple[bytes | None, bytes | None, RecordHeaders]


def framing_headers() -> Column:
    return f.expr("filter(headers, h -> h.key IN ('__key_schema_id', '__value_schema_id'))")


def raw_records(records: DataFrame) -> "RDD[RawRecord]":
    """The key, the value and the framing headers of each. On the way they are three byte arrays."""
    spark: Any = records.sparkSession
    headers = f.when(f.size("headers") > 0, f.to_json(framing_headers())).cast("binary")
    parts: Any = records.select(f.explode(f.array("key", "value", headers)))
    arrays = getattr(parts._jdf, "as")(spark._jvm.org.apache.spark.sql.Encoders.BINARY())
    rdd: RDD[bytes | None] = RDD(arrays.toJavaRDD(), spark.sparkContext, NoOpSerializer())
    return rdd.mapPartitions(_joined)


def _joined(arrays: Iterable[bytes | None]) -> Iterator[RawRecord]:
    left = iter(arrays)
    for key, value, headers in zip(left, left, left, strict=True):
        listed = json.loads(headers) if headers else ()
        yield key, value, [(h["key"], base64.b64decode(h.get("value") or "")) for h in listed]
