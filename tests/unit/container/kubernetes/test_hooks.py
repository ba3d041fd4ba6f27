import json

import pytest

from tinybroker import Cluster, TinybrokerError
from tinybroker.client import configs, topics
from tinybroker.client.session import ClientSession
from tinybroker.container.kubernetes.hooks import apply_topics, round_trip


@pytest.fixture
def session():
    with Cluster() as cluster, ClientSession(cluster.bootstrap_servers) as session:
        yield session


def test_a_topic_is_created_and_then_follows_its_value_as_far_as_it_can(session):
    def apply(**topic):
        apply_topics(session, json.dumps([{"name": "orders", **topic}]))
        return len(topics.describe_topic(session, "orders").partitions)

    assert apply(partitions=2, config={"retention.ms": "5"}) == 2
    assert apply(partitions=3, config={"cleanup.policy": "compact"}) == 3
    assert apply() == 3
    assert configs.overrides(session, "orders") == {
        "cleanup.policy": "compact",
        "retention.ms": "5",
    }
    with pytest.raises(TinybrokerError, match="orders has 3 partitions, which cannot become 2"):
        apply(partitions=2)


def test_the_test_can_be_run_again(session, capsys):
    round_trip(session)
    round_trip(session)
    assert capsys.readouterr().out.endswith("Wrote and read offset 1 of helm-test\n")
