"""The calls of confluent-kafka's `SchemaRegistryClient` that no serializer makes."""

import base64

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.support.registry import Rest, avro, optional
from tinybroker import Cluster


def test_the_client_administers_a_subject():
    with Cluster() as cluster, SchemaRegistryClient({"url": cluster.schema_registry_url}) as client:
        first, second = (Schema(text, "AVRO") for text in (avro("id"), avro("id", optional("x"))))
        added = client.register_schema_full_response("s", first)
        assert client.test_compatibility("s", second)
        assert not client.test_compatibility_all_versions("s", Schema(avro("x"), "AVRO"))
        client.register_schema("s", second)
        client.clear_caches()
        assert client.get_schema_by_guid(added.guid) == client.get_schema(added.schema_id)
        assert client.get_subjects_by_schema_id(added.schema_id) == ["s"]
        assert client.get_schema_versions(added.schema_id)[0].version == 1
        assert (
            client.get_latest_version("s").version == client.lookup_schema("s", second).version == 2
        )
        assert sorted(client.get_schema_types()) == ["AVRO", "JSON", "PROTOBUF"]
        client.set_compatibility("s", "full")
        assert client.get_compatibility("s") == client.get_config("s").compatibility_level == "FULL"
        client.delete_config("s")
        assert client.update_mode("s", "READONLY") == client.delete_mode("s") == "READONLY"
        assert (client.get_global_mode(), client.get_contexts()) == ("READWRITE", ["."])
        assert client.delete_version("s", 2) == 2
        assert (client.get_versions("s"), client.get_versions("s", deleted=True)) == ([1], [1, 2])
        assert client.delete_subject("s") == [1]
        assert client.delete_subject("s", permanent=True) == [1, 2]
        with pytest.raises(SchemaRegistryError, match="40401"):
            client.get_versions("s")

        proto = Schema('syntax = "proto3"; message Order { int64 id = 1; }', "PROTOBUF")
        client.register_schema("p", proto)
        serialized = client.get_version("p", 1, fmt="serialized").schema.schema_str
        descriptor = FileDescriptorProto.FromString(base64.b64decode(serialized))
        assert descriptor.message_type[0].name == "Order"


def test_without_a_library_the_answer_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "jsonschema.py").write_text("raise ModuleNotFoundError(name='jsonschema')")
    monkeypatch.syspath_prepend(tmp_path)  # for the process that checks schemas
    with Cluster() as cluster:
        body = {"schema": "{}", "schemaType": "JSON"}
        reply = Rest(cluster.schema_registry_url).reply("POST", "/subjects/s/versions", body)
    assert reply.status == 501 and "tinybroker[registry]" in reply.body["message"]
