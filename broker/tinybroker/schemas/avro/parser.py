"""Avro's JSON to types, by the rules of its specification."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn

from tinybroker.schemas import json_text
from tinybroker.schemas.avro.types import PRIMITIVES, AvroField, AvroType, AvroWriter
from tinybroker.schemas.json_text import JsonPath
from tinybroker.schemas.schema import InvalidSchemaError, quoted

_NAME = re.compile(r"[^\W\d]\w*")  # as in Java, a letter of any script
_BODY = {"record": "fields", "enum": "symbols", "fixed": "size", "array": "items", "map": "values"}
_FIELD_ATTRIBUTES = ("doc", "default", "order", "aliases")
_INTEGER_BITS = {"int": 31, "long": 63}


class AvroParser:
    """Parses one text. Afterwards `defined` has the named types that the text itself defines."""

    def __init__(self, text: str, imported: dict[str, AvroType]) -> None:
        self._text = json_text.without_comments(text)
        self._imported = imported
        self._defaults: list[tuple[AvroField, JsonPath]] = []
        self._repeated: list[tuple[AvroType, JsonPath]] = []
        self._verdicts: dict[tuple[int, int], bool] = {}
        self.defined: dict[str, AvroType] = {}

    def parse(self) -> AvroType:
        root = self._type(json_text.load(self._text), "", ())
        for each, path in self._defaults:  # only now is a recursive record whole
            if not self._fits(each.type, default := each.attributes["default"]):
                problem = f"the default {quoted(default)} does not fit the type of {each.name!r}"
                self._fail(problem, path)
        for type_, path in self._repeated:
            original = self._imported[type_.name]
            if AvroWriter(set()).write(type_) != AvroWriter(set()).write(original):
                self._fail(f"a reference defines {quoted(type_.name)} differently", path)
        return root

    def _fail(self, problem: str, path: JsonPath) -> NoReturn:
        raise InvalidSchemaError(problem, json_text.line_of(self._text, path))

    def _get(self, node: dict[str, Any], key: str, expected: type, path: JsonPath) -> Any:
        if key not in node:
            self._fail(f'"{key}" is missing', path)
        if expected is not object and type(node[key]) is not expected:
            what = {str: "a string", list: "a list", int: "a whole number"}[expected]
            self._fail(f'"{key}" must be {what}, not {quoted(node[key])}', (*path, key))
        return node[key]

    def _type(self, node: Any, namespace: str, path: JsonPath) -> AvroType:
        if isinstance(node, str):
            return self._by_name(node, namespace, path)
        if isinstance(node, list):
            members = [self._type(each, namespace, (*path, i)) for i, each in enumerate(node)]
            for index, member in enumerate(members):
                if member.kind == "union":
                    self._fail("a union cannot hold a union", (*path, index))
            self._unique((member.label for member in members), "the union's type", path)
            return AvroType("union", members=members)
        if not isinstance(node, dict):
            self._fail(f"a type is a name, a list or an object, not {quoted(node)}", path)
        kind = self._get(node, "type", str, path)
        if kind in PRIMITIVES:
            return AvroType(kind, properties=_without(node, "type"))
        if kind in ("array", "map"):
            key = _BODY[kind]
            member = self._type(self._get(node, key, object, path), namespace, (*path, key))
            return AvroType(kind, members=[member], properties=_without(node, "type", key))
        if kind in ("record", "error", "enum", "fixed"):
            return self._named("record" if kind == "error" else kind, node, namespace, path)
        if kind == "object" and not path:
            self._fail("this is a JSON Schema, but its schema type is AVRO", ("type",))
        return self._by_name(kind, namespace, (*path, "type"))

    def _by_name(self, name: str, namespace: str, path: JsonPath) -> AvroType:
        if name in PRIMITIVES:
            return AvroType(name)
        candidates = (_full_name(name, namespace), name)
        found = [t[c] for c in candidates for t in (self.defined, self._imported) if c in t]
        if not found:
            self._fail(f"the type {quoted(name)} is not defined here or in a reference", path)
        return found[0]

    def _named(self, kind: str, node: dict[str, Any], namespace: str, path: JsonPath) -> AvroType:
        if node.get("namespace") is not None:
            namespace = self._get(node, "namespace", str, path)
        name = _full_name(self._get(node, "name", str, path), namespace)
        namespace, _, short = name.rpartition(".")
        self._check_name(short, (*path, "name"))
        if short in PRIMITIVES:
            self._fail(f"{short!r} is the name of a primitive type", (*path, "name"))
        if name in self.defined:
            self._fail(f"the type {quoted(name)} is defined twice", (*path, "name"))
        type_ = self.defined[name] = AvroType(kind, name)
        if name in self._imported:
            self._repeated.append((type_, path))
        type_.aliases = [_full_name(alias, namespace) for alias in self._aliases(node, path)]
        type_.doc = node["doc"] if isinstance(node.get("doc"), str) else None
        body = _BODY[kind]
        type_.properties = _without(node, "type", "name", "namespace", "doc", "aliases", body)
        content = self._get(node, body, int if kind == "fixed" else list, path)
        inner = (*path, body)
        if kind == "record":
            type_.fields = [self._field(f, namespace, (*inner, i)) for i, f in enumerate(content)]
            self._unique((each.name for each in type_.fields), "the field", inner)
        elif kind == "enum":
            for index, symbol in enumerate(content):
                self._check_name(symbol, (*inner, index))
            self._unique(content, "the symbol", inner)
            type_.symbols = content
            if "default" in node and node["default"] not in content:
                problem = f"the default {quoted(node['default'])} is not one of the symbols"
                self._fail(problem, (*path, "default"))
        elif 0 <= content < 2**31:
            type_.size = content
        else:
            self._fail(f"{quoted(content)} is not a size", inner)
        return type_

    def _field(self, node: Any, namespace: str, path: JsonPath) -> AvroField:
        if not isinstance(node, dict):
            self._fail(f"a field is an object, not {quoted(node)}", path)
        name = self._get(node, "name", str, path)
        self._check_name(name, (*path, "name"))
        type_ = self._type(self._get(node, "type", object, path), namespace, (*path, "type"))
        attributes = {"doc": node["doc"]} if isinstance(node.get("doc"), str) else {}
        if "default" in node:
            attributes["default"] = node["default"]
        if (order := str(node.get("order", "ascending")).lower()) != "ascending":
            if order not in ("descending", "ignore"):
                self._fail('"order" must be ascending, descending or ignore', (*path, "order"))
            attributes["order"] = order
        if aliases := self._aliases(node, path):
            attributes["aliases"] = aliases
        parsed = AvroField(
            name, type_, attributes, _without(node, "name", "type", *_FIELD_ATTRIBUTES)
        )
        if "default" in node:
            self._defaults.append((parsed, (*path, "default")))
        return parsed

    def _aliases(self, node: dict[str, Any], path: JsonPath) -> list[str]:
        aliases = node.get("aliases", [])
        if not isinstance(aliases, list) or not all(isinstance(each, str) for each in aliases):
            self._fail('"aliases" must be a list of names', (*path, "aliases"))
        return aliases

    def _check_name(self, name: object, path: JsonPath) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            rule = "use letters, digits and _, and no digit first"
            self._fail(f"{quoted(name)} is not a valid name: {rule}", path)

    def _unique(self, names: Iterable[str], what: str, path: JsonPath) -> None:
        seen = set()
        for index, name in enumerate(names):
            if name in seen:
                self._fail(f"{what} {quoted(name)} appears twice", (*path, index))
            seen.add(name)

    def _fits(self, type_: AvroType, value: Any) -> bool:
        """Whether `value` is a default for the type. Remembered, as unions would multiply it."""
        key = (id(type_), id(value))
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(type_, value)
        return self._verdicts[key]

    def _judge(self, type_: AvroType, value: Any) -> bool:
        match type_.kind, value:
            case "union", _:
                return any(self._fits(member, value) for member in type_.members)
            case ("null", None) | ("boolean", bool()) | ("string" | "bytes" | "fixed", str()):
                return True
            case _, bool():
                return False
            case "int" | "long", int():
                limit: int = 2 ** _INTEGER_BITS[type_.kind]
                return -limit <= value < limit
            case "float" | "double", int() | float() | "NaN" | "Infinity" | "-Infinity":
                return True
            case "enum", str():
                return value in type_.symbols
            case "array", list():
                return all(self._fits(type_.members[0], item) for item in value)
            case "map", dict():
                return all(self._fits(type_.members[0], item) for item in value.values())
            case "record", dict():
                return all(
                    self._fits(f.type, value[f.name])
                    if f.name in value
                    else "default" in f.attributes
                    for f in type_.fields
                )
        return False


def _full_name(name: str, namespace: str) -> str:
    return name.removeprefix(".") if "." in name or not namespace else f"{namespace}.{name}"


def _without(node: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in keys}
