"""JSON Lines, and an array of objects. Each object is checked, and passed on as it was written."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NoReturn

import pyarrow as pa

from tinybroker.spark.inputs import dates, decoding, model, numbers, records
from tinybroker.spark.inputs.model import BadValueError, Block, Constant, InputError, ReadOptions

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_INDENTATION = re.compile(r"[ \t]*[\r\n][ \t\r\n]*")  # a string cannot hold a line end
_MISSING = object()


def _refuse_constant(name: str) -> NoReturn:
    raise BadValueError(f"it is not JSON, which has no {name}")


# Numbers stay text, so that a key keeps its digits.
decode = json.JSONDecoder(
    parse_int=str, parse_float=numbers.as_key, parse_constant=_refuse_constant
).decode
_skip = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def array_blocks(text: IO[str]) -> Iterator[Block]:
    first, size = 1, 0
    items: list[tuple[int, bytes]] = []
    for line, item in _Array(text).items():
        items.append((line, decoding.as_written(item)))
        if (size := size + len(item)) > decoding.BLOCK_CHARS:
            yield _array_block(first, items)
            first, size, items = first + len(items), 0, []
    if items:
        yield _array_block(first, items)


def encode_array(block: Block, options: ReadOptions, constants: Sequence[Constant]) -> pa.Table:
    lines, items = records.unpacked(block.data).to_pydict().values()
    texts = (_INDENTATION.sub("", decoding.text_of(item)) for item in items)
    places = range(block.first, block.first + len(lines))
    return _encode(zip(places, lines, texts, strict=True), options, constants)


def encode_lines(block: Block, options: ReadOptions, constants: Sequence[Constant]) -> pa.Table:
    lines = enumerate(decoding.split_lines(decoding.text_of(block.data)), block.first)
    return _encode(
        ((n, n, text) for n, line in lines if (text := line.strip())), options, constants
    )


def single_value(
    fields: Mapping[str, object], path: str, nulls: Sequence[str], name: str
) -> str | None:
    """What `path` leads to, as text. A message calls it `name`."""
    value = _lookup(fields, path)
    if value is _MISSING:
        raise BadValueError(f"it has no field {name!r}")
    if isinstance(value, dict | list):
        raise BadValueError(f"field {name!r} is not a single value")
    if value is None or value in nulls:
        return None
    return value if isinstance(value, str) else json.dumps(value)


def _lookup(fields: object, path: str) -> object:
    """A field of that very name comes before a path through others."""
    if not isinstance(fields, dict):
        return None if fields is None else _MISSING
    if path in fields:
        return fields[path]
    names = list(fields)
    for end in (len(path), *(at for at in reversed(range(len(path))) if path[at] == ".")):
        if (index := model.find_column(names, path[:end])) is not None:
            inner = fields[names[index]]
            if (found := _lookup(inner, path[end + 1 :]) if path[end:] else inner) is not _MISSING:
                return found
    return _MISSING


def _encode(
    rows: Iterable[tuple[int, int, str]], options: ReadOptions, constants: Sequence[Constant]
) -> pa.Table:
    key, time = options.key, options.timestamp
    key_nulls, time_nulls = options.nulls_of(key or ""), options.nulls_of(time or "")
    times: dict[str | None, int] = {}

    def record(text: str) -> tuple[bytes | None, bytes, int | None]:
        decoding.utf8(text)
        fields = _object(text)
        for name, plain, field in constants:
            if name not in fields:
                text = f"{text[:-1]}{',' if fields else ''}{records.json_text(name)}:{field}}}"
                fields[name] = plain
        found = None if key is None else single_value(fields, key, key_nulls, key)
        when = None if time is None else single_value(fields, time, time_nulls, time)
        if time is not None and when not in times:
            times[when] = dates.timestamp_ms(when, options)
        return None if found is None else decoding.utf8(found), text.encode(), times.get(when)

    def row(place: int, line: int, text: str) -> tuple[object, ...]:
        try:
            return place, line, decoding.as_written(text), *record(text), None
        except BadValueError as error:
            return place, line, decoding.as_written(text), None, None, None, str(error)

    found = records.from_rows(row(*each) for each in rows)
    if any(when and dates.has_short_year(when) for when in times):
        return found.replace_schema_metadata({"note": dates.century_note(options.century_start)})
    return found


def _object(text: str) -> dict[str, object]:
    try:
        fields = decode(text)
    except json.JSONDecodeError as error:
        raise BadValueError(f"it is not JSON: {error.msg} at column {error.colno}") from None
    except RecursionError:
        raise BadValueError("it is nested too deeply") from None
    if not isinstance(fields, dict):
        raise BadValueError("it is not a JSON object")
    return fields


def _array_block(first: int, items: Sequence[tuple[int, bytes]]) -> Block:
    columns = list(zip(*items, strict=True))
    return Block(first, records.packed(pa.table(columns, names=["line", "item"])))


class _Array:
    """Finds where the items of an array end, and holds little more than one at a time."""

    def __init__(self, source: IO[str]) -> None:
        self._source = source
        self._text, self._at, self._line = "", 0, 1

    def items(self) -> Iterator[tuple[int, str]]:
        self._mark("[")
        if self._next() == "]":
            self._mark("]")
        else:
            yield self._item()
            while self._mark(",]") == ",":
                yield self._item()
        if self._next():
            self._fail("there is more after its array; JSON Lines has an object on each line")

    def _item(self) -> tuple[int, str]:
        self._next()
        while True:
            try:
                end = _skip(self._text, self._at)[1]
                if end < len(self._text) or not self._read():  # a number may go on
                    return self._line, self._take(end)
            except json.JSONDecodeError as error:
                if len(self._text) - self._at > decoding.MAX_ROW_CHARS or not self._read():
                    self._take(error.pos)
                    self._fail(f"it is not JSON: {error.msg}")
            except RecursionError:
                self._fail("it is nested too deeply")

    def _mark(self, marks: str) -> str:
        if not (found := self._next()) or found not in marks:
            self._fail(f"it is not JSON: expecting {' or '.join(map(repr, marks))}")
        return self._take(self._at + 1)

    def _next(self) -> str:
        """The character after any spaces, or none at the end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._take(space.end())
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def _take(self, end: int) -> str:
        taken, self._at = self._text[self._at : end], end
        self._line += taken.count("\n")
        return taken

    def _read(self) -> bool:
        if more := self._source.read(decoding.BLOCK_CHARS):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fail(self, problem: str) -> NoReturn:
        raise InputError(f"line {self._line}: {problem}")
