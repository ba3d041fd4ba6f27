"""An Avro schema."""

import json
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from tinybroker.schemas import json_text
from tinybroker.schemas.avro.parser import AvroParser
from tinybroker.schemas.avro.records import AvroCodec
from tinybroker.schemas.avro.resolution import AvroResolution
from tinybroker.schemas.avro.types import AvroType, AvroWriter
from tinybroker.schemas.schema import Incompatibility, InvalidSchemaError, Schema, Sides


class AvroSchema(Schema):
    """It may use every named type that its references define, whatever they are called."""

    schema_type = "AVRO"

    def __init__(self, text: str, references: Mapping[str, Self]) -> None:
        super().__init__(text, references)
        imported: dict[str, AvroType] = {}
        for other in self.reachable.values():
            imported |= other._defined
        parser = AvroParser(text, imported)
        self.root = parser.parse()
        self._defined: dict[str, AvroType] = parser.defined
        self._imported = frozenset(imported.keys() - parser.defined.keys())

    @cached_property
    def canonical(self) -> str:
        return json_text.dump(AvroWriter(set(self._imported)).write(self.root))

    @cached_property
    def normalized(self) -> str:
        return json_text.dump(AvroWriter(set(self._imported), normalize=True).write(self.root))

    def formatted(self, form: str) -> str:
        if form != "resolved":
            return self.canonical
        try:
            return json_text.dump(AvroWriter(set()).write(self.root))
        except RecursionError:
            raise InvalidSchemaError("the schema's types are nested too deeply") from None

    def incompatibilities(self, writer: Self, sides: Sides) -> Iterable[Incompatibility]:
        return AvroResolution(sides).compare(self.root, writer.root, "")

    def text_fields(self) -> list[str]:
        def is_text(type_: AvroType) -> bool:
            if type_.kind == "union":
                return all(map(is_text, type_.members))
            return type_.kind in ("string", "enum", "null")

        return [each.name for each in self.root.fields if is_text(each.type)]

    @cached_property
    def _codec(self) -> AvroCodec:
        return AvroCodec(self.root)

    def read_json(self, text: str | bytes) -> Any:
        """Avro has decimals, whose digits a float would lose."""
        return json.loads(text, parse_float=Decimal)

    def encode(self, value: Any) -> bytes:
        return self._codec.encode(value)

    def decode(self, payload: bytes) -> Any:
        return self._codec.decode(payload)
