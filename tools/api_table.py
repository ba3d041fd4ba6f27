"""Writes docs/apis.md from the handlers' table and Kafka's schemas: `python -m tools.api_table`."""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from tinybroker.config.acl_terms import title
from tinybroker.server.apis.table import BY_KEY
from tools.codegen.schema import parse_schema
from tools.kafka_jars import KAFKA_VERSION, kafka_jars

PAGE = Path(__file__).parents[1] / "docs" / "apis.md"

_TEMPLATE = """\
# Kafka's APIs

Every API that a broker of Apache Kafka {kafka_version} offers to clients, and the versions that
tinybroker serves. An API that is not served is missing from ApiVersions, so a client reports it as
unsupported. [compatibility.md](compatibility.md) lists where answers differ.

`python -m tools.api_table` generates this page.

## Served

Like Kafka, tinybroker also advertises Produce 0-2 without serving them, because older librdkafka
compresses only if it sees them. The permissions are the main ones that [ACLs](security.md) check.

| Key | API | Kafka | tinybroker | Permission |
|---:|---|---|---|---|
{served}

## Not served

| Key | API | Kafka |
|---:|---|---|
{not_served}
"""
_REQUEST_SCHEMA = re.compile(r"common/message/\w+Request\.json")
_OFFERED_BY_A_BROKER = re.compile(r'"listeners":\s*\[[^\]]*"broker"')


class KafkaApi(NamedTuple):
    key: int
    name: str
    versions: range


def kafka_apis() -> list[KafkaApi]:
    with zipfile.ZipFile(kafka_jars() / f"kafka-clients-{KAFKA_VERSION}.jar") as jar:
        texts = [jar.read(name).decode() for name in jar.namelist() if _REQUEST_SCHEMA.match(name)]
    schemas = [parse_schema(text) for text in texts if _OFFERED_BY_A_BROKER.search(text)]
    return sorted(
        KafkaApi(schema.api_key, schema.name.removesuffix("Request"), schema.versions)
        for schema in schemas
        if schema.api_key is not None
    )


def render() -> str:
    served, not_served = [], []
    for api in kafka_apis():
        row = f"| {api.key} | {api.name} | {_span(api.versions[0], api.versions[-1])} |"
        ours = BY_KEY.get(api.key)
        if ours and ours.advertised:
            needs = dict.fromkeys(f"{title(n.operation)} {title(n.resource)}" for n in ours.needs)
            versions = _span(ours.min_version, ours.max_version)
            served.append(f"{row} {versions} | {', '.join(needs)} |")
        else:
            not_served.append(row)
    return _TEMPLATE.format(
        kafka_version=KAFKA_VERSION, served="\n".join(served), not_served="\n".join(not_served)
    )


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


if __name__ == "__main__":
    PAGE.write_text(render())
