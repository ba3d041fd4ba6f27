"""The scripts that init containers run. `tests/compat/tools` compares them with Kafka's."""

import pytest
from kafka import KafkaConsumer

from tests.support.image_programs import Scripts, command
from tests.support.names import unique_name
from tests.support.processes import Process
from tests.support.security import ACLS_ON, PLAIN_MODULE
from tests.support.waiting import wait_until
from tinybroker import Cluster, connect
from tinybroker.client.session import ClientSession
from tinybroker.client.writer import ProducerRecord, Writer


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def script(cluster, capfd):
    return Scripts(cluster.bootstrap_servers, capfd)


@pytest.fixture
def topic():
    return unique_name("scripts")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_come_back_however_they_were_saved(script, topic, encoding):
    lines = "é\r\n\r\n" + "x" * 20_000 + "\r\nlast"
    tuning = "--sync --request-required-acks 1 --compression-codec --producer-property acks=1"
    script(f"console-producer --topic {topic} {tuning}", stdin=lines.encode(encoding))
    read = script(f"console-consumer --topic {topic} --from-beginning --timeout-ms 1")
    assert read == lines.replace("\r", "") + "\n"


def test_a_line_without_its_key_stops_the_producer_after_those_before(script, topic):
    keyed = f"console-producer --topic {topic} --property parse.key=true"
    failure = script(keyed, stdin="k\ta\nsecret\nk\tb\n", status=1)
    assert "No key separator found on line number 2; records written: 1" in failure
    script(f"{keyed} --property ignore.error=true", stdin="c\n")
    read = f"console-consumer --include {topic} --from-beginning --max-messages 2"
    assert script(f"{read} --property print.key=true") == "k\ta\nnull\tc\n"


def test_a_group_goes_on_from_the_last_record_that_was_printed(script, topic):
    script(f"console-producer --topic {topic}", stdin="a\nb\nc\n")
    read = f"console-consumer --topic {topic} --group {topic} --from-beginning --max-messages 1"
    uncommitted = f"{read} --consumer-property enable.auto.commit=false"
    assert [script(each) for each in (read, uncommitted, read)] == ["a\n", "b\n", "b\n"]
    assert script(f"console-consumer --topic {topic} --timeout-ms 1") == ""


def test_a_consumer_shares_its_group_and_leaves_it_on_sigterm(cluster, script, topic, tmp_path):
    cluster.create_topic(topic, partitions=3)
    servers = cluster.bootstrap_servers
    line = f"kafka-console-consumer --bootstrap-server {servers} --topic {topic} --group {topic}"
    other = KafkaConsumer(topic, bootstrap_servers=servers, group_id=topic)
    with Process(command(f"{line} --from-beginning"), tmp_path / "log") as ours:
        cluster.send(topic, [b"first"])
        ours.wait_for(lambda: "first" in ours.log, "the record")
        wait_until(lambda: other.poll(100) is None or len(other.assignment()) in (1, 2))
        reset = (
            f"consumer-groups --group {topic} --reset-offsets --to-latest --all-topics --execute"
        )
        assert "inactive" in script(reset, status=1)
        ours.terminate()
        assert "Processed a total of 1 messages" in ours.log
    members = script(f"consumer-groups --group {topic} --describe --members")
    other.close()
    assert "tinybroker" not in members and "kafka-python" in members


def test_offsets_move_by_time(cluster, script, topic):
    with ClientSession(cluster.bootstrap_servers) as session:
        records = [ProducerRecord(b"", timestamp_ms=at) for at in (1_000, 3_600_000, None)]
        Writer(session).append(topic, 0, records)
    reset = f"consumer-groups --group {topic} --reset-offsets --topic {topic} --export --dry-run"
    moves = ("--to-datetime 1970-01-01T00:30:00.000", "--by-duration P1DT2H", "--to-offset 99")
    assert [script(f"{reset} {move}") for move in moves] == [f"{topic},0,{n}\n" for n in (1, 2, 3)]


@pytest.mark.parametrize(
    "line",
    [
        "console-consumer",
        "console-consumer --topic t --offset 1",
        "console-consumer --topic t --partition 0 --group g",
        "console-consumer --topic t --formatter a.B",
        "consumer-groups --describe",
        "consumer-groups --group g --reset-offsets --all-topics",
        "configs --alter --entity-type topics --add-config a=b",
        "configs --alter --topic t --add-config cleanup.policy=compact,delete",
        "configs --alter --client c --add-config SCRAM-SHA-256=[password=a]",
        "configs --alter --user u --add-config SCRAM-SHA-256=[hunter2]",
        "acls --add --topic t",
        "acls --add --topic t --allow-principal User:a --operation Fly",
        "acls --add --topic t --allow-principal User:a --consumer",
    ],
)
def test_options_that_do_not_go_together_are_refused(script, line):
    message = script(line, status=2)
    assert "Error: " in message and "hunter2" not in message


def test_an_init_container_makes_a_user_who_can_then_work(capfd, tmp_path, monkeypatch):
    settings = {**ACLS_ON, "super.users": "User:admin"}
    with Cluster(users={"admin": "a"}, broker_config=settings) as cluster:
        script, options = Scripts(cluster.bootstrap_servers, capfd), tmp_path / "client.properties"
        options.write_text("security.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=kafka\n")
        jaas = tmp_path / "jaas"
        jaas.write_text(f"KafkaClient {{ {PLAIN_MODULE} required username=admin password=a; }};")
        monkeypatch.setenv("KAFKA_OPTS", f"-Djava.security.auth.login.config={jaas}")
        admin = f"--command-config {options}"
        credential = "SCRAM-SHA-512=[iterations=8192,password=b=,c]"
        script(f"configs {admin} --alter --user app --add-config {credential}")
        script(f"acls {admin} --add --allow-principal User:app --producer --topic t")
        login = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "app", "sasl.password": "b=,c"}
        security = {"security.protocol": "SASL_PLAINTEXT", **login}
        with connect(cluster.bootstrap_servers, security=security) as client:
            assert client.log("t").append(b"a") == 0
        assert "iterations=8192" in script(f"configs {admin} --describe --entity-type users")
        script(f"acls {admin} --remove --topic t", stdin="n\n")
        assert script(f"acls {admin} --list --principal User:app").count("\t(") == 3
        script(f"acls {admin} --remove --topic t --force")
        assert script(f"acls {admin} --list") == ""
