import logging
from pathlib import Path

import pytest

from tinybroker.config import kafka_only
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.description import ConfigSource, describe_broker, describe_layer
from tinybroker.config.setting import ConfigError


def refusal(settings):
    with pytest.raises(ConfigError) as caught:
        BrokerConfig.parse(settings)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_python_values_mean_what_their_text_would():
    config = BrokerConfig.parse(
        {
            "num.partitions": 3,
            "auto.create.topics.enable": False,
            "log.dirs": [Path("/a b"), "c"],
            "log.retention.ms": 6e4,
            "log.cleaner.min.cleanable.ratio": 1e-5,
            "delete.topic.enable": " FALSE ",
        }
    )
    assert config.num_partitions == 3
    assert not config.auto_create_topics_enable
    assert not config.delete_topic_enable
    assert config.log_dirs == ("/a b", "c")
    assert config.log_retention_ms == 60_000
    assert config.log_cleaner_min_cleanable_ratio == 1e-5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num.partitions", 0),
        ("num.partitions", 2**31),
        ("num.partitions", True),
        ("num.partitions", 1.5),
        ("num.partitions", "1_000"),
        ("num.partitions", "٣"),
        ("num.partitions", "9" * 5000),
        ("num.partitions", "1\n2"),
        ("num.partitions", None),
        ("log.retention.hours", "soon"),
        ("log.roll.hours", 0),
        ("auto.create.topics.enable", "yes"),
        ("log.cleaner.min.cleanable.ratio", "nan"),
        ("log.cleanup.policy", "compact,shred"),
        ("log.dirs", ""),
        ("log.dirs", "a,,b"),
        ("log.dirs", ["a,b"]),
        ("log.dirs", "a\0b"),
        ("compression.type", "GZIP"),
        ("compression.gzip.level", 0),
        ("listeners", ""),
        ("listeners", "localhost:9092"),
        ("listeners", "PLAINTEXT://localhost:65536"),
        ("listeners", "PLAINTEXT://a:1,plaintext://b:2"),
        ("listener.security.protocol.map", "INSIDE:CLEAR"),
        ("controller.quorum.voters", "1@a:1,1@b:2"),
        ("controller.quorum.voters", "a:1"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_value_is_refused_in_a_short_line_that_names_the_setting(name, value):
    message = refusal({name: value})
    assert f"configuration {name}" in message
    assert len(message) < 400


def test_the_finest_unit_of_a_duration_wins():
    hours = {"log.retention.hours": 2}
    minutes = {"log.retention.minutes": 3}
    assert BrokerConfig.parse(hours).log_retention_ms == 7_200_000
    assert BrokerConfig.parse(minutes | hours).log_retention_ms == 180_000
    assert BrokerConfig.parse({"log.retention.ms": 4} | minutes).log_retention_ms == 4
    assert BrokerConfig.parse({"log.retention.hours": -1}).log_retention_ms == -1


def test_the_two_names_of_a_node_id_must_agree():
    assert BrokerConfig.parse({"broker.id": 4}).node_id == 4
    assert BrokerConfig.parse({"broker.id": -1, "node.id": 4}).node_id == 4
    assert "different values" in refusal({"broker.id": 3, "node.id": 4})


def test_a_value_counts_as_set_even_when_it_is_the_default():
    config = BrokerConfig.parse({"min.insync.replicas": 1, "log.dir": "a"})
    assert config.is_set("min.insync.replicas")
    assert config.is_set("log.dirs")
    assert not config.is_set("default.replication.factor")


def test_overrides_make_a_new_config_and_the_old_one_cannot_change():
    static = BrokerConfig.parse({"log.retention.hours": 1, "num.partitions": 2})
    changed = static.with_overrides({"log.retention.ms": "5"})
    assert (changed.log_retention_ms, changed.num_partitions) == (5, 2)
    assert static.log_retention_ms == 3_600_000
    with pytest.raises(AttributeError):
        static.num_partitions = 3


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("num.partition", "Did you mean num.partitions?"),
        ("LOG_RETENTION_HOURS", "Did you mean log.retention.hours?"),
        ("retention.ms", "the broker's is log.retention.ms"),
        ("transaction.two.phase.commit.enable", "supported only as 'false'"),
    ],
)
def test_a_name_that_is_refused_comes_with_the_reason_or_the_right_name(name, hint):
    assert hint in refusal({name: "true"})


def test_the_value_of_an_unknown_setting_stays_out_of_the_message():
    assert "hunter2" not in refusal({"delegation.token.secret.key": "hunter2"})
    assert "hunter2" not in refusal({"pasword": "hunter2"})


def test_the_value_of_an_idle_setting_is_not_described():
    given = {"sasl.oauthbearer.client.credentials.client.secret": "hunter2", "num.io.threads": "77"}
    everything = describe_broker(BrokerConfig.parse(given), {ConfigSource.STATIC: given}, {})
    for entries in (everything, describe_layer(ConfigSource.NODE, given)):
        shown = repr(list(entries))
        assert "hunter2" not in shown and "'77'" in shown


