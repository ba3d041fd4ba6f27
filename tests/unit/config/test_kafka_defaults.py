"""Every default in the table of settings in Kafka's jar."""

from pathlib import Path

import pytest

from tests.support.processes import run
from tests.support.programs import java_program
from tests.support.server import Server
from tinybroker import connect
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError
from tinybroker.container.plan import make_plan
from tinybroker.container.variables import read_settings


@pytest.fixture(scope="module")
def defaults():
    lines = run(java_program(Path(__file__).with_name("KafkaDefaults.java"))).stdout.splitlines()
    assert len(lines) > 300
    return dict(line.split("=", 1) for line in lines)


def test_each_is_accepted_alone(defaults):
    refused = []
    for name, text in defaults.items():
        try:
            BrokerConfig.parse({name: text})
        except ConfigError as error:
            refused.append(str(error))
    assert refused == []


def test_each_is_accepted_as_a_variable_without_a_warning(defaults, tmp_path):
    for name, text in defaults.items():
        variable = f"KAFKA_{name.upper().replace('.', '_')}"
        environ = {variable: text, "KAFKA_LOG_DIRS": str(tmp_path)}
        settings = read_settings(environ, [])
        make_plan(settings, environ)
        assert settings.notes == []


def test_a_node_serves_with_all_of_them(defaults, tmp_path):
    placed = ("listeners", "log.dir", "broker.id")
    settings = {name: text for name, text in defaults.items() if name not in placed}
    with Server(tmp_path, settings=settings) as server, connect(server.bootstrap_servers) as client:
        assert client.log("t").append(b"a") == 0
