"""Records as Spark's tables: their columns, and the typed columns of a JSON value."""

import re
from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import StringType, StructField, StructType

from tinybroker.client.errors import ArgumentError

RECORD_COLUMNS = ("partition", "offset", "timestamp", "key", "value", "headers")
RECORD_SCHEMA = (
    "partition int, offset long, timestamp timestamp, key binary, value binary, "
    "headers array<struct<key: string, value: binary>>"
)
MALFORMED = "__tinybroker_malformed"
JSON_OPTIONS = {"columnNameOfCorruptRecord": MALFORMED, "timeZone": "UTC"}

_ERROR = "error"


def quoted(name: str) -> str:
    """A name as SQL spells it, whatever it holds."""
    return f"`{name.replace('`', '``')}`"


def read_parquet(spark: SparkSession, paths: Sequence[Path], schema: StructType | str) -> DataFrame:
    if not paths:
        return spark.createDataFrame([], schema)
    unglobbed = (re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path.absolute())) for path in paths)
    return spark.read.schema(schema).parquet(*(f"file://{path}" for path in unglobbed))


def parse_schema(spark: SparkSession, ddl: str) -> StructType:
    return spark.createDataFrame([], ddl).schema


def with_json_fields(
    records: DataFrame, schema: StructType, taken: Sequence[str]
) -> tuple[DataFrame, list[Column], Column]:
    """The records with their parsed value, its fields, and whether it did not fit `schema`.

    A field that has a name in `taken` gets the prefix `value_`.
    """
    whole = StructType([*schema.fields, StructField(MALFORMED, StringType())])
    parsed = f.from_json(f.col("value").cast("string"), whole, JSON_OPTIONS)
    names = [f"value_{name}" if name.lower() in taken else name for name in schema.names]
    if repeated := [name for at, name in enumerate(names) if name in names[:at]]:
        raise ArgumentError(f"two columns would be named {repeated[0]!r}")
    fields = [
        f.col("parsed").getField(field).alias(name)
        for field, name in zip(schema.names, names, strict=True)
    ]
    return records.withColumn("parsed", parsed), fields, f.col("parsed")[MALFORMED].isNotNull()


def archive_rows(records: DataFrame, schema: StructType | None) -> DataFrame:
    """What an archive stores of the rows of Spark's Kafka source."""
    if schema is None:
        return records.select(*RECORD_COLUMNS)
    parsed, fields, malformed = with_json_fields(records, schema, (*RECORD_COLUMNS, _ERROR))
    present = f.json_object_keys(f.col("value").cast("string"))
    unknown = f.array_except(present, f.array(*map(f.lit, schema.names)))
    error = (
        f.when(f.col("value").isNull(), f.lit(None))
        .when(present.isNull(), "not a JSON object")
        .when(malformed, "a field does not fit the schema")
        .when(
            f.size(unknown) > 0, f.concat(f.lit("not in the schema: "), f.array_join(unknown, ", "))
        )
    )
    return parsed.select(*RECORD_COLUMNS, *fields, error.alias(_ERROR))
