"""A topic as a table of `sql`: the fields of its values, and then the record's own columns."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f
from pyspark.sql.types import StructType

from tinybroker.spark import tables
from tinybroker.spark.results import Progress
from tinybroker.spark.typed import catalog, decoding, json_columns
from tinybroker.spark.typed.column_types import NO_COLUMNS, Naming, grown
from tinybroker.spark.typed.shapes import Shape


def topic_table(records: DataFrame, find: catalog.FindSchemas, note: Progress) -> DataFrame:
    """It reads every record, so that each column gets a type that holds all its values."""
    found, schemas = catalog.survey_with_schemas(records, {}, find, plain=True)
    decoder, typed = decoding.ValueDecoder(schemas, plain=True), bool(found.used)
    shape = Shape("struct")
    found.observed.sort()
    for each in (*catalog.shapes_in(found, schemas), found.observed):
        if each.kind == "struct":
            shape.merge(each)

    own = {name: f.col(name) for name in tables.RECORD_COLUMNS}
    if typed:
        own["error"] = f.col("parsed.error")
    case_sensitive = records.sparkSession.conf.get("spark.sql.caseSensitive") == "true"
    columns = grown(NO_COLUMNS, shape, Naming([f"_{name}" for name in own], case_sensitive))
    renamed = [each for each in columns.within() if each.name != each.key]
    for column in renamed:
        note(f"the field {column.key!r} is the column {column.name!r}")

    if found.typed_keys:
        own["key"] = decoding.decoded_key(decoder)
    if not found.binary_keys:
        own["key"] = own["key"].cast("string")
    if not typed and not found.binary_values:
        own["value"] = own["value"].cast("string")
    if columns.members and not typed and not found.other_values:  # the columns say it all
        del own["value"]

    # Spark's parser puts U+FFFD for bytes that are no text.
    if typed or renamed or _has_text(shape) or (columns.members and found.binary_values):
        records = records.withColumn("parsed", decoding.decoded(decoder, columns))
        parsed = f.col("parsed.fields")
    else:  # Spark's own parser is faster, and here it changes nothing
        schema = columns.spark_type()
        assert isinstance(schema, StructType)
        records = records.withColumn("parsed", json_columns.parsed_json(schema))
        parsed = f.col("parsed")
    fields = [parsed[each.name].alias(each.name) for each in columns.members]
    return records.select(*fields, *(column.alias(f"_{name}") for name, column in own.items()))


def _has_text(shape: Shape) -> bool:
    """Spark would put numbers into such a column by way of a double."""
    kind = shape.number_type() if shape.kind == "number" else shape.kind
    return kind == "text" or any(map(_has_text, shape.fields.values()))
