"""The columns that an archive stores of the rows of Spark's Kafka source."""

import json
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from tinybroker.errors import ArgumentError
from tinybroker.spark import tables
from tinybroker.spark.archives.state import ArchiveState, Era
from tinybroker.spark.typed import catalog, json_columns
from tinybroker.spark.typed.column_types import NO_COLUMNS, ColumnType, Naming, grown
from tinybroker.spark.typed.decoding import Schemas, ValueDecoder, decoded

ERROR, DATE = "error", "date"


def archive_rows(records: DataFrame, state: ArchiveState, era: Era) -> DataFrame:
    if era.columns is not None:
        columns = ColumnType.from_json(era.columns)
        decoder = ValueDecoder(_schemas(state, era), plain=False)
        records = records.withColumn("parsed", decoded(decoder, columns))
        fields = [f.col("parsed.fields")[each.name].alias(each.name) for each in columns.members]
        error = f.col("parsed.error")
    elif era.schema is not None:
        schema = tables.parse_schema(records.sparkSession, era.schema)
        records = records.withColumn("parsed", json_columns.parsed_json(schema))
        names = json_columns.column_names(schema, _taken(state))
        fields = [
            f.col("parsed")[field].alias(name)
            for field, name in zip(schema.names, names, strict=True)
        ]
        error = json_columns.json_error(f.col("parsed"), schema, thorough=era.thorough)
    else:
        return records.select(*tables.RECORD_COLUMNS)
    return records.select(*tables.RECORD_COLUMNS, *fields, error.alias(ERROR))


def as_asked(
    spark: Callable[[], SparkSession], state: ArchiveState, schema: str | None, decode: bool
) -> ArchiveState:
    """The state with the columns that a run asks for. An archive only ever gains columns."""
    era = state.era
    if (decode or era.columns is not None) and (schema is not None or era.schema is not None):
        raise ArgumentError("an archive takes its columns from --schema or --decode, not from both")
    if decode and era.columns is None:
        return state.with_era(era._replace(columns=_as_json(NO_COLUMNS)))
    if schema is None or schema == era.schema:
        return state.with_era(era._replace(thorough=True)) if era.schema else state
    asked = tables.parse_schema(spark(), schema)
    if era.schema and not json_columns.only_adds(tables.parse_schema(spark(), era.schema), asked):
        raise ArgumentError(
            f"the archive was begun with the schema {era.schema!r}; a later one may only add "
            "fields, and another needs a new directory"
        )
    state = state.with_era(era._replace(schema=schema, thorough=True))
    # So that a schema which Spark cannot use is not kept.
    archive_rows(spark().createDataFrame([], tables.RECORD_SCHEMA), state, state.era)
    return state


def with_schemas_of(
    records: DataFrame, state: ArchiveState, find: catalog.FindSchemas
) -> ArchiveState:
    """The state with a column for each field of the schemas that a batch uses."""
    era = state.era
    assert era.columns is not None
    found, schemas = catalog.survey_with_schemas(records, _schemas(state, era), find, plain=False)
    columns = ColumnType.from_json(era.columns)
    for shape in catalog.shapes_in(found, schemas):
        columns = grown(columns, shape, Naming(_taken(state)))
    state = state._replace(schemas={n: catalog.stored_form(each) for n, each in schemas.items()})
    return state.with_era(era._replace(columns=_as_json(columns), schemas=len(schemas)))


def _as_json(columns: ColumnType) -> list[object]:
    return list(json.loads(json.dumps(columns)))


def _schemas(state: ArchiveState, era: Era) -> Schemas:
    known = list(state.schemas.items())[: era.schemas]
    return {name: catalog.from_stored_form(stored) for name, stored in known}


def _taken(state: ArchiveState) -> tuple[str, ...]:
    return (*tables.RECORD_COLUMNS, ERROR, *[DATE] * state.by_date)
