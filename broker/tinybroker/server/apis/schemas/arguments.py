"""What a call gives in its path, its query and its body, checked."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs
from uuid import UUID

from tinybroker.config.setting import INT_MAX, quote
from tinybroker.coordinators.schemas.changes import Placement
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.reading import LATEST, SchemaProposal
from tinybroker.coordinators.schemas.state import GLOBAL, SchemaReference
from tinybroker.schemas import MAX_REFERENCES, SCHEMA_TYPES
from tinybroker_protocol.messages import SchemaCallRequest

MAX_NAME_LENGTH = 1024  # of a subject, and of what a reference is called
MAX_METADATA_LENGTH = 64 << 10
_MAX_QUERY_FIELDS = 100
# Parsing costs by the number of values, so a large body must be large by a few strings.
_MAX_STRUCTURE_BYTES, _FREE_STRINGS = 256 << 10, 10_000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_DEFAULT_CONTEXT = ":.:"
_NUMBER = re.compile(r"-?[0-9]{1,10}")
_FORMATS = {"serialized": "PROTOBUF", "resolved": "AVRO"}


def subject_named(text: str) -> str:
    subject = text.removeprefix(_DEFAULT_CONTEXT)
    if subject.startswith((":.", ":*:")):
        problem = "tinybroker's registry has no contexts but the default one"
    elif not 0 < len(subject) <= MAX_NAME_LENGTH or not subject.isprintable():
        problem = f"a subject is 1 to {MAX_NAME_LENGTH} printable characters"
    else:
        return subject
    raise RegistryError(RegistryCode.INVALID_SUBJECT, f"Invalid subject {quote(text)}: {problem}")


class CallArguments:
    """`named` are the variable parts of the path. Whatever is wrong is a `RegistryError`."""

    def __init__(self, request: SchemaCallRequest, named: Mapping[str, str]) -> None:
        self._request = request
        self._named = named
        self.subject = subject_named(named["subject"]) if "subject" in named else GLOBAL
        try:
            self.query = parse_qs(request.query, max_num_fields=_MAX_QUERY_FIELDS, errors="strict")
        except ValueError as error:
            raise _bad_request(f"The query cannot be read: {error}") from None

    @property
    def version(self) -> int:
        text = self._named["version"]
        if text in ("latest", str(LATEST)):
            return LATEST
        if _NUMBER.fullmatch(text) and 0 < int(text) <= INT_MAX:
            return int(text)
        message = f"Invalid version {quote(text)}: it must be from 1 to {INT_MAX}, or 'latest'"
        raise RegistryError(RegistryCode.INVALID_VERSION, message)

    @property
    def id(self) -> int:
        if _NUMBER.fullmatch(text := self._named["id"]):
            return int(text)
        raise RegistryError(RegistryCode.SCHEMA_NOT_FOUND, f"Schema {quote(text)} not found")

    @property
    def guid(self) -> bytes:
        return _guid(self._named["guid"], RegistryCode.SCHEMA_NOT_FOUND)

    def text(self, name: str) -> str:
        return self.query.get(name, [""])[0]

    def flag(self, name: str) -> bool:
        if (text := self.text(name).lower()) not in ("", "true", "false"):
            raise _bad_request(f"{name} must be true or false, not {quote(text)}")
        return text == "true"

    def number(self, name: str, default: int) -> int:
        if (text := self.text(name)) and not _NUMBER.fullmatch(text):
            raise _bad_request(f"{name} must be a whole number, not {quote(text)}")
        return int(text or default)

    def format_for(self, schema_type: str) -> str | None:
        """The `format` that was asked for, if it is one of this type of schema."""
        if self.text("referenceFormat") == "qualified":
            raise _bad_request("tinybroker's registry has no contexts to qualify references with")
        if (form := self.text("format")) and form not in _FORMATS:
            raise _bad_request(f"format must be {' or '.join(_FORMATS)}, not {quote(form)}")
        return form if _FORMATS.get(form) == schema_type else None

    @property
    def subject_prefix(self) -> str:
        prefix = self.text("subjectPrefix").removeprefix(":*:").removeprefix(_DEFAULT_CONTEXT)
        return prefix and subject_named(prefix)

    @cached_property
    def body(self) -> dict[str, Any]:
        """Without its nulls."""
        data, most = self._request.body, _MAX_STRUCTURE_BYTES
        if len(data) > most and len(_STRING.sub(b"", data, _FREE_STRINGS)) > most:
            raise _bad_request(f"The body has over {most >> 10} KiB of JSON beside its strings")
        try:
            body = json.loads(data.decode())
        except RecursionError:
            raise _bad_request("The body is nested too deeply") from None
        except ValueError as error:
            raise _bad_request(f"The body is not JSON: {error}") from None
        if not isinstance(body, dict):
            raise _bad_request("The body must be a JSON object")
        return {name: value for name, value in body.items() if value is not None}

    @cached_property
    def proposal(self) -> SchemaProposal:
        body = self.body
        rules = body.get("ruleSet")
        if any(rules.values()) if isinstance(rules, dict) else rules:
            raise RegistryError(RegistryCode.INVALID_RULESET, "tinybroker's registry has no rules")
        if body.get("schemaTagsToAdd") or body.get("schemaTagsToRemove"):
            raise _invalid("tinybroker's registry does not add or remove tags")
        text, schema_type = body.get("schema"), body.get("schemaType") or "AVRO"
        if not isinstance(text, str):
            raise _invalid("the body needs `schema`, with the schema's text as a string")
        if not isinstance(schema_type, str) or schema_type not in SCHEMA_TYPES:
            raise _invalid(f"schemaType must be one of {', '.join(SCHEMA_TYPES)}")
        listed = body.get("references", [])
        if not isinstance(listed, list) or len(listed) > MAX_REFERENCES:
            raise _invalid(f"references must be a list of at most {MAX_REFERENCES}")
        references = tuple(dict.fromkeys(map(_reference, listed)))
        if len({each.name for each in references}) < len(references):
            raise _invalid("two references have the same name")
        return SchemaProposal(schema_type, text, references, _metadata(body.get("metadata", {})))

    @property
    def placement(self) -> Placement:
        """Clients send 0 or -1 for what they leave to the registry."""
        numbers = [self.body.get(name, 0) for name in ("id", "version")]
        if not all(type(each) is int and -1 <= each <= INT_MAX for each in numbers):
            raise _invalid(f"id and version must be whole numbers up to {INT_MAX}")
        schema_id, version = (each if each > 0 else None for each in numbers)
        guid = self.body.get("guid") or None
        return Placement(schema_id, version, guid and _guid(guid, RegistryCode.INVALID_SCHEMA))


def _reference(given: object) -> SchemaReference:
    match given:
        case {"name": str(name), "subject": str(subject), "version": int(version)} if (
            0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()
        ):
            return SchemaReference(name, subject_named(subject), version)
    raise _invalid("each reference needs a name, a subject and a version")


def _metadata(given: object) -> str:
    """Its one spelling, which is empty if it says nothing."""
    if not isinstance(given, dict):
        raise _invalid("metadata must be an object")
    kept = {name: value for name, value in given.items() if value}
    for name, value in kept.items():
        if name == "tags" and isinstance(value, dict):
            texts = [*value.values()]
        else:
            texts = [[*value.values()] if isinstance(value, dict) else value]
        shape = {"tags": dict, "properties": dict, "sensitive": list}.get(name)
        if type(value) is not shape or not all(
            isinstance(each, list) and all(isinstance(x, str) for x in each) for each in texts
        ):
            raise _invalid("metadata has only tags, properties and sensitive, which hold strings")
    text = json.dumps(kept, sort_keys=True) if kept else ""
    if len(text) > MAX_METADATA_LENGTH:
        message = f"The metadata is over {MAX_METADATA_LENGTH} characters"
        raise RegistryError(RegistryCode.SCHEMA_TOO_LARGE, message)
    return text


def _guid(given: object, code: RegistryCode) -> bytes:
    try:
        return UUID(given if isinstance(given, str) else "").bytes
    except ValueError:
        raise RegistryError(code, "A GUID is 32 hexadecimal digits") from None


def _invalid(problem: str) -> RegistryError:
    return RegistryError(RegistryCode.INVALID_SCHEMA, f"Invalid schema: {problem}")


def _bad_request(message: str) -> RegistryError:
    return RegistryError(RegistryCode.BAD_REQUEST, message)
