"""Three clients' serializers read each other's records, while schemas evolve and disks are lost.

A client in another language is a program that takes `produce BROKERS URL`, with a list of jobs in
JSON as input, or `consume BROKERS URL COUNT TOPIC...`, which prints [topic, value] on each line.
A job is a topic, a type, a schema, the name and schema of its one reference, and a value.
"""

import json
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.support.processes import run
from tests.support.programs import go_program, node_program
from tests.support.registry import Rest
from tinybroker import Cluster

HERE = Path(__file__).parent
TOPICS = {"avro": "AVRO", "protobuf": "PROTOBUF", "json": "JSON"}
TIMEOUT_S = 60


def strings(step):
    """The text fields of an order and of its customer: each step of evolution adds one."""
    return [f"f{n}" for n in range(step + 1)]


def avro_schemas(step):
    fields = [{"name": name, "type": "string", "default": ""} for name in strings(step)]
    base = {"type": "record", "namespace": "shop"}
    order = base | {"name": "Order", "fields": [{"name": "customer", "type": "Customer"}, *fields]}
    customer = base | {"name": "Customer", "fields": fields}
    return "shop.Customer", json.dumps(customer), json.dumps(order)


def protobuf_schemas(step):
    head = 'syntax = "proto3"; package shop;'
    fields = " ".join(f"string {name} = {n};" for n, name in enumerate(strings(step), 2))
    order = (
        f'{head} import "shop/customer.proto"; message Order {{ Customer customer = 1; {fields} }}'
    )
    return "shop/customer.proto", f"{head} message Customer {{ {fields} }}", order


def json_schemas(step):
    name, fields = "customer.json", {name: {"type": "string"} for name in strings(step)}
    base = {"type": "object", "additionalProperties": False}
    customer = base | {"$id": name, "properties": fields}
    order = base | {"title": "Order", "properties": {"customer": {"$ref": name}, **fields}}
    return name, json.dumps(customer), json.dumps(order)


def order_class(step):
    """What protoc would generate from `protobuf_schemas`."""
    pool = descriptor_pool.DescriptorPool()
    for name, imports in (("Customer", []), ("Order", ["shop/customer.proto"])):
        file = FileDescriptorProto(
            name=f"shop/{name.lower()}.proto", package="shop", syntax="proto3", dependency=imports
        )
        add = file.message_type.add(name=name).field.add
        if imports:
            add(name="customer", number=1, type=Field.TYPE_MESSAGE, type_name=".shop.Customer")
        for number, each in enumerate(strings(step), 2):
            add(name=each, number=number, type=Field.TYPE_STRING)
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


def jobs_of(writer, step):
    value = dict.fromkeys(strings(step), f"{writer} é {step}")
    for topic, schemas in zip(TOPICS, (avro_schemas, protobuf_schemas, json_schemas), strict=True):
        name, inner, text = schemas(step)
        yield {
            "topic": topic,
            "type": TOPICS[topic],
            "schema": text,
            "reference": {"name": name, "schema": inner},
            "value": {"customer": value, **value},
        }


def python_serializer(registry, job, step, **config):
    if job["type"] == "PROTOBUF":  # it registers the reference by itself, and sends descriptors
        order = order_class(step)
        serialize = ProtobufSerializer(order, registry, config)
        return lambda value, context: serialize(json_format.ParseDict(value, order()), context)
    name, inner = job["reference"].values()
    version = registry.register_schema_full_response(name, Schema(inner, job["type"])).version
    schema = Schema(job["schema"], job["type"], [SchemaReference(name, name, version)])
    if job["type"] == "AVRO":
        return AvroSerializer(registry, schema, conf=config)
    return JSONSerializer(schema, registry, conf=config)


