"""The base of every generated class."""

from operator import attrgetter
from typing import Any, ClassVar, dataclass_transform

from tinybroker_protocol.codec.fields import FRESH, FieldSpec
from tinybroker_protocol.codec.source import Source


@dataclass_transform(kw_only_default=True)
class _StructureType(type):
    """Turns the fields in a class body into slots and a table. Far cheaper than a dataclass."""

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> "_StructureType":
        fields = {key: value for key, value in body.items() if isinstance(value, FieldSpec)}
        for key, field in fields.items():
            field.name = key
            del body[key]
        body["__slots__"] = tuple(fields)
        if fields:
            body["FIELDS"] = tuple(fields.values())
            body["_values_of"] = attrgetter(*fields)
        return super().__new__(cls, name, bases, body)


class Structure(metaclass=_StructureType):
    """Named fields, given by keyword, each with its schema's default."""

    FIELDS: ClassVar[tuple[FieldSpec, ...]] = ()
    _values_of: ClassVar["attrgetter[object]"] = attrgetter("FIELDS")

    def __init__(self, **values: Any) -> None:
        # Runs once for a class: most are never instantiated, and compiling is the costly part.
        initialise = _build_init(type(self))
        type(self).__init__ = initialise  # type: ignore[method-assign]
        initialise(self, **values)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._values_of(self) == self._values_of(other)

    def __repr__(self) -> str:
        values = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in self.FIELDS)
        return f"{type(self).__name__}({values})"


def _build_init(structure: type[Structure]) -> Any:
    fields = structure.FIELDS
    keywords = [f"{f.name}={'FRESH' if f.default is FRESH else repr(f.default)}" for f in fields]
    parameters = ", ".join(["self", "*", *keywords]) if fields else "self"
    source = Source(structure.__name__, parameters, {"FRESH": FRESH})
    for field in fields:
        value = field.name
        if field.default is FRESH:
            value = f"{source.default_of(field)} if {value} is FRESH else {value}"
        source.line(f"self.{field.name} = {value}")
    initialise = source.build()
    initialise.__qualname__ = structure.__name__
    return initialise
