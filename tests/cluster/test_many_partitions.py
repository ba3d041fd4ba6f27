"""Thousands of partitions, whose every change makes for a long turn of a node's loop."""

import pytest

from tests.support.quorum import Servers, describe_quorum, metadata
from tests.support.topics import creatable
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster, connect
from tinybroker.client.topics import delete_topics
from tinybroker.config.broker import BrokerConfig
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest


def timeouts(config):
    return (
        config.broker_session_timeout_ms,
        config.controller_quorum_fetch_timeout_ms,
        config.controller_quorum_election_timeout_ms,
    )


def test_default_timeouts_follow_the_partitions_and_chosen_ones_do_not():
    config = BrokerConfig.parse({"controller.quorum.fetch.timeout.ms": 700})
    assert config.for_partitions(2500) is config
    assert timeouts(config.for_partitions(2501)) == (2000, 700, 1000)
    assert timeouts(config.for_partitions(20_000)) == (8000, 700, 4000)
    assert timeouts(config.for_partitions(20_000).for_partitions(0)) == (1000, 700, 500)


async def _timeouts_in_force(host):
    services = host.node.services
    return services.config().broker_session_timeout_ms, services.quorum.timeouts.fetch_ms


def test_a_node_waits_longer_while_it_has_many_partitions():
    with Cluster() as cluster, connect(cluster.bootstrap_servers) as client:
        supervisor = cluster._supervisor
        (member,) = supervisor.members
        client.create_topic("wide", partitions=2501)
        assert supervisor.run(member.call(_timeouts_in_force)) == (2000, 2000)
        delete_topics(client._session, ["wide"])
        assert supervisor.run(member.call(_timeouts_in_force)) == (1000, 1000)


def test_a_wide_topic_is_deleted_whole_while_its_name_is_used_again(server):
    with connect(server.bootstrap_servers) as client:
        client.create_topic("wide", partitions=1000)
        for index in (0, 500, 999):
            client.log("wide", partition=index).append(b"old")
        delete_topics(client._session, ["wide"])
        client.create_topic("wide", partitions=1000)
        assert client.log("wide", partition=999).append(b"new") == 0
        wait_until(lambda: len(list(server.data_dir.glob("wide*"))) == 1, "the old folders to go")
        assert [record.value for record in client.log("wide", partition=999).read(0)] == [b"new"]


@pytest.mark.slow
def test_the_most_partitions_come_without_an_election_and_survive_the_controller(tmp_path):
    def partitions(server):
        return [each for topic in metadata(server).topics for each in topic.partitions]

    with Servers(tmp_path) as servers:
        first, second, _ = servers.three()
        before = describe_quorum(first)
        for name in ("a", "b"):
            request = CreateTopicsRequest(topics=[creatable(name, 10_000, 3)], timeout_ms=60_000)
            with Connection(first.bootstrap_servers) as connection:
                assert connection.call(request).topics[0].error_code == 0
        with connect(second.bootstrap_servers) as client:
            for index in range(9997, 10_000):
                assert client.log("b", partition=index).append(b"last") == 0
        assert {(each.leader_epoch, len(each.isr_nodes)) for each in partitions(second)} == {(0, 3)}
        assert (before.leader_id, before.leader_epoch) == (1, describe_quorum(first).leader_epoch)

        first.kill()
        wait_until(lambda: {p.leader_id for p in partitions(second)} == {2, 3}, "the fail-over")
        assert max(each.leader_epoch for each in partitions(second)) == 1
