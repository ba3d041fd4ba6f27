"""From a container's variables and files to a node's settings."""

import os

import pytest

from tinybroker.config.address import Address
from tinybroker.config.jaas import login_of, users_of
from tinybroker.container import volumes
from tinybroker.container.variables import setting_name
from tinybroker.errors import TinybrokerError

VOTERS = "1@a:9093,2@b:9193"


def listeners(planned):
    return ",".join(map(str, planned.config.listeners))


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        ("KAFKA_NUM_PARTITIONS", "num.partitions"),
        ("KAFKA_CFG_NODE_ID", "node.id"),
        ("KAFKA_LISTENER_NAME_A__B_SCRAM___SHA___256_X", "listener.name.a_b.scram-sha-256.x"),
    ],
)
def test_a_variable_spells_a_setting(variable, name):
    assert setting_name(variable) == name


def test_variables_override_a_file_and_an_empty_one_is_not_set(plan, tmp_path):
    file = tmp_path / "server.properties"
    file.write_text("num.partitions=2\nnode.id=7\nbroker.rack=r\nzookeeper.connect=z:1\n")
    config = plan(
        file,
        KAFKA_NUM_PARTITIONS="3",
        KAFKA_CFG_NODE_ID="9",
        KAFKA_NODE_ID="8",
        KAFKA_BROKER_RACK="",
    ).config
    assert (config.num_partitions, config.node_id, config.broker_rack) == (3, 9, "r")
    assert plan.settings.ignored == [f"zookeeper.connect in {file}"]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "PLAINTEXT://:9092"),
        ({"KAFKA_PORT": "tcp://10.0.0.1:1", "KAFKA_SERVICE_HOST": "x"}, "PLAINTEXT://:9092"),
        ({"KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://k:29092"}, "PLAINTEXT://:29092"),
        ({"KAFKA_ADVERTISED_HOST_NAME": "k", "KAFKA_ADVERTISED_PORT": "1"}, "PLAINTEXT://:9092"),
        ({"KAFKA_CONTROLLER_LISTENER_NAMES": "C"}, "PLAINTEXT://:9092,C://:9093"),
        (
            {
                "KAFKA_CONTROLLER_LISTENER_NAMES": "C",
                "KAFKA_PROCESS_ROLES": "controller",
                "KAFKA_INTER_BROKER_LISTENER_NAME": "PLAINTEXT",
                "KAFKA_BROKER_ID": "2",
                "KAFKA_CONTROLLER_QUORUM_VOTERS": VOTERS,
            },
            "C://:9193",
        ),
    ],
)
def test_listeners_are_derived(plan, variables, expected):
    assert listeners(plan(**variables)) == expected
    assert plan.settings.notes == []


def test_the_old_advertised_host_and_port_are_advertised(plan):
    config = plan(KAFKA_ADVERTISED_HOST_NAME="k", KAFKA_ADVERTISED_PORT="1").config
    assert config.advertised("PLAINTEXT", 9092) == Address("k", 1)


def test_what_only_java_needs_is_ignored_and_an_unknown_name_is_pointed_out(plan):
    java = ["KAFKA_HEAP_OPTS", "KAFKA_JMX_PORT", "KAFKA_LOG4J_ROOT_LOGLEVEL", "KAFKA_OPTS"]
    plan(**dict.fromkeys(java, "x"), KAFKA_NUM_PARTITONS="3")
    assert plan.settings.ignored == java
    (note,) = plan.settings.notes
    assert "KAFKA_NUM_PARTITONS" in note and "Did you mean num.partitions?" in note


@pytest.mark.parametrize("voters", ["", VOTERS])
def test_zookeeper_without_voters_is_warned_of(plan, voters):
    plan(KAFKA_ZOOKEEPER_CONNECT="z:2181", KAFKA_CONTROLLER_QUORUM_VOTERS=voters, KAFKA_NODE_ID="1")
    warned = any("KAFKA_CONTROLLER_QUORUM_VOTERS" in note for note in plan.settings.notes)
    assert warned == (not voters)


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("KAFKA_NUM_PARTITIONS", "many"),
        ("KAFKA_CFG_NODE_ID", "one\ntwo"),
        ("KAFKA_ADVERTISED_LISTENERS", "localhost:9092"),
        ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://0.0.0.0:9092"),
        ("KAFKA_ADVERTISED_LISTENERS", "OUTSIDE://localhost:9092"),
        ("KAFKA_ADVERTISED_PORT", "x"),
        ("KAFKA_LISTENERS", "OUTSIDE://:9092"),
        ("KAFKA_SASL_ENABLED_MECHANISMS", "NTLM"),
        ("KAFKA_SUPERUSERS", "User:a"),
        ("KAFKA_CREATE_TOPIC_POLICY_CLASS_NAME", "a.B"),
        ("KAFKA_CREATE_TOPICS", "a:1"),
        ("KAFKA_CREATE_TOPICS", "a:0:1"),
        ("KAFKA_CREATE_TOPICS", "a b:1:1"),
        ("KAFKA_CREATE_TOPICS", "a:1:1,a:2:1"),
        ("KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS", "localhost:9092,b:1"),
        ("TINYBROKER_JOIN", ":9092"),
        ("TINYBROKER_NODE_IDS", "4-9"),
        ("TINYBROKER_LOG_LEVEL", "loud"),
        ("TINYBROKER_METRICS_PORT", "70000"),
    ],
)
def test_a_variable_that_cannot_be_honoured_is_named_in_one_line(plan, variable, text):
    with pytest.raises(TinybrokerError) as refusal:
        plan(**{variable: text})
    (line,) = plan.settings.with_origins(str(refusal.value)).splitlines()
    assert variable in line


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("KAFKA_SASL_ENABLED_MECHANISMS", "GSSAPI,OAUTHBEARER"),
        ("KAFKA_LISTENER_NAME_SASL_PLAINTEXT_SASL_ENABLED_MECHANISMS", "GSSAPI"),
        ("KAFKA_CLIENT_USERS", "a,b"),
        ("KAFKA_OPTS", "-Djava.security.auth.login.config=/no/such/file"),
    ],
)
def test_what_a_sasl_listener_cannot_use_stops_only_a_node_that_has_one(plan, variable, text):
    plan(**{variable: text})
    with pytest.raises(TinybrokerError) as refusal:
        plan(**{variable: text}, KAFKA_LISTENERS="SASL_PLAINTEXT://:9092")
    assert variable in plan.settings.with_origins(str(refusal.value))