def test_tuning_settings_are_accepted_and_logged_in_one_line(caplog):
    caplog.set_level(logging.INFO)
    BrokerConfig.parse({"num.partitions": 2}).log_ignored()
    BrokerConfig.parse({"num.io.threads": 8, "log.preallocate": True}).log_ignored()
    (line,) = caplog.messages
    assert "num.io.threads" in line
    assert "log.preallocate" in line


def test_no_setting_is_both_honoured_and_ignored():
    assert not BrokerConfig.SETTINGS.keys() & {*kafka_only.TUNING, *kafka_only.FIXED}


def test_a_heartbeat_slower_than_its_session_is_refused():
    slow = {"broker.heartbeat.interval.ms": 2000}
    assert "broker.session.timeout.ms" in refusal(slow | {"broker.session.timeout.ms": 1000})


def test_the_default_session_outlasts_a_slow_heartbeat():
    config = BrokerConfig.parse({"broker.heartbeat.interval.ms": 2000})
    sessions = [config.for_partitions(n).broker_session_timeout_ms for n in (0, 5000, 25_000)]
    assert [config.broker_session_timeout_ms, *sessions] == [9000, 9000, 9000, 10_000]


def test_kafkas_other_spellings_are_understood():
    config = BrokerConfig.parse(
        {
            "listeners": "A://:1,",
            "listener.security.protocol.map": "A:SASL_SSL, ",
            "listener.name.a.num.network.threads": 2,
            "listener.name.a.gssapi.sasl.jaas.config": "anything",
            "controller.quorum.voters": "1@a:1,",
            "group.consumer.assignors": "org.apache.kafka.coordinator.group.assignor.RangeAssignor",
            "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
            "sasl.enabled.mechanisms": "GSSAPI,PLAIN",
            "ssl.enabled.protocols": "TLSv1.2,TLSv1.1,TLSv1",
        }
    )
    assert config.group_consumer_assignors == ("range",)
    assert config.authorizer_class_name.endswith(".StandardAuthorizer")
    assert (config.sasl_mechanisms("A"), config.ssl_enabled_protocols) == (("PLAIN",), ("TLSv1.2",))


def test_listeners_are_named_addresses():
    config = BrokerConfig.parse(
        {
            "listeners": "CONTROLLER://:9093, host_side://0.0.0.0:9092,IN-NET://[::1]:0",
            "advertised.listeners": "HOST_SIDE://example:19092",
            "listener.security.protocol.map": "HOST_SIDE:PLAINTEXT,in-net:PLAINTEXT,UNUSED:SSL",
            "controller.listener.names": "controller",
            "inter.broker.listener.name": "in-net",
        }
    )
    assert [listener.name for listener in config.client_listeners] == ["HOST_SIDE", "IN-NET"]
    assert config.inter_broker_listener == "IN-NET"
    assert config.advertised("HOST_SIDE", 9092) == Address("example", 19092)
    assert config.advertised("IN-NET", 40000) == Address("::1", 40000)
    assert config.advertised("CONTROLLER", 9093) == Address("", 9093)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"listeners": "INSIDE://:1"}, "add INSIDE:PLAINTEXT"),
        ({"listeners": "PLAINTEXT://:1,C://:1", "controller.listener.names": "C"}, "same port"),
        ({"listeners": "C://:1", "controller.listener.names": "C"}, "none for clients"),
        ({"advertised.listeners": "PLAINTEXT://0.0.0.0:1"}, "no client can dial"),
        ({"advertised.listeners": "OUTSIDE://a:1"}, "names OUTSIDE"),
        ({"inter.broker.listener.name": "INSIDE"}, "'INSIDE'"),
        ({"listeners": "SASL_SSL://:1", "sasl.enabled.mechanisms": "GSSAPI"}, "only GSSAPI"),
    ],
)
def test_listeners_that_cannot_work_are_refused(settings, cause):
    assert cause in refusal(settings)


def test_the_quorums_bootstrap_servers_may_name_only_this_node():
    settings = {"listeners": "PLAINTEXT://:1,C://:2", "controller.listener.names": "C"}
    BrokerConfig.parse({**settings, "controller.quorum.bootstrap.servers": "localhost:2"})
    for other in ("localhost:3", "elsewhere:2"):
        assert "use --join" in refusal({**settings, "controller.quorum.bootstrap.servers": other})


def test_a_path_is_one_directory_whatever_it_holds():
    config = BrokerConfig.parse({"log.dirs": Path(" a, b ")})
    assert config.log_dirs == config.with_overrides({"node.id": 2}).log_dirs == (" a, b ",)


def test_a_bad_value_for_quotas_is_named_at_the_start_and_refused_later(caplog):
    config = BrokerConfig.parse({"quota.window.num": "many", "quota.window.size.seconds": 2})
    assert (config.quota_window_num, config.quota_window_size_seconds) == (11, 2)
    assert "quota.window.num" in caplog.text
    assert "'many'" in caplog.text
    with pytest.raises(ConfigError, match="throttled"):
        config.with_overrides({"leader.replication.throttled.rate": "fast"})
