"""The image in the place of Confluent's schema registry, without Docker."""

import contextlib
import json
import shlex

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from tests.support.image_programs import Scripts, command
from tests.support.key_stores import STORE_PASSWORD, copy_stores
from tests.support.processes import Process, free_ports, run
from tests.support.security import SCRAM_MODULE
from tests.support.server import Server
from tinybroker import Cluster
from tinybroker.container.registry_settings import make_registry_plan, read_registry_settings
from tinybroker.errors import TinybrokerError
from tinybroker.rpc.key_stores import read_key_store


def variables(servers, **more):
    given = {"KAFKASTORE_BOOTSTRAP_SERVERS": servers, **more}
    return {f"SCHEMA_REGISTRY_{name}": str(text) for name, text in given.items()}


@contextlib.contextmanager
def registry(directory, servers, scheme="http", **more):
    """A process that may not be ready yet, and its URL."""
    url = f"{scheme}://127.0.0.1:{free_ports(1)[0]}"
    env = variables(servers, LISTENERS=url, **more)
    with Process(command("run"), directory / "registry.log", env=env, cwd=directory) as process:
        yield process, url


def wait_for(process, words):
    process.wait_for(lambda: words in process.log, words)


@pytest.fixture
def tool(capfd):
    return lambda line, **options: Scripts("", capfd).run(shlex.split(line), **options)


def test_it_waits_for_a_broker_and_then_forwards_to_one_that_lives(tmp_path, tool):
    dead, port = free_ports(2)
    servers = f"PLAINTEXT://127.0.0.1:{dead},PLAINTEXT://127.0.0.1:{port}"
    more = {"SCHEMA_COMPATIBILITY_LEVEL": "full", "DEBUG": "true"}
    with registry(tmp_path, servers, **more) as (process, url):
        wait_for(process, "Waiting for the brokers")
        tool(f"curl -f {url}/subjects", status=7)
        with Server(tmp_path, port=port) as broker:
            tool(f"cub sr-ready 127.0.0.1 {url.rpartition(':')[2]} 60")
            wait_for(process, "Server started")
            assert run(command("tinybroker-health"), cwd=tmp_path).stdout == "healthy\n"
            client = SchemaRegistryClient({"url": url})
            assert client.register_schema("a/b-value", Schema('"string"', "AVRO")) == 1
            assert client.get_compatibility() == "FULL"
            assert json.loads(tool(f"curl {broker.bootstrap_servers}/subjects")) == ["a/b-value"]
            assert tool(f"curl -sI --fail -o /dev/null -w %{{http_code}} {url}/subjects") == "200"
            tool(f"wget --no-verbose --tries=1 --spider {url}")
            tool(f"wget -q -O - {url}/schemas/ids/9", status=8)
        assert json.loads(tool(f"curl {url}/subjects"))["error_code"] == 50003
        tool(f"curl -fsS {url}/subjects", status=22)
        assert process.terminate() == 0
        assert "SCHEMA_REGISTRY_DEBUG" in process.log and "Traceback" not in process.log


def test_only_its_own_names_and_the_allowed_pages_get_in(tmp_path, tool):
    more = {"HOST_NAME": "registry.test", "ACCESS_CONTROL_ALLOW_ORIGIN": "http://ui.test"}
    with (
        Cluster() as cluster,
        registry(tmp_path, cluster.bootstrap_servers, **more) as (process, url),
    ):
        wait_for(process, "Server started")
        put = f"""curl -i -X PUT -d '{{"compatibility": "NONE"}}' {url}/config -H"""
        for header in ("Host:other.test", "Origin:http://other.test"):
            assert "403 Forbidden" in tool(f"{put} {header}")
        assert "BACKWARD" in tool(f"curl -H Host:registry.test:8081 {url}/config")
        allowed = "Access-Control-Allow-Origin: http://ui.test"
        assert allowed in tool(f"{put} Origin:http://ui.test")
        assert allowed in tool(f"curl -if -X OPTIONS -H Origin:http://ui.test {url}/config")
        assert "NONE" in tool(f"curl {url}/config")


def test_it_logs_in_to_the_brokers_and_serves_https_to_certificates(tmp_path, tool):
    stores = copy_stores(tmp_path / "stores")
    with Cluster(tls=True, users={"registry": "secret"}) as cluster:
        java = cluster.client_config("java")
        more = {f"KAFKASTORE_{name.upper().replace('.', '_')}": text for name, text in java.items()}
        more |= {
            "SSL_KEYSTORE_LOCATION": stores / "node.p12",
            "SSL_KEYSTORE_PASSWORD": STORE_PASSWORD,
            "SSL_TRUSTSTORE_LOCATION": stores / "trust.jks",
            "SSL_CLIENT_AUTHENTICATION": "REQUIRED",
        }
        own = tmp_path / "own.pem"
        own.write_text(
            read_key_store((stores / "node.p12").read_bytes(), STORE_PASSWORD, "").identity
        )
        with registry(tmp_path, cluster.bootstrap_servers, "https", **more) as (process, url):
            wait_for(process, "Server started")
            curl = f"curl -f --cacert {stores}/ca.pem {url}/subjects"
            assert tool(f"{curl} --cert {own}") == "[]"
            tool(curl, status=7)


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("AUTHENTICATION_METHOD", "BASIC"),
        ("RESOURCE_EXTENSION_CLASS", "a.B"),
        ("LISTENERS", "8081"),
        ("SCHEMA_COMPATIBILITY_LEVEL", "sideways"),
        ("KAFKASTORE_SASL_MECHANISM", "GSSAPI"),
        ("KAFKASTORE_BOOTSTRAP_SERVERS", ""),
    ],
)
def test_what_cannot_be_honoured_is_named(variable, text):
    environ = variables("kafka:9092", **{variable: text})
    settings = read_registry_settings(environ)
    with pytest.raises(TinybrokerError) as refusal:
        make_registry_plan(settings, environ)
    assert f"SCHEMA_REGISTRY_{variable}" in settings.with_origins(str(refusal.value))


def test_a_scram_password_is_not_sent_in_the_clear():
    def plan(protocol, mechanism):
        environ = variables(
            f"{protocol}://kafka:9092",
            KAFKASTORE_SASL_MECHANISM=mechanism,
            KAFKASTORE_SASL_JAAS_CONFIG=f"{SCRAM_MODULE} required username=a password=b;",
        )
        return make_registry_plan(read_registry_settings(environ), environ)

    with pytest.raises(TinybrokerError, match=r"KAFKASTORE_SASL_MECHANISM.*in the clear"):
        plan("SASL_PLAINTEXT", "SCRAM-SHA-256")
    assert plan("SASL_SSL", "SCRAM-SHA-256").security.login == ("a", "b")
    assert plan("SASL_PLAINTEXT", "PLAIN").security.login == ("a", "b")
