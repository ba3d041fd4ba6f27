"""Finds the text of the schemas."""

import json
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from tools.codegen.schema import without_comments
from tools.kafka_jars import KAFKA_VERSION, kafka_jars

OWN_SCHEMAS = Path(__file__).parent / "schemas"
KAFKA_SCHEMA_LIST = Path(__file__).parent / "kafka_schemas.txt"
ADDED_FIELDS = Path(__file__).parent / "added_fields.json"

_JARS = ("kafka-clients", "kafka-group-coordinator", "kafka-transaction-coordinator")


def own_schemas() -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(OWN_SCHEMAS.glob("*.json"))}


def kafka_schemas() -> dict[str, str]:
    """The schemas that the list names, from the pinned jars, with our own tagged fields."""
    available = {}
    for jar in _JARS:
        with zipfile.ZipFile(kafka_jars() / f"{jar}-{KAFKA_VERSION}.jar") as archive:
            for entry in map(PurePosixPath, archive.namelist()):
                if entry.match("common/message/*.json"):
                    available[entry.stem] = archive.read(str(entry)).decode()
    schemas = {}
    for line in KAFKA_SCHEMA_LIST.read_text().splitlines():
        if listed := line.partition("#")[0].strip():
            for name in [listed] if listed in available else _request_and_response(listed):
                if name not in available:
                    raise SystemExit(f"{KAFKA_SCHEMA_LIST}: Kafka has no schema {listed!r}")
                schemas[name] = available[name]
    for name, added in json.loads(ADDED_FIELDS.read_text()).items():
        schemas[name] = _with_fields(schemas[name], added)
    return schemas


def _with_fields(text: str, added: dict[str, list[object]]) -> str:
    """`added` has the new fields of each structure, by its name."""

    def extend(entry: dict[str, Any]) -> dict[str, Any]:
        if "fields" in entry:
            entry["fields"] += added.get(entry.get("type", "").removeprefix("[]"), [])
        return entry

    return json.dumps(json.loads(without_comments(text), object_hook=extend))


def _request_and_response(api: str) -> list[str]:
    return [f"{api}Request", f"{api}Response"]
