"""Finds the text of the schemas."""

import zipfile
from pathlib import Path, PurePosixPath

from tools.kafka_jars import KAFKA_VERSION, kafka_jars

OWN_SCHEMAS = Path(__file__).parent / "schemas"
KAFKA_SCHEMA_LIST = Path(__file__).parent / "kafka_schemas.txt"

_JARS = ("kafka-clients", "kafka-group-coordinator", "kafka-transaction-coordinator")


def own_schemas() -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(OWN_SCHEMAS.glob("*.json"))}


def kafka_schemas() -> dict[str, str]:
    """The schemas that the list names, from the pinned jars."""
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
    return schemas


def _request_and_response(api: str) -> list[str]:
    return [f"{api}Request", f"{api}Response"]
