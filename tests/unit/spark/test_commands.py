"""What the commands refuse before Spark starts: each in one line."""

import pytest

from tests.support.processes import free_ports
from tests.support.spark import tinybroker

COMMANDS = [
    ("load", "absent.csv", "--topic", "t"),
    ("archive", "t", "directory"),
    ("audit", "t", "directory"),
    ("sql", "SELECT 1"),
]


def refusal(address, *arguments, **options):
    result = tinybroker(address, *arguments, check=False, **options)
    *progress, last = result.stderr.splitlines()
    assert result.returncode == 1 and not result.stdout
    assert not progress
    return last


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_without_java_a_command_says_so(command, tmp_path):
    env = {"PATH": str(tmp_path), "JAVA_HOME": ""}
    assert "Spark needs Java" in refusal(f"127.0.0.1:{free_ports(1)[0]}", *command, env=env)


def test_an_unreachable_broker_is_found_before_spark_starts(java):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    assert f"no broker can be reached: {address}" in refusal(address, "sql", "SELECT 1")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (COMMANDS[0], "absent.csv: No such file or directory"),
        (COMMANDS[1], "topic 't' does not exist"),
        (COMMANDS[2], "directory is not an archive"),
    ],
)
def test_a_wrong_name_is_found_before_spark_starts(java, kafka_cluster, tmp_path, command, cause):
    assert cause in refusal(kafka_cluster.bootstrap_servers, *command, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
