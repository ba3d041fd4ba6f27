"""Records of confluent-kafka's serializers, read by `sql` and `archive`."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.type.money_pb2 import Money

from tests.support.names import unique_name
from tests.support.processes import free_ports
from tests.support.registry import avro
from tinybroker import Cluster, TinybrokerError
from tinybroker.spark import Audit, archive, audit, sql

pytestmark = pytest.mark.kafka(topics={"t": 1})

AMOUNT = {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}
FIRST = avro("id", {"name": "amt", "type": AMOUNT})
AT = {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}, "default": 0}
SECOND = avro("id", {"name": "amt", "type": AMOUNT}, AT)
MUCH, MOMENT = Decimal("12345678901234567.89"), datetime(2024, 1, 2, 0, 0, 0, 1, UTC)


def registry_of(cluster):
    return SchemaRegistryClient({"url": f"http://{cluster.nodes[0].address}"})


def send(cluster, serializer, value, *, subject="t", key=None):
    headers = []
    content = serializer(value, SerializationContext(subject, "value", headers))
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers})
    producer.produce("t", content, key, headers=headers)
    assert producer.flush(60) == 0
    return content


def test_sql_decodes_each_record_by_its_own_schema(spark, kafka_cluster, where):
    registry = registry_of(kafka_cluster)
    key = AvroSerializer(registry, '"string"')("k", SerializationContext("t", "key"))
    raw = send(kafka_cluster, AvroSerializer(registry, FIRST), {"id": 1, "amt": MUCH}, key=key)
    in_header = AvroSerializer(
        registry, SECOND, conf={"schema.id.serializer": header_schema_id_serializer}
    )
    send(kafka_cluster, in_header, {"id": 2, "amt": Decimal("0.01"), "at": MOMENT})
    send(kafka_cluster, ProtobufSerializer(Money, registry), Money(units=3), subject="p")
    document = json.dumps({"title": "J", "properties": {"id": {"type": "integer"}}})
    send(kafka_cluster, JSONSerializer(document, registry), {"id": 4}, subject="j")
    kafka_cluster.send("t", [b'{"id": 5}', b"\xff"])
    query = (
        "SELECT id, amt, unix_micros(at) % 10, units, _key, _error, _value FROM t ORDER BY _offset"
    )
    rows = sql(spark, query, **where).collect()
    assert [row[:-1] for row in rows] == [
        (1, MUCH, None, None, "k", None),
        (2, Decimal("0.01"), 1, None, None, None),
        (None, None, None, 3, None, None),
        (4, None, None, None, None, None),
        (5, None, None, None, None, None),
        (None, None, None, None, None, "it names no schema, and is not a JSON object"),
    ]
    assert rows[0]["_value"] == raw


def test_an_archive_gains_columns_and_is_audited_without_the_registry(
    spark, kafka_cluster, where, tmp_path
):
    with Cluster() as other:
        registry = registry_of(other)
        options = {"schema_registry": f"http://{other.nodes[0].address}", **where}
        send(kafka_cluster, AvroSerializer(registry, FIRST), {"id": 1, "amt": MUCH})
        assert archive(spark, "t", tmp_path, decode=True, **options).errors == 0
        send(kafka_cluster, AvroSerializer(registry, SECOND), {"id": 2, "amt": MUCH, "at": MOMENT})
        kafka_cluster.send("t", [b"plain"])
        assert archive(spark, "t", tmp_path, **options).errors == 1
    stored = spark.read.option("mergeSchema", True).parquet(str(tmp_path)).orderBy("offset")
    rows = stored.selectExpr("id", "amt", "unix_micros(at) % 10", "error").collect()
    assert list(map(tuple, rows)) == [
        (1, MUCH, None, None),
        (2, MUCH, 1, None),
        (None, None, None, "it names no schema"),
    ]
    assert audit(spark, "t", tmp_path, **where) == Audit(3, 0, {}, [])


@pytest.mark.slow
def test_a_registry_that_is_down_stops_an_archive_before_it_commits(
    spark, kafka_cluster, where, tmp_path
):
    send(kafka_cluster, AvroSerializer(registry_of(kafka_cluster), FIRST), {"id": 1, "amt": MUCH})
    options = {"schema_registry": f"http://127.0.0.1:{free_ports(1)[0]}", "timeout": 5, **where}
    with pytest.raises(TinybrokerError, match=r"could not get schema 1: .*refused"):
        archive(spark, "t", tmp_path, decode=True, **options)
    with pytest.raises(TinybrokerError, match=r"could not get schema 1: .*refused"):
        sql(spark, "SELECT * FROM t", **options)
    archived = archive(spark, "t", tmp_path, **where)
    assert (*archived, archived.errors) == (1, 1, 0)


@pytest.mark.slow
def test_without_a_registry_sql_says_so_and_keeps_the_bytes(spark, apache_kafka_address):
    topic, said = unique_name("framed"), []
    producer = Producer({"bootstrap.servers": apache_kafka_address})
    producer.produce(topic, b"\0\0\0\0\1\2")
    assert producer.flush(60) == 0
    options = {"bootstrap_servers": apache_kafka_address, "progress": said.append}
    assert sql(spark, f"SELECT _value FROM `{topic}`", **options).first()[0] == b"\0\0\0\0\1\2"
    assert "serves no schema registry; name one with --schema-registry" in said[-1]


def test_kafka_spark_has_from_avro(spark):
    from pyspark.sql.avro.functions import from_avro

    rows = spark.sql("SELECT X'0E' AS value").select(from_avro("value", avro("id"))["id"])
    assert rows.first()[0] == 7
