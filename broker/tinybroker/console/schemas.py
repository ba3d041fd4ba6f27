"""The Schemas screens."""

import difflib
import json

from tinybroker.client.schema_registry import RegistryRefusal, references_of
from tinybroker.console.calls import ConsoleCall, Json
from tinybroker.console.registry import ConsoleRegistry
from tinybroker.errors import ArgumentError
from tinybroker.schemas import SCHEMA_TYPES

MAX_COMPARED_LINES = 3000  # that lie between the first and the last difference
_INVALID_SCHEMA = 42201


def listing(call: ConsoleCall) -> Json:
    registry = ConsoleRegistry(call)
    page, place = call.page(call.searched(sorted(registry.subjects()), str))
    rows = []
    for subject in page:
        try:
            latest = registry.version(subject, "latest")
        except RegistryRefusal:  # it was deleted meanwhile
            continue
        rows.append({"subject": subject} | _summary(latest))
    return place | {"rows": rows}


def describe(call: ConsoleCall) -> Json:
    registry, subject = ConsoleRegistry(call), call.text("subject")
    found = registry.version(subject, call.optional_number("version", least=1) or "latest")
    return _summary(found) | {
        "versions": registry.versions(subject),
        "compatibility": registry.compatibility(subject),
        "references": found.get("references", []),
        "text": _readable(found),
    }


def difference(call: ConsoleCall) -> Json:
    """Each line of both versions, after a "-", a "+" or a space."""
    registry, subject = ConsoleRegistry(call), call.text("subject")
    old, new = (
        _readable(registry.version(subject, call.number(side, least=1))).splitlines()
        for side in ("from", "to")
    )
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(before), len(after)) > MAX_COMPARED_LINES:
        raise ArgumentError(f"the versions differ across more than {MAX_COMPARED_LINES} lines")
    lines = [(" ", line) for line in old[:head]]
    for kind, i, j, k, m in difflib.SequenceMatcher(None, before, after).get_opcodes():
        lines += [(" " if kind == "equal" else "-", line) for line in before[i:j]]
        lines += [("+", line) for line in after[k:m] if kind != "equal"]
    return {"lines": lines + [(" ", line) for line in old[len(old) - tail :]]}


def check_draft(call: ConsoleCall) -> Json:
    """The draft has the references of the latest version. Nothing is registered."""
    registry, subject = ConsoleRegistry(call), call.text("subject")
    references = references_of(registry.version(subject, "latest"))
    schema_type = call.choice("type", SCHEMA_TYPES)
    try:
        reasons = registry.check(subject, schema_type, call.long_text("text"), references)
    except RegistryRefusal as refusal:
        if refusal.code != _INVALID_SCHEMA:
            raise
        return {"valid": False, "reasons": [str(refusal)]}
    return {"valid": True, "reasons": reasons}


def _summary(found: Json) -> Json:
    return {"type": found["schemaType"], "version": found["version"], "id": found["id"]}


def _readable(found: Json) -> str:
    text: str = found["schema"]
    if found["schemaType"] == "PROTOBUF":
        return text
    return json.dumps(json.loads(text), indent=2, ensure_ascii=False)


def _shared(old: list[str], new: list[str]) -> int:
    """How many lines both begin with."""
    unlike = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(unlike, min(len(old), len(new)))
