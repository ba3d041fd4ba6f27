"""The image's programs as processes, without Docker."""

import re

import pytest

from tests.support.image_programs import command
from tests.support.processes import Process, free_ports, run
from tinybroker.container import health


def variables(directory, port, **more):
    listener = f"PLAINTEXT://127.0.0.1:{port}"
    return {"KAFKA_LISTENERS": listener, "KAFKA_LOG_DIRS": str(directory / "data"), **more}


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """Runs a command beside a node, whose address stands for `@`."""
    directory, (port,) = tmp_path_factory.mktemp("container"), free_ports(1)
    env = variables(directory, port, CLUSTER_ID="ours", KAFKA_CREATE_TOPICS="first:2:1:compact")
    env["TINYBROKER_METRICS_PORT"] = "0"

    def tool(line, **options):
        line = line.replace("@", f"127.0.0.1:{port}").replace("PORT", str(port))
        return run(command(line), cwd=directory, **options)

    with Process(
        command("/etc/kafka/docker/run"), directory / "log", env=env, cwd=directory
    ) as node:
        node.wait_for(lambda: "tinybroker is ready" in node.log, "the ready line")
        assert re.search(r"\[KafkaServer id=1\] started.*Kafka Server started", node.log)
        assert "metrics on port" in node.log
        yield tool
        assert node.terminate() == 0


def test_the_first_topics_exist_once_the_node_is_healthy(tool):
    assert tool("tinybroker-health").stdout == "healthy\n"
    head, *rows = tool("kafka-topics.sh -b @ --describe --topic first").stdout.splitlines()
    assert head.endswith(
        "\tPartitionCount: 2\tReplicationFactor: 1\tConfigs: cleanup.policy=compact"
    )
    assert rows == [
        f"\tTopic: first\tPartition: {n}\tLeader: 1\tReplicas: 1\tIsr: 1" for n in (0, 1)
    ]


def test_a_node_that_does_not_listen_is_not_healthy(tmp_path):
    assert health.ask(str(tmp_path / "none")) == "the node is not ready"


def test_topics_are_created_altered_listed_and_deleted(tool):
    topics = "kafka-topics --bootstrap-server PLAINTEXT://@"
    create = f"{topics} --create --topic t1 --partitions 2 --replication-factor 1"
    assert tool(f"{create} --if-not-exists").stdout == "Created topic t1.\n"
    assert tool(f"{create} --if-not-exists").stdout == ""
    again = tool(create, check=False)
    assert again.returncode == 1 and "already exists" in again.stderr
    tool(f"{topics} --alter --topic t1 --partitions 3")
    assert "PartitionCount: 3" in tool(f"{topics} --describe --topic t.").stdout
    tool(f"{topics} --delete --topic t.*")
    assert tool(f"{topics} --list").stdout == "first\n"
    assert tool(f"{topics} --delete --topic t1", check=False).returncode == 1
    tool(f"{topics} --delete --topic t1 --if-exists")


@pytest.mark.parametrize("options", ["--list --create", "--delete", "--list --config a=b"])
def test_options_that_do_not_go_together_are_refused(tool, options):
    assert tool(f"kafka-topics -b @ {options}", check=False).returncode == 2


def test_probes_tell_whether_the_broker_is_up(tool):
    assert "(id: 1 rack: null) -> (\n\tProduce(0)" in tool("kafka-broker-api-versions -b @").stdout
    assert tool("kafka-cluster cluster-id -b @").stdout == "Cluster ID: ours\n"
    tool("cub kafka-ready -b @ 1 30")
    assert tool("cub kafka-ready -b @ 2 0.2", check=False).returncode == 1
    assert "succeeded" in tool("nc -vz 127.0.0.1 PORT").stderr
    assert tool(f"nc -z -w 5 127.0.0.1 {free_ports(1)[0]}", check=False).returncode == 1


def test_formatting_is_skipped_unless_it_would_add_a_user(tool):
    cluster_id = tool("kafka-storage random-uuid").stdout.strip()
    assert len(cluster_id) == 22
    tool(f"kafka-storage format --ignore-formatted -t {cluster_id} -c none")
    assert tool("kafka-storage format --add-scram x", check=False).returncode == 2


def test_a_topic_that_cannot_be_created_stops_the_node_with_one_line(tmp_path):
    (tmp_path / "file").write_text("max.partitions=100\n")
    env = variables(tmp_path, 0, KAFKA_CREATE_TOPICS="big:9:1")
    start = command("kafka-server-start.sh file --override max.partitions=5")
    result = run(start, env=env, cwd=tmp_path, check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "KAFKA_CREATE_TOPICS: cannot create 'big'" in result.stderr.splitlines()[-1]