def test_values_that_only_kafka_3_took_are_taken(plan):
    config = plan(KAFKA_LOG_SEGMENT_BYTES="1024", KAFKA_LOG_CLEANUP_POLICY="compact,").config
    assert (config.log_segment_bytes, config.log_cleanup_policy) == (1 << 20, ("compact",))
    assert "KAFKA_LOG_SEGMENT_BYTES is raised" in plan.settings.notes[0]


def test_topics_to_create_are_read(plan):
    first, second = plan(KAFKA_CREATE_TOPICS="a:3:1, b:1:2:compact,").topics
    assert (first.name, first.num_partitions, first.configs) == ("a", 3, [])
    assert (second.replication_factor, second.configs[0].value) == (2, "compact")


def test_other_ways_to_name_controllers_become_voters_or_peers(plan):
    servers = "KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS"
    assert plan(**{servers: "localhost:9092"}).join == []
    assert plan(**{servers: "a:9093"}).join == [Address("a", 9093)]
    initial = "1@a:9093:bGN3T-_1,2@b:9193:AAAA"
    planned = plan(KAFKA_INITIAL_CONTROLLERS=initial, **{servers: "a:9093,b:9193"})
    assert planned.config.given["controller.quorum.voters"] == VOTERS and planned.join == []


def test_listeners_that_others_cannot_use_are_warned_of(plan):
    plan(KAFKA_LISTENERS="PLAINTEXT://localhost:9092", TINYBROKER_JOIN="a:9092")
    bound, advertised = plan.settings.notes
    assert "write PLAINTEXT://0.0.0.0:9092 in KAFKA_LISTENERS" in bound
    assert "reach this one at localhost:9092" in advertised


def test_bitnamis_users_become_a_login_module(plan):
    jaas = plan(
        KAFKA_LISTENERS="SASL_PLAINTEXT://:9092",
        KAFKA_CLIENT_USERS="a,b",
        KAFKA_CLIENT_PASSWORDS='1"x,2',
        KAFKA_INTER_BROKER_USER="node",
        KAFKA_INTER_BROKER_PASSWORD="3,4",
    ).config.sasl_jaas_config
    assert users_of(jaas) == {"a": '1"x', "b": "2"}
    assert login_of(jaas, "PLAIN") == ("node", "3,4")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_server_sections_of_a_jaas_file_are_read(plan, tmp_path, encoding):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    file = tmp_path / "our jaas.conf"
    file.write_text(
        f"/* }} */ Client {{ other.Module required; }};\r\nKafkaServer {{ // a\r{module} "
        f'user_a="//}}";\r\n}};\r\nout.KafkaServer {{ {module} user_b="2"; }};',
        encoding=encoding,
    )
    config = plan(
        KAFKA_LISTENERS="PLAINTEXT://:9092,OUT://:9094",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP="PLAINTEXT:PLAINTEXT,OUT:SASL_PLAINTEXT",
        KAFKA_OPTS=f"-Xss1m -Djava.security.auth.login.config='{file}'",
    ).config
    assert users_of(config.sasl_jaas_config) == {"a": "//}"}
    assert users_of(config.of_listener("OUT", "PLAIN").sasl_jaas_config) == {"b": "2"}


def test_scaled_nodes_take_the_lowest_free_id_and_its_directory(plan, tmp_path):
    def claim():
        return plan(TINYBROKER_NODE_IDS="4-5", TINYBROKER_JOIN="a:9092")

    first, second = claim(), claim()
    assert (first.config.node_id, second.config.node_id) == (4, 5)
    assert second.config.log_dirs == (str(tmp_path / "data" / "node-5"),)
    with pytest.raises(TinybrokerError, match="every id of 4-5"):
        claim()
    os.close(first.slot.lock)
    third = claim()
    assert third.config.log_dirs == first.config.log_dirs
    for planned in (second, third):
        os.close(planned.slot.lock)


def test_data_goes_to_the_volume_that_is_mounted(monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == "/bitnami")
    assert volumes.default_directory() == "/bitnami/kafka/data"
    monkeypatch.setattr(os.path, "ismount", lambda path: False)
    assert volumes.default_directory() == "/var/lib/kafka/data"
