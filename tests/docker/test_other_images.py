"""Compose files for the Apache, Confluent and Bitnami images, with only `image:` changed."""

import re
import shutil
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from tests.docker.projects import assert_round_trip, consume, produce, started
from tests.support.docker import IMAGE
from tests.support.key_stores import KEY_PASSWORD, STORE_PASSWORD, copy_stores
from tests.support.waiting import wait_until

STYLES = Path(__file__).with_name("styles")


def with_our_image(style, scratch):
    file = shutil.copytree(STYLES, scratch / "project", dirs_exist_ok=True) / f"{style}.yaml"
    text, changes = re.subn(r"(?m)(?<= image: ).*$", IMAGE, file.read_text())
    assert changes
    file.write_text(text)
    return started(file, scratch)


def login(user, password, mechanism="PLAIN"):
    return {
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": mechanism,
        "sasl_plain_username": user,
        "sasl_plain_password": password,
    }


def describe(project, service, topic, options):
    return project[service].exec(f"kafka-topics --describe --topic {topic} {options}").stdout


@pytest.mark.slow
def test_apache_with_one_node(tmp_path):
    with with_our_image("apache-one", tmp_path) as project:
        assert_round_trip(project.addresses[0])
        identity = project.from_a_container("kafka-cluster.sh cluster-id -b broker:19092")
        assert identity == "Cluster ID: 4L6g3nShT-eMCtK--X86sw"


@pytest.mark.slow
def test_apache_with_three_controllers_and_three_brokers(tmp_path):
    with with_our_image("apache-three", tmp_path) as project:
        assert_round_trip(project.addresses, "before")
        project("kill", "controller-1")
        assert_round_trip(project.addresses, "after")
        described = describe(project, "broker-1", "after", "--bootstrap-server broker-2:19092")
        replicas = re.findall(r"Replicas: (\S+)", described)
        assert [sorted(each.split(",")) for each in replicas] == [["4", "5", "6"]] * 3


@pytest.mark.slow
def test_confluent_with_one_node_and_zookeeper_left_over(tmp_path):
    with with_our_image("confluent-one", tmp_path) as project:
        wait_until(lambda: "Created topic payments." in project["topics"].log)
        assert_round_trip(project.addresses[0], "payments")
        log = project["kafka"].log
        assert "will not find each other" in log and "KAFKA_CONTROLLER_QUORUM_VOTERS" in log
        (ignored,) = [line for line in log.splitlines() if "KAFKA_JMX_PORT" in line]
        assert "KAFKA_HEAP_OPTS" in ignored and "KAFKA_ZOOKEEPER_CONNECT" in ignored


@pytest.mark.slow
def test_confluent_with_three_nodes_and_a_jaas_file(tmp_path):
    with with_our_image("confluent-three", tmp_path) as project:
        assert_round_trip(project.addresses, "t", **login("app", "app-secret"))
        options = "--bootstrap-server kafka-2:29092 --command-config /etc/kafka/admin.properties"
        assert re.search(r"Isr: \d,\d,\d", describe(project, "kafka-1", "t", options))


def test_bitnami_with_one_node_and_sasl(tmp_path):
    with with_our_image("bitnami-one", tmp_path) as project:
        produce(project.addresses[0], "t", [b"kept"], **login("ada", "first"))
        project("rm", "--stop", "--force", "--volumes")  # all but the named one
        project.compose.start()
        grace = login("grace", "second", "SCRAM-SHA-256")
        assert consume(project.addresses[0], "t", **grace) == [b"kept"]
        wrong = project["kafka"].exec(
            "printf 'security.protocol=SASL_PLAINTEXT\nsasl.username=ada\nsasl.password=second' >c"
            "; kafka-topics.sh --list --bootstrap-server localhost:9094 --command-config c",
            check=False,
        )
        assert wrong.returncode == 1 and "uthentication" in wrong.stderr


@pytest.mark.slow
def test_bitnami_with_three_nodes(tmp_path):
    with with_our_image("bitnami-three", tmp_path) as project:
        assert_round_trip(project.addresses, "events")
        described = describe(project, "kafka-0", "events", "--bootstrap-server kafka-1:9092")
        assert "PartitionCount: 4\tReplicationFactor: 3" in described
        assert "bitnami" in project["kafka-2"].log


def with_stores(style, scratch):
    secrets = scratch / "project" / "secrets"
    secrets.mkdir(parents=True)
    (secrets / "store-password").write_text(f"{STORE_PASSWORD}\n")
    (secrets / "key-password").write_text(f"{KEY_PASSWORD}\n", "utf-8")
    tls = {"security_protocol": "SASL_SSL", "ssl_cafile": str(copy_stores(secrets) / "ca.pem")}
    return with_our_image(style, scratch), tls


@pytest.mark.slow
def test_confluent_with_key_stores_and_an_init_container(tmp_path):
    starting, tls = with_stores("confluent-tls", tmp_path)
    with starting as project:
        log = project["init"].wait_for_log("CURRENT-OFFSET").log
        assert "\nada\n" in log
        app = login("app", "app-secret", "SCRAM-SHA-512") | tls
        assert consume(project.addresses[0], "users", **app) == [b"ada"]
        assert "Ignoring KAFKA_TOPIC_USERS" in project["kafka"].log


@pytest.mark.slow
def test_bitnami_with_key_stores_and_a_jaas_file(tmp_path):
    starting, tls = with_stores("bitnami-tls", tmp_path)
    with starting as project:
        assert_round_trip(project.addresses[0], **login("app", "app-secret") | tls)


@pytest.mark.slow
def test_confluent_with_a_schema_registry(tmp_path):
    with with_our_image("confluent-registry", tmp_path) as project:
        broker, registry = (
            SchemaRegistryClient({"url": f"http://{at}"}) for at in project.addresses[:2]
        )
        assert registry.register_schema("orders-value", Schema('"string"', "AVRO")) == 1
        assert broker.get_subjects() == ["orders-value"]
        assert (
            project["schema-registry"].exec("tinybroker-health; ls /var/lib/kafka/data").stdout
            == "healthy\n"
        )
