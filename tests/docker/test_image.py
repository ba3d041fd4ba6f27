"""One container, started by hand or by testcontainers."""

import pytest
from testcontainers.community.kafka import KafkaContainer

from tests.docker.projects import assert_round_trip, consume, produce
from tests.support.docker import IMAGE, container, docker
from tests.support.processes import free_ports, run
from tests.support.waiting import wait_until


def refusal(*options):
    result = run(["docker", "run", "--rm", *options, IMAGE], check=False)
    assert result.returncode == 1
    (line,) = (result.stdout + result.stderr).splitlines()
    return line


@pytest.fixture(scope="module")
def plain():
    with container("--publish=127.0.0.1::9092", "--read-only") as node:
        yield node.ready()


def test_without_variables_a_client_on_the_host_needs_only_the_published_port(plain):
    assert_round_trip(plain.published(9092))
    assert plain.complaints == []


def test_without_variables_another_container_is_served(plain):
    script = f"echo hello | tinybroker produce t --bootstrap {plain.ip}:9092"
    docker("run", "--rm", IMAGE, "sh", "-c", script)
    assert consume(plain.published(9092), "t") == [b"hello"]


def test_it_is_compiled_and_not_root_and_becomes_healthy(plain):
    user, version = plain.exec("id -u; tinybroker --version").stdout.splitlines()
    assert user == "1000" and version.endswith("(compiled)")
    wait_until(lambda: plain.health == "healthy")


def test_a_start_compiles_no_module(plain):
    script = "/opt/tinybroker/bin/python -v -c 'import tinybroker.container.start' 2>&1"
    loaded = [line for line in plain.exec(script).stdout.splitlines() if "code object" in line]
    assert len(loaded) > 100
    assert [line for line in loaded if not line.endswith(".pyc'")] == []


def test_the_usual_health_checks_pass(plain):
    server = "--bootstrap-server localhost:9092"
    output = plain.exec(
        f"""
        nc -z localhost 9092
        /opt/kafka/bin/kafka-topics.sh {server} --create --if-not-exists --topic made
        kafka-topics {server} --list
        kafka-broker-api-versions.sh {server}
        """
    ).stdout
    assert "\nmade\n" in output and "Produce(0)" in output


def test_sigterm_stops_it_cleanly_and_the_data_stays():
    (port,) = free_ports(1)
    with container(f"--publish=127.0.0.1:{port}:9092", KAFKA_CREATE_TOPICS="kept:2:1") as node:
        produce(node.ready().published(9092), "kept", [b"a"])
        docker("stop", "--time=60", node.name)
        assert node.inspect("{{.State.ExitCode}}") == "0"
        docker("start", node.name)
        wait_until(lambda: node.log.count("tinybroker is ready") == 2)
        assert consume(node.published(9092), "kept") == [b"a"]
        assert node.complaints == []


@pytest.mark.parametrize("kraft", [False, True])
def test_the_kafka_container_of_testcontainers_works(kraft):
    kafka = KafkaContainer("tinybroker:7.0.0").with_kraft() if kraft else KafkaContainer(IMAGE)
    with kafka:
        assert_round_trip(kafka.get_bootstrap_server())


def test_a_security_setting_that_cannot_be_honoured_stops_it():
    assert "KAFKA_SSL_CLIENTAUTH" in refusal("--env=KAFKA_SSL_CLIENTAUTH=required")


def test_an_unwritable_volume_names_the_user(tmp_path):
    tmp_path.chmod(0o755)
    line = refusal("--user=4321", f"--volume={tmp_path}:/var/lib/kafka/data")
    assert "user 4321 needs write access to '/var/lib/kafka/data'" in line


@pytest.mark.slow
def test_a_container_that_is_told_localhost_gets_advice_in_the_log():
    with container(KAFKA_ADVERTISED_LISTENERS="PLAINTEXT://localhost:9092") as node:
        address = f"--bootstrap={node.ready().ip}:9092"
        docker("run", "--rm", IMAGE, "tinybroker", "topics", "list", address)
        node.wait_for_log("on another container, is told to go to localhost:9092")


@pytest.mark.slow
def test_a_mounted_file_is_read_and_variables_override_it(tmp_path):
    file = tmp_path / "server.properties"
    file.write_text("node.id=7\nnum.partitions=2\n")
    file.chmod(0o644)
    mount = f"--volume={file}:/mnt/shared/config/server.properties:ro"
    with container(mount, "--user=4321", KAFKA_NUM_PARTITIONS=5) as node:
        topics = "kafka-topics --bootstrap-server localhost:9092 --topic t"
        output = node.ready().exec(f"{topics} --create; {topics} --describe").stdout
        assert "PartitionCount: 5" in output and "Leader: 7" in output
