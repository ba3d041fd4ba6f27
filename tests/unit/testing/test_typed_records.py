"""`send` with a schema, `decode`, and schemas in the failure report and in snapshots."""

import asyncio
import dataclasses
import json
from contextlib import closing
from datetime import UTC, datetime

import pydantic
import pytest

from tests.support.controls import Controls
from tests.support.registry import Rest, avro, optional, referring
from tinybroker import ArgumentError, Cluster
from tinybroker.local.snapshots import gate
from tinybroker.testing.remote.server import ControlServer
from tinybroker.testing.report import FailureReport

SCHEMAS = {
    "AVRO": avro("id"),
    "PROTOBUF": 'syntax = "proto3"; message Order { int64 id = 1; }',
    "JSON": '{"properties": {"id": {"type": "integer"}}}',
}


@pytest.fixture(scope="module")
def shared():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    shared.reset()
    return shared


def decoded(cluster, topic):
    return [cluster.decode(each) for each in cluster.records(topic)]


@dataclasses.dataclass
class Order:
    id: int


class OrderModel(pydantic.BaseModel):
    id: int


@pytest.mark.parametrize("schema_type", SCHEMAS)
def test_rows_are_framed_with_the_registered_id_and_decoded(cluster, schema_type):
    rows = [{"id": 1}, Order(2), OrderModel(id=3), None]
    cluster.send("t", rows, schema=SCHEMAS[schema_type], schema_type=schema_type, key=b"k")
    assert decoded(cluster, "t") == [{"id": 1}, {"id": 2}, {"id": 3}, None]
    assert cluster.requests("SchemaRegistry") == []
    schema_id = Rest(cluster.schema_registry_url)("GET", "/subjects/t-value/versions/1")["id"]
    assert cluster.records("t")[0].value[:5] == b"\0" + schema_id.to_bytes(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": avro("id")}, r"rows\[1\]: at /id: 'x' is no long; nothing was sent"),
        ({"schema": "{\n,"}, "the AVRO schema is invalid: line 2"),
        ({"schema": {"type": "long"}}, "must be a schema's text, not dict"),
        ({"schema": "{}", "schema_type": "XML"}, "'XML' is no schema type"),
        ({"schema_type": "JSON"}, "needs a schema"),
    ],
)
def test_a_bad_row_or_schema_registers_and_sends_nothing(cluster, options, message):
    cluster.create_topic("t")
    with pytest.raises(ArgumentError, match=message):
        cluster.send("t", [{"id": 1}, {"id": "x"}], **options)
    assert (cluster.records("t"), Rest(cluster.schema_registry_url)("GET", "/subjects")) == ([], [])


def test_the_report_decodes_records_and_names_a_refused_schema(cluster):
    cluster.send("t", [{"id": 1}], schema=avro("id"))
    cluster.send("t", [b"\0\x7f\0\0\0"])
    with pytest.raises(ArgumentError, match="READER_FIELD_MISSING_DEFAULT_VALUE at /more"):
        cluster.send("t", [{"id": 1, "more": 2}], schema=avro("id", "more"))
    with pytest.raises(ArgumentError, match="offset 1 of partition 0 of 't' cannot be decoded"):
        decoded(cluster, "t")
    text = FailureReport(cluster).text()
    assert text.startswith("Likely causes:\n  The registry refused a schema for subject 't-value'")
    assert 'offset 0: {"id":1} (schema ' in text
    assert "(cannot be decoded: the registry has no schema 2130706432)" in text


def test_the_twins_and_the_control_port_send_and_decode(cluster):
    schema = avro({"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}})
    at = datetime(2026, 1, 31, tzinfo=UTC)

    async def round_trip():
        await cluster.aio.send("t", [{"at": at}], schema=schema)
        return await cluster.aio.decode((await cluster.aio.records("t"))[0])

    assert asyncio.run(round_trip()) == {"at": at}
    with closing(ControlServer(lambda: cluster, crash_is_fatal=False)) as server:
        control = Controls(server.url)
        control("/send", topic="t", rows=[{"at": at.isoformat()}], schema=schema)
        found = [control("/decode", record=each) for each in control("/records", topic="t")]
    assert found == [{"at": at.isoformat()}] * 2


@pytest.mark.slow
def test_a_snapshot_keeps_ids_references_deletions_and_settings(tmp_path):
    paths = ["/schemas?deleted=true", "/subjects", "/config", "/config/t-value"]
    with Cluster() as source:
        rest = Rest(source.schema_registry_url)
        source.send("t", [{"id": 1}], schema=avro("id"))
        source.send("t", [{"id": 2}], schema=avro("id", optional("n")))
        rest.register("parcels", referring("t-value"))
        rest("DELETE", "/subjects/t-value/versions/2")
        rest("PUT", "/config/t-value", {"compatibility": "FULL"})
        before = [rest("GET", path) for path in paths]
        source.snapshot(tmp_path / "s")
    with Cluster(nodes=3) as target:
        rest = Rest(target.schema_registry_url)
        target.send("other", ["text"], schema=json.dumps("string"))  # it too has the id 1
        assert decoded(target, "other") == ["text"]
        target.restore(tmp_path / "s")
        assert [rest("GET", path) for path in paths] == before
        assert rest.register("new", avro("z")) == 4
        target.leader("__schema_registry").kill()
        assert decoded(target, "t") == [{"id": 1}, {"id": 2, "n": 0}]


def test_the_registry_asks_clients_to_retry_during_a_restore(cluster):
    rest, node = Rest(cluster.schema_registry_url), cluster.node(1)._local
    cluster._supervisor.run(node.call(gate.hold_clients, True))
    code = rest.error("POST", "/subjects/s/versions", {"schema": avro("id")})
    cluster._supervisor.run(node.call(gate.hold_clients, False))
    assert (code, rest("GET", "/subjects")) == (50001, [])


@pytest.mark.slow
def test_a_secured_cluster_reaches_its_own_registry():
    with Cluster(tls=True, users={"ann": "pässword"}) as cluster:
        cluster.send("t", [{"id": 1}], schema=avro("id"))
        assert decoded(cluster, "t") == [{"id": 1}]
