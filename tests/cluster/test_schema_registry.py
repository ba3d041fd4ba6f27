"""The registry on several nodes, while they fail."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.registry import Rest, avro, optional, referring
from tinybroker import BrokerError, Cluster
from tinybroker.client import topics
from tinybroker.server.apis.nodes import node_state
from tinybroker.server.apis.schemas import forwarding
from tinybroker.server.node import lifecycle

TOPIC = "__schema_registry"


def test_the_topic_comes_with_the_first_change_and_no_client_can_touch_it():
    with Cluster() as cluster:
        rest = Rest(cluster.schema_registry_url)
        assert rest("GET", "/subjects") == [] and rest.error("GET", "/schemas/ids/1") == 40403
        with pytest.raises(BrokerError, match="UNKNOWN_TOPIC"):
            topics.describe_topic(cluster._session, TOPIC)
        assert rest.register("a", avro("id")) == 1
        assert len(topics.describe_topic(cluster._session, TOPIC).partitions) == 1
        with pytest.raises(BrokerError, match="INVALID_TOPIC"):
            cluster.log(TOPIC).append(b"x", key=b"x")


def test_all_is_there_after_compaction_and_a_restart():
    with Cluster() as cluster:
        rest = Rest(cluster.schema_registry_url)
        rest.register("a", avro("id"))
        rest.register("b", referring("a"))
        rest.register("a", avro("id", optional("x")))
        last = rest.register("c", avro("gone"))
        for path in ("/subjects/b", "/subjects/c", "/subjects/c?permanent=true"):
            rest("DELETE", path)
        rest("PUT", "/config/a", {"compatibility": "FULL"})
        before = rest("GET", "/schemas?deleted=true")
        cluster.compact(TOPIC)
        cluster.advance_clock(7 * 86_400)
        cluster.node(1).kill()
        cluster.node(1).restart()
        assert rest("GET", "/schemas?deleted=true") == before
        assert rest("GET", "/config/a") == {"compatibilityLevel": "FULL"}
        assert rest("GET", "/subjects/a/versions/1/referencedby?deleted=true") == [2]
        assert rest.register("c", avro("new")) == last + 1


def test_every_node_answers_and_no_id_is_given_twice_through_fail_overs():
    with Cluster(nodes=3) as cluster, ThreadPoolExecutor(6) as pool:
        cluster.node(3).kill()  # a node that is down does not hold up the first use
        given = {Rest(cluster.schema_registry_url).register("first", avro("first")): "first"}
        for turn in range(2):
            cluster.heal()
            cluster.wait_until_healthy()
            leader = cluster.leader(TOPIC)
            others = [Rest.at(node) for node in cluster.nodes if node is not leader]
            names = [f"f{turn}_{n}" for n in range(12)]
            pending = [pool.submit(others[n % 2].register, s, avro(s)) for n, s in enumerate(names)]
            pending[3].result()
            leader.kill()
            given |= {each.result(): name for each, name in zip(pending, names, strict=True)}
        cluster.heal()
        assert len(given) == 25
        for rest in map(Rest.at, cluster.nodes):
            assert {each["id"]: each["subject"] for each in rest("GET", "/schemas")} == given


@pytest.mark.slow
def test_a_cut_off_coordinator_neither_gives_an_id_nor_denies_one(monkeypatch):
    with Cluster(nodes=3) as cluster, ThreadPoolExecutor(2) as pool:
        Rest(cluster.schema_registry_url).register("a", avro("a"))
        cluster.wait_until_healthy()
        old = cluster.leader(TOPIC)
        cluster.isolate(old)
        assert Rest.at(cluster.leader(TOPIC)).register("b", avro("b")) == 2
        monkeypatch.setattr(forwarding, "PATIENCE_MS", 0)
        calls = [("GET", "/schemas/ids/2"), ("POST", "/subjects/c/versions", {"schema": avro("c")})]
        assert list(pool.map(lambda call: Rest.at(old).reply(*call).status, calls)) == [500, 500]
        monkeypatch.undo()
        cluster.heal()
        cluster.wait_until_healthy()
        assert Rest.at(old)("GET", "/schemas/ids/2/subjects") == ["b"]


def test_a_node_whose_level_is_not_on_record_is_asked_before_the_topic_is_created(monkeypatch):
    monkeypatch.setattr(lifecycle, "FORMAT_LEVEL", 0)
    with Cluster(nodes=2) as cluster:
        rest = Rest(cluster.schema_registry_url)
        with monkeypatch.context() as older:
            older.setattr(node_state, "FORMAT_LEVEL", 0)
            refusal = rest.reply("POST", "/subjects/a/versions", {"schema": avro("id")})
            assert refusal.status == 500 and "upgraded" in refusal.body["message"]
            assert rest("GET", "/subjects") == []
        assert rest.register("a", avro("id")) == 1
