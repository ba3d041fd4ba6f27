"""`topics`, `produce`, `consume` and `groups`."""

import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer
from kafka.partitioner import murmur2

from tests.support.plain import values
from tests.support.processes import Process, free_ports
from tests.support.waiting import wait_until
from tinybroker.cli.root import COMMANDS, root

PROGRAM = [sys.executable, "-m", "tinybroker"]


@pytest.fixture
def cli(cluster):
    """Returns standard output; or standard error, where the command must end with `status`."""

    def invoke(*words, stdin=b"", status=0):
        arguments = [*map(str, words), "--bootstrap", cluster.bootstrap_servers]
        result = CliRunner().invoke(root, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return invoke


def table(text):
    return [line.split() for line in text.splitlines()]


def test_a_topic_is_created_listed_altered_and_deleted(cli):
    cli("topics", "create", "orders", "--partitions", 2, "--config", "retention.ms=60000")
    assert table(cli("topics", "list")) == [
        ["TOPIC", "PARTITIONS", "REPLICAS"],
        ["orders", "2", "1"],
    ]
    changes = ["--config", "cleanup.policy=compact,delete", "--delete-config", "retention.ms"]
    cli("topics", "alter", "orders", "--partitions", 3, *changes)
    described = json.loads(cli("topics", "describe", "orders", "--json"))
    assert described["config"] == {"cleanup.policy": "compact,delete"}
    assert [each["partition"] for each in described["partitions"]] == [0, 1, 2]
    cli("topics", "delete", "orders")
    assert json.loads(cli("topics", "list", "--json")) == []


def test_describe_shows_replicas_and_offsets(cli):
    cli("produce", "orders", stdin=b"a\nb\n")
    row = dict(zip(*table(cli("topics", "describe", "orders"))[-2:], strict=True))
    columns = ("PARTITION", "LEADER", "REPLICAS", "ISR", "START", "END")
    assert [row[column] for column in columns] == ["0", "1", "1", "1", "0", "2"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("topics create orders", "already exists"),
        ("topics create ../up", "INVALID_TOPIC"),
        ("topics create new --config retention.mss=1", "retention.mss"),
        ("topics create new --replication-factor 2", "INVALID_REPLICATION_FACTOR"),
        ("topics alter orders --partitions 1 --config retention.ms=1", "can only gain more"),
        ("topics delete orders missing", "'missing' does not exist"),
        ("topics describe missing", "'missing' does not exist"),
        ("consume missing", "'missing' does not exist"),
        ("consume orders --from 5", "ends at 0"),
        ("produce orders --partition 2", "no partition 2"),
        ("groups describe nobody", "'nobody' does not exist"),
        ("groups delete nobody", "does not exist"),
        ("groups reset nobody --to latest", "name a --topic"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(cli, words, message):
    cli("topics", "create", "orders", "--partitions", 2)
    before = cli("topics", "list"), cli("topics", "describe", "orders")
    (line,) = cli(*words.split(), status=1).splitlines()
    assert message in line
    assert (cli("topics", "list"), cli("topics", "describe", "orders")) == before


def test_consume_takes_a_start_a_limit_and_the_latest(cli):
    cli("produce", "orders", stdin=b"a\r\n\r\nc\r\nd")
    assert cli("consume", "orders") == "a\n\nc\nd\n"
    assert cli("consume", "orders", "--from", 2, "--max", 1) == "c\n"
    assert cli("consume", "orders", "--latest") == "d\n"


def test_keys_go_where_a_java_client_puts_them(cli):
    cli("topics", "create", "orders", "--partitions", 5)
    lines = b"".join(b"key%d:a:b\n" % n for n in range(20))
    cli("produce", "orders", "--key-separator", ":", "--header", "from=cli", stdin=lines)
    records = [json.loads(line) for line in cli("consume", "orders", "--json").splitlines()]
    assert len(records) == 20
    for record in records:
        assert record["partition"] == (murmur2(record["key"].encode()) & 0x7FFFFFFF) % 5
        assert (record["value"], record["headers"]) == ("a:b", [{"key": "from", "value": "cli"}])


def test_json_keeps_bytes_that_are_not_text_apart(cli, cluster):
    cluster.log("orders").append(b"\xff\x00", key=None)
    record = json.loads(cli("consume", "orders", "--json"))
    assert (record["key"], record["value_base64"], "value" in record) == (None, "/wA=", False)


def test_produce_splits_batches_to_fit_and_names_the_line_that_cannot(cli, cluster):
    cluster.create_topic("small", config={"max.message.bytes": 300})
    lines = [b"x" * 100] * 5
    error = cli("produce", "small", stdin=b"\n".join([*lines, b"y" * 400, b"z\n"]), status=1)
    assert "line 6" in error and "records written: 5" in error
    assert values(cluster, "small") == lines


def test_produce_stops_at_a_line_without_its_key(cli, cluster):
    error = cli("produce", "orders", "--key-separator", "=", stdin=b"a=1\nb\nc=3\n", status=1)
    assert "line 2 has no '='" in error
    assert values(cluster, "orders") == [b"1"]


def test_follow_prints_records_as_they_come(cluster, tmp_path):
    cluster.log("orders").append(b"a")
    words = ["consume", "orders", "--follow", "--max", 3, "--bootstrap", cluster.bootstrap_servers]
    with Process([*PROGRAM, *words], tmp_path / "out") as follower:
        follower.wait_for(lambda: follower.log == "a\n", "the first record")
        cluster.log("orders").append(b"b")
        follower.wait_for(lambda: follower.log == "a\nb\n", "the second record")
        cluster.log("orders").append(b"c")
        assert follower.wait() == 0


def test_follow_also_reads_partitions_that_are_added_later(cli, cluster, tmp_path):
    cluster.log("orders").append(b"a")
    words = ["consume", "orders", "--follow", "--max", 2, "--bootstrap", cluster.bootstrap_servers]
    with Process([*PROGRAM, *words], tmp_path / "out") as follower:
        follower.wait_for(lambda: follower.log == "a\n", "the first record")
        cli("topics", "alter", "orders", "--partitions", 3)
        cluster.log("orders", partition=2).append(b"b")
        assert (follower.wait(), follower.log) == (0, "a\nb\n")


def test_a_terminal_gets_no_control_codes_from_a_record(cluster):
    cluster.log("orders").append(b"\x1b[2Jtext\xff")
    screen, terminal = pty.openpty()
    words = ["consume", "orders", "--bootstrap", cluster.bootstrap_servers]
    subprocess.run([*PROGRAM, *words], stdout=terminal, check=True, timeout=60)
    shown = os.read(screen, 100)
    os.close(screen)
    os.close(terminal)
    assert shown.strip() == rb"\x1b[2Jtext\xff"


def test_a_groups_name_stays_text_in_a_table(cli, cluster):
    cluster.create_topic("orders")
    cli("groups", "reset", "[red]\x1b[2J\n", "--topic", "orders", "--to", "latest")
    assert table(cli("groups", "list"))[1:] == [[r"[red]\x1b[2J\n", "Empty", "classic"]]


def test_a_groups_offsets_are_reset_and_its_lag_shown(cli, cluster):
    now_ms = int(datetime.now(UTC).timestamp()) * 1000
    for age_ms in (3000, 2000, 1000):
        cluster.log("orders").append(b"a", timestamp_ms=now_ms - age_ms)
    moment = datetime.fromtimestamp(now_ms / 1000 - 1, UTC).isoformat()

    def lag_after(*options):
        cli("groups", "reset", "app", *options)
        return json.loads(cli("groups", "describe", "app", "--json"))["lag"]

    assert lag_after("--topic", "orders", "--to", "earliest") == 3
    assert lag_after("--to", "latest", "--dry-run") == 3
    assert [lag_after("--to", to) for to in (1, moment, 99)] == [2, 1, 0]
    assert lag_after("--to", f" {moment.replace('+00:00', 'Z').lower()} ") == 1  # as for --since
    assert "is not earliest, latest" in cli("groups", "reset", "app", "--to", "soon", status=2)
    cli("groups", "delete", "app")
    assert json.loads(cli("groups", "list", "--json")) == []


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_an_active_group_shows_its_members_and_cannot_be_changed(cli, cluster, protocol):
    cluster.create_topic("orders", partitions=2)
    settings = {"group.id": "app", "client.id": "worker", "group.protocol": protocol}
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap_servers, **settings})
    try:
        consumer.subscribe(["orders"])
        wait_until(lambda: consumer.poll(0.05) or consumer.assignment(), "an assignment")
        group = json.loads(cli("groups", "describe", "app", "--json"))
        (member,) = group["members"]
        assert (group["type"], member["client_id"]) == (protocol, "worker")
        assert [each["member"] for each in group["partitions"]] == [member["id"]] * 2
        for words in (["reset", "app", "--topic", "orders", "--to", 0], ["delete", "app"]):
            assert "stop its consumers first" in cli("groups", *words, status=1)
    finally:
        consumer.close()


def test_an_unreachable_broker_is_one_line():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    result = CliRunner().invoke(
        root, ["topics", "list", "--bootstrap", address, "--timeout", "0.1"]
    )
    assert result.exit_code == 1
    assert result.stderr == f"tinybroker: no broker can be reached: {address}: Connection refused\n"


def test_the_version_says_whether_validation_is_compiled():
    assert CliRunner().invoke(root, ["--version"]).stdout.endswith(("(compiled)\n", "Python)\n"))


@pytest.mark.parametrize("name", ["serve", "topics", "produce", "consume", "groups"])
def test_the_manual_names_every_option(name, request):
    manual = (request.config.rootpath / "docs" / "commands.md").read_text()
    assert name in COMMANDS
    command = root.get_command(None, name)
    for each in getattr(command, "commands", {name: command}).values():
        for option in each.params:
            if option.opts[0].startswith("--") and not option.hidden:
                assert option.opts[0] in manual