class ConfluentClient:
    def produce(self, brokers, url, jobs, step):
        producer = confluent_kafka.Producer({"bootstrap.servers": brokers})
        with SchemaRegistryClient({"url": url}) as registry:
            for job in jobs:
                context = SerializationContext(job["topic"], MessageField.VALUE)
                serialize = python_serializer(registry, job, step)
                producer.produce(job["topic"], serialize(job["value"], context))
        assert producer.flush(TIMEOUT_S) == 0

    def consume(self, brokers, url, count, step):
        with confluent_kafka.Consumer({"bootstrap.servers": brokers, "group.id": "g"}) as consumer:
            consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0) for topic in TOPICS])
            messages = consumer.consume(count, TIMEOUT_S)
        with SchemaRegistryClient({"url": url}) as registry:
            protobuf = ProtobufDeserializer(order_class(step), schema_registry_client=registry)
            readers = {
                "avro": AvroDeserializer(registry),
                "protobuf": lambda *given: json_format.MessageToDict(protobuf(*given)),
                "json": JSONDeserializer(None, schema_registry_client=registry),
            }
            contexts = {topic: SerializationContext(topic, MessageField.VALUE) for topic in TOPICS}
            return [
                [m.topic(), readers[m.topic()](m.value(), contexts[m.topic()])] for m in messages
            ]


class ProgramClient:
    def __init__(self, command):
        self._command = command

    def produce(self, brokers, url, jobs, step):
        run([*self._command, "produce", brokers, url], stdin=json.dumps(jobs))

    def consume(self, brokers, url, count, step):
        printed = run([*self._command, "consume", brokers, url, count, *TOPICS]).stdout
        return [json.loads(line) for line in printed.splitlines()]


def by_topic(pairs):
    return {topic: [value for name, value in pairs if name == topic] for topic in TOPICS}


@pytest.mark.slow
def test_clients_read_each_other_as_schemas_evolve_and_each_node_is_wiped():
    clients = {
        "confluent-kafka": ConfluentClient(),
        "franz-go": ProgramClient(go_program(HERE / "go", "registry")),
        "kafkajs": ProgramClient(node_program(HERE / "node" / "registry_client.js")),
    }
    written = []
    with Cluster(nodes=3) as cluster:
        for topic in TOPICS:
            cluster.create_topic(topic)
        for step, wiped in enumerate([None, *cluster.nodes]):
            if wiped is not None:
                wiped.kill()
                wiped.wipe()
                for topic in TOPICS:
                    cluster.leader(topic)
            up = [node.address for node in cluster.nodes if node is not wiped]
            # Each client is once the first to register a step, while the node is away.
            names = [*clients][step % 3 :] + [*clients][: step % 3]
            for name, address in zip(names, up * 2, strict=False):
                jobs = list(jobs_of(name, step))
                clients[name].produce(",".join(up), f"http://{address}", jobs, step)
                written += [(job["topic"], job["value"]) for job in jobs]
            cluster.heal()
            cluster.wait_until_healthy(timeout=TIMEOUT_S)
            url = f"http://{(wiped or cluster.node(1)).address}"
            for name, client in clients.items():
                read = client.consume(cluster.bootstrap_servers, url, len(written), step)
                assert by_topic(read) == by_topic(written), f"{name} in step {step}"
        ours = [
            (topic, cluster.decode(each)) for topic in TOPICS for each in cluster.records(topic)
        ]
        assert by_topic(ours) == by_topic(written)
        # However each client spelt a schema, it was one version with one id.
        for topic in TOPICS:
            assert Rest(url)("GET", f"/subjects/{topic}-value/versions") == [1, 2, 3, 4]
            assert len({each.value[:5] for each in cluster.records(topic)}) == 4


@pytest.mark.slow
def test_confluent_s_serializers_name_a_schema_in_a_header_and_hear_of_a_refusal():
    with Cluster() as cluster, SchemaRegistryClient({"url": cluster.schema_registry_url}) as client:
        for job in jobs_of("header", 1):
            context = SerializationContext(job["topic"], MessageField.VALUE, [])
            config = {"schema.id.serializer": header_schema_id_serializer}
            payload = python_serializer(client, job, 1, **config)(job["value"], context)
            cluster.send(job["topic"], [payload], headers=context.headers)
            assert cluster.decode(cluster.records(job["topic"])[0]) == job["value"]
        with pytest.raises(SchemaRegistryError, match="TYPE_MISMATCH"):
            AvroSerializer(client, '"long"')(1, SerializationContext("avro", MessageField.VALUE))
