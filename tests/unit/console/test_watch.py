"""What the picture, the timeline and the health say of real faults."""

import pytest

from tests.support.console import ConsoleApi
from tests.support.waiting import wait_until
from tinybroker import Cluster


def told(api, words):
    def find():
        return [each["text"] for each in api("replication")["events"] if words in each["text"]]

    return wait_until(find, words)[0]


@pytest.mark.slow
def test_an_isolated_leader_takes_writes_that_are_later_cut_off():
    with Cluster(nodes=3) as cluster:
        api = ConsoleApi(cluster.console_url)
        api("demo", acks="1")
        old = cluster.leader("demo-load").id
        wait_until(lambda: api("replication")["picture"])
        api("break_node", node=old, action="isolate")

        def has_two_leaders():
            picture = api("replication")["picture"]
            log = picture["replicas"][old - 1]["log"]
            return (
                picture["leader"] != old and log["leading"] and log["end"] > log["high_watermark"]
            )

        wait_until(has_two_leaders)
        api("heal")
        text = told(api, "off its copy of demo-load-0")
        assert text.startswith(f"Node {old} cut ") and "None was committed" in text


def test_health_follows_the_nodes_that_answer():
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("t")
        api = ConsoleApi(cluster.console_url)

        def says(title, words):
            def holds():
                health = api("cluster")["health"]
                return health["title"] == title and words in " ".join(health["lines"])

            wait_until(holds, words)

        says("Healthy", "Writes would go on after the loss of any one node.")
        cluster.node(3).kill()
        says("Degraded", "Node 3 is down. 1 partition is short of a replica")
        cluster.node(2).pause()
        says("Impaired", "The quorum is lost, with 1 of 3 voters up")
        assert [node["state"] for node in api("cluster")["nodes"]] == ["up", "silent", "down"]


def test_the_rate_counts_what_is_written():
    with Cluster() as cluster:
        cluster.send("t", [b"first"])
        api = ConsoleApi(cluster.console_url)
        assert wait_until(lambda: api("cluster")["rates"])[-1][1:] == [0, 0]
        cluster.send("t", [bytes(1000)] * 100)
        _, records, size = wait_until(lambda: [r for r in api("cluster")["rates"] if r[1]])[0]
        assert 1000 < size / records < 1020
