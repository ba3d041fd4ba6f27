import pytest

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.group import GroupConfig
from tinybroker.config.setting import ConfigError
from tinybroker.config.topic import TopicConfig
from tinybroker.config.topic_names import name_problem

BROKER = BrokerConfig.parse({"log.retention.hours": 1, "message.max.bytes": 500})


def test_a_topic_has_its_own_values_and_the_brokers_for_the_rest():
    config = TopicConfig.resolve(BROKER, {"max.message.bytes": "9", "cleanup.policy": "compact"})
    assert (config.max_message_bytes, config.retention_ms) == (9, 3_600_000)
    assert (config.compact, config.delete) == (True, False)
    assert config.is_set("cleanup.policy")
    assert not config.is_set("retention.ms")


def test_a_stored_value_loads_even_if_it_could_no_longer_be_set():
    stored = {"segment.bytes": "100", "since.removed": "1"}
    assert TopicConfig.resolve(BROKER, stored).segment_bytes == 100


def test_the_internal_segment_size_wins():
    overrides = {"segment.bytes": "2000000", "internal.segment.bytes": "100"}
    TopicConfig.validate(BROKER, overrides)
    assert TopicConfig.resolve(BROKER, overrides).segment_bytes == 100


@pytest.mark.parametrize(
    ("table", "overrides", "cause"),
    [
        (TopicConfig, {"retention.sm": "1"}, "Did you mean retention.ms?"),
        (TopicConfig, {"log.retention.hours": "1"}, "a topic's is retention.ms"),
        (TopicConfig, {"segment.bytes": "100"}, "segment.bytes: expected a whole number from"),
        (TopicConfig, {"remote.storage.enable": "true"}, "tiered storage is not supported"),
        (TopicConfig, {"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}, "greater"),
        (GroupConfig, {"consumer.session.timeout.ms": "1"}, "group.consumer.min.session"),
    ],
)
def test_a_bad_override_is_refused_with_its_cause(table, overrides, cause):
    with pytest.raises(ConfigError) as caught:
        table.validate(BROKER, overrides)
    assert cause in str(caught.value)


@pytest.mark.parametrize("name", ["", ".", "..", "../up", "a/b", "a b", "é", "a\n", "x" * 250])
def test_a_name_that_is_unsafe_in_a_path_has_a_problem(name):
    assert "Topic name is invalid" in name_problem(name)


@pytest.mark.parametrize("name", ["a", "...", "A-b_c.9", "x" * 249])
def test_kafkas_legal_names_have_none(name):
    assert name_problem(name) is None
