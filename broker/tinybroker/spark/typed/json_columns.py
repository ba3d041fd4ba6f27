"""JSON values as the columns that a user has declared. All of it runs in the JVM."""

from collections.abc import Collection

from pyspark.sql import Column
from pyspark.sql import functions as f
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DecimalType,
    MapType,
    StringType,
    StructField,
    StructType,
)

from tinybroker.errors import ArgumentError

_MALFORMED = "__tinybroker_malformed"
_OPTIONS = {"columnNameOfCorruptRecord": _MALFORMED, "timeZone": "UTC"}
_MISFIT = "a field does not fit the schema"


def parsed_json(schema: StructType) -> Column:
    whole = StructType([*schema.fields, StructField(_MALFORMED, StringType())])
    return f.from_json(f.col("value").cast("string"), whole, _OPTIONS)


def column_names(schema: StructType, taken: Collection[str]) -> list[str]:
    """A field that has a name in `taken` gets the prefix `value_`."""
    names = [f"value_{name}" if name.lower() in taken else name for name in schema.names]
    if repeated := [name for at, name in enumerate(names) if name in names[:at]]:
        raise ArgumentError(f"two columns would be named {repeated[0]!r}")
    return names


def json_error(parsed: Column, schema: StructType, *, thorough: bool) -> Column:
    """Why the columns are not all of the value.

    Without `thorough` it overlooks nested fields and rounded decimals, as older archives did.
    """
    text = f.col("value").cast("string")
    present = f.json_object_keys(text)
    unknown = f.array_except(present, f.array(*map(f.lit, schema.names)))
    misfit = parsed[_MALFORMED].isNotNull()
    if thorough and (inner := _lost_in_fields(text, schema, "")) is not None:
        misfit |= f.exists(inner, lambda each: each.isNull())
        unknown = f.array_union(unknown, inner)
    return (
        f.when(text.isNull(), f.lit(None))
        .when(present.isNull(), "not a JSON object")
        .when(misfit, _MISFIT)
        .when(
            f.size(unknown) > 0, f.concat(f.lit("not in the schema: "), f.array_join(unknown, ", "))
        )
    )


def only_adds(before: DataType, after: DataType) -> bool:
    """Whether `after` has every field of `before`, at any depth, with the same type."""
    match before, after:
        case StructType() as old, StructType() as new:
            types = {each.name: each.dataType for each in new}
            return all(e.name in types and only_adds(e.dataType, types[e.name]) for e in old)
        case ArrayType(elementType=old_items), ArrayType(elementType=new_items):
            return only_adds(old_items, new_items)
        case MapType() as old_map, MapType() as new_map if old_map.keyType == new_map.keyType:
            return only_adds(old_map.valueType, new_map.valueType)
    return before == after


def _lost(text: Column, type_: DataType, path: str) -> Column | None:
    """What `from_json` drops in silence: the path of each field, and null for each rounding.

    None if the type cannot lose anything.
    """
    if isinstance(type_, DecimalType):
        rounded = _double(text) != _double(text, type_)
        return _or_empty(f.when(rounded, f.array(f.lit(None).cast("string"))))
    if isinstance(type_, StructType):
        unknown = f.array_except(f.json_object_keys(text), f.array(*map(f.lit, type_.names)))
        own = _or_empty(f.transform(unknown, lambda name: f.concat(f.lit(f"{path}."), name)))
        inner = _lost_in_fields(text, type_, f"{path}.")
        return own if inner is None else f.concat(own, inner)
    if isinstance(type_, ArrayType):
        items, item_type = f.from_json(text, "array<string>"), type_.elementType
    elif isinstance(type_, MapType):
        items, item_type = f.map_values(f.from_json(text, "map<string, string>")), type_.valueType
    else:
        return None
    if _lost(text, item_type, path) is None:
        return None
    each_item = f.transform(items, lambda each: _or_empty(_lost(each, item_type, path)))
    return _or_empty(f.flatten(each_item))


def _lost_in_fields(text: Column, schema: StructType, prefix: str) -> Column | None:
    as_texts = StructType([StructField(each.name, StringType()) for each in schema])
    members = f.from_json(text, as_texts)
    found = [_lost(members[each.name], each.dataType, prefix + each.name) for each in schema]
    present = [each for each in found if each is not None]
    return f.concat(*present) if present else None


def _double(text: Column, through: DecimalType | None = None) -> Column:
    """Null, and no failure, for what is no such number."""
    schema = ArrayType(through) if through else "array<double>"
    return f.get(f.from_json(f.concat(f.lit("["), text, f.lit("]")), schema), 0).cast("double")


def _or_empty(paths: Column | None) -> Column:
    empty = f.array().cast("array<string>")
    return empty if paths is None else f.coalesce(paths, empty)
