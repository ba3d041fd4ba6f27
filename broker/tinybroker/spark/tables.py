"""Records as Spark's tables: their columns, and the files that hold them."""

import re
from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import ArrayType, BinaryType, DataType, MapType, StructType

from tinybroker.errors import ArgumentError
from tinybroker.spark.locations import LocalLocation, Location

RECORD_COLUMNS = ("partition", "offset", "timestamp", "key", "value", "headers")
RECORD_SCHEMA = (
    "partition int, offset long, timestamp timestamp, key binary, value binary, "
    "headers array<struct<key: string, value: binary>>"
)
# For `to_json`, which would stop at milliseconds.
TO_MICROSECONDS = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


def quoted(name: str) -> str:
    """A name as SQL spells it, whatever it holds."""
    return f"`{name.replace('`', '``')}`"


def read_parquet(
    spark: SparkSession, paths: Sequence[Path | Location], schema: StructType | str
) -> DataFrame:
    if not paths:
        return spark.createDataFrame([], schema)
    return spark.read.schema(schema).parquet(*map(unglobbed, paths))


def unglobbed(path: Path | Location) -> str:
    """The URL by which Spark's readers find just this file."""
    scheme, _, rest = (LocalLocation(path) if isinstance(path, Path) else path).url.partition("://")
    authority, slash, rest = rest.partition("/")
    escaped, count = re.subn(r"[\\*?\[\]{}]", r"\\\g<0>", rest)
    if count and ":" in escaped:  # Hadoop's globber then takes a part of it for a URL's scheme
        raise ArgumentError(
            f"Spark cannot read {str(path)!r}: a path may hold a colon, or any of *?[]{{}}\\, "
            "but not both"
        )
    return f"{scheme}://{authority}{slash}{escaped}"


def parse_schema(spark: SparkSession, ddl: str) -> StructType:
    return spark.createDataFrame([], ddl).schema


def as_cell(column: Column, type_: DataType) -> Column:
    """As text for a person. Bytes are Base64, but a header that is text is shown as that."""
    if type_.simpleString() == "array<struct<key:string,value:binary>>":
        column = f.transform(column, lambda h: f.struct(h["key"], _text_or_base64(h["value"])))
    elif isinstance(type_, BinaryType):
        return _base64(column)
    elif isinstance(type_, ArrayType | MapType | StructType) and "binary" in type_.simpleString():
        return f.to_json(column, {"ignoreNullFields": "false", **TO_MICROSECONDS})
    return column.cast("string")


def _base64(content: Column) -> Column:
    return f.translate(f.base64(content), "\r\n", "")


def _text_or_base64(content: Column) -> Column:
    text = content.cast("string")
    return f.when(text.rlike(r"[\x00\uFFFD]"), _base64(content)).otherwise(text)
