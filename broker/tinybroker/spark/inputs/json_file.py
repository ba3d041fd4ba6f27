"""JSON Lines. Each line is checked, and then passed on as it was written."""

import json
from collections.abc import Iterator
from typing import NoReturn

from tinybroker.spark.inputs import dates, decoding, numbers
from tinybroker.spark.inputs.model import (
    BadRow,
    BadValueError,
    Entry,
    InputError,
    ReadOptions,
    Source,
    find_column,
)


def _refuse_constant(name: str) -> NoReturn:
    raise BadValueError(f"it is not JSON, which has no {name}")


# Numbers stay text, so that a key keeps its digits.
_decode = json.JSONDecoder(
    parse_int=str, parse_float=numbers.as_key, parse_constant=_refuse_constant
).decode


def read(source: Source, encoding: str) -> Iterator[Entry | BadRow]:
    begun = False
    for number, line in enumerate(decoding.lines(source.path, encoding), 1):
        if not (text := line.strip()):
            continue
        if not begun and (text.startswith("[") or text == "{"):
            advice = "jq -c '.[]'" if text.startswith("[") else "jq -c ."
            raise InputError(f"it is JSON, but not one object on each line; {advice} makes it so")
        begun = True
        try:
            yield _entry(number, text, source.options)
        except BadValueError as error:
            yield BadRow(number, str(error), line)


def _entry(number: int, text: str, options: ReadOptions) -> Entry:
    value = decoding.utf8(text)
    try:
        fields = _decode(text)
    except json.JSONDecodeError as error:
        raise BadValueError(f"it is not JSON: {error.msg} at column {error.colno}") from None
    except RecursionError:
        raise BadValueError("it is nested too deeply") from None
    if not isinstance(fields, dict):
        raise BadValueError("it is not a JSON object")
    key = None if options.key is None else _field(fields, options.key, options)
    timestamp_ms = None
    if options.timestamp is not None:
        timestamp_ms = dates.timestamp_ms(_field(fields, options.timestamp, options), options)
    return Entry(number, None if key is None else decoding.utf8(key), value, timestamp_ms)


def _field(fields: dict[str, object], name: str, options: ReadOptions) -> str | None:
    if name not in fields:
        names = list(fields)
        if (index := find_column(names, name)) is None:
            raise BadValueError(f"it has no field {name!r}")
        name = names[index]
    value = fields[name]
    if isinstance(value, dict | list):
        raise BadValueError(f"field {name!r} is not a single value")
    if value is None or value in options.null:
        return None
    return value if isinstance(value, str) else json.dumps(value)
