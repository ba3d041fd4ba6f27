"""The OpenAPI description of the control port."""

from pathlib import Path
from typing import Any, get_type_hints

from tinybroker.client.reader import Record
from tinybroker.local.faults import Fault, Request
from tinybroker.testing.node import Node
from tinybroker.testing.remote import URL_VARIABLE
from tinybroker.testing.remote.methods import (
    OFFSETS,
    PREFIXES,
    RemoteMethod,
    properties,
    remote_methods,
)
from tinybroker.testing.remote.shapes import Schema, schema_of

_STRING: Schema = {"type": "string"}
_INTEGER: Schema = {"type": "integer"}
_BASE64: Schema = {"type": "string", "contentEncoding": "base64"}
_TEXT_OR_NULL: Schema = {"type": ["string", "null"]}


def openapi_document(url: str | None = None) -> dict[str, Any]:
    """With `url`, it names that as its server."""
    variable = {"default": "http://127.0.0.1:0/secret", "description": f"${URL_VARIABLE}"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "The controls of a tinybroker cluster", "version": "1"},
        "servers": [{"url": url} if url else {"url": "{url}", "variables": {"url": variable}}],
        "paths": {path: {"post": _operation(each)} for path, each in remote_methods().items()},
        "components": {
            "schemas": _named_schemas(),
            "responses": {"Error": {"description": "A failure.", **_json(_named("Error"))}},
        },
    }


def _operation(method: RemoteMethod) -> dict[str, Any]:
    prefix = PREFIXES[method.owner]
    owner = method.owner.__name__.lower() if prefix else ""
    operation: dict[str, Any] = {"operationId": f"{owner}_{method.name or 'state'}".lstrip("_")}
    if method.description:
        operation["summary"] = method.description
    if "{id}" in prefix:
        operation["parameters"] = [
            {"name": "id", "in": "path", "required": True, "schema": _INTEGER}
        ]
    if method.arguments:
        required = [name for name, each in method.arguments.items() if each.required]
        fields = {
            name: each.schema if each.required else {**each.schema, "default": each.default}
            for name, each in method.arguments.items()
        }
        operation["requestBody"] = {"required": bool(required), **_json(_object(fields, required))}
    operation["responses"] = {
        "200": {"description": "The result.", **_json(_result(method.returns))},
        "default": {"$ref": "#/components/responses/Error"},
    }
    return operation


def _result(annotation: Any) -> Schema:
    known: dict[Any, Schema] = {
        each: _named(each.__name__) for each in (Node, Fault, Record, Request)
    }
    known |= {Path: _STRING, OFFSETS: {"type": "array", "items": _named("Offset")}}
    if annotation not in known and hasattr(annotation, "_fields"):
        return _fields(get_type_hints(annotation))
    schema = schema_of(annotation, known)
    if schema is None:
        raise TypeError(f"a result of type {annotation} has no form in JSON")
    return schema


def _named_schemas() -> dict[str, Schema]:
    value = {"value": _TEXT_OR_NULL, "value_base64": _BASE64}
    place = {"topic": _STRING, "partition": _INTEGER, "offset": _INTEGER}
    headers = {"type": "array", "items": _object({"key": _STRING, **value}, ["key"])}
    always = {**place, "timestamp_ms": _INTEGER, "headers": headers}
    error = {"error": _STRING, "message": _STRING}
    return {
        "Bytes": {"oneOf": [_object({"$base64": _BASE64}), _object({"$utf8": _STRING})]},
        "Node": _fields(dict(properties(Node))),
        "Fault": _fields({"id": int, "description": str, **dict(properties(Fault))}),
        "Request": _fields(get_type_hints(Request)),
        "Record": _object(
            {**always, "key": _TEXT_OR_NULL, "key_base64": _BASE64, **value}, [*always]
        ),
        "Offset": _object(place),
        "Error": _object({**error, "code": _INTEGER, "name": _STRING}, [*error]),
    }


def _fields(annotations: dict[str, Any]) -> Schema:
    return _object({name: _result(each) for name, each in annotations.items()})


def _object(fields: dict[str, Any], required: list[str] | None = None) -> Schema:
    """By default, every field is required."""
    required = [*fields] if required is None else required
    return {
        "type": "object",
        "properties": fields,
        "required": required,
        "additionalProperties": False,
    }


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Schema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
