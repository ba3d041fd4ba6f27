"""Thousands of partitions, whose every change makes for a long turn of a node's loop."""

import time
from contextlib import ExitStack

import pytest

from tests.cluster.servers import Servers, describe_quorum, metadata
from tests.support.client import SupportClient
from tests.support.inside import in_first_node
from tests.support.security import log_in
from tests.support.topics import creatable
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster, connect
from tinybroker.config.broker import BrokerConfig
from tinybroker.log.replication import replica_fetcher, replica_manager
from tinybroker.log.replication.replica_fetcher import ReplicaFetcher
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.ports.slices import ROUND_S
from tinybroker.server.apis.guards.route import GuardedRoute
from tinybroker_protocol.messages import MetadataRequest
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


def _timeouts_in_force(server):
    node = server.components
    return node.metadata.broker_config().broker_session_timeout_ms, node.quorum.timeouts.fetch_ms


def test_a_node_waits_longer_while_it_has_many_partitions():
    with Cluster() as cluster, connect(cluster.bootstrap_servers) as client:
        client.create_topic("wide", partitions=2501)
        assert in_first_node(cluster, _timeouts_in_force) == (2000, 2000)
        SupportClient(cluster).delete_topics(["wide"])
        assert in_first_node(cluster, _timeouts_in_force) == (1000, 1000)


def test_a_wide_topic_is_deleted_whole_while_its_name_is_used_again(server):
    with connect(server.bootstrap_servers) as client:
        client.create_topic("wide", partitions=1000)
        for index in (0, 500, 999):
            client.log("wide", partition=index).append(b"old")
        SupportClient(server).delete_topics(["wide"])
        client.create_topic("wide", partitions=1000)
        assert client.log("wide", partition=999).append(b"new") == 0
        wait_until(lambda: len(list(server.data_dir.glob("wide*"))) == 1, "the old folders to go")
        assert [record.value for record in client.log("wide", partition=999).read(0)] == [b"new"]


def test_a_fail_over_ends_old_roles_at_once_and_begins_new_ones_in_slices(monkeypatch):
    apply, next_request = ReplicaManager._apply, ReplicaFetcher._next_request
    new_leaders, stale_roles, added = [], [], []

    def counting_apply(self, delta):
        before = set(self.leaders.values())
        apply(self, delta)
        new_leaders.append(len(set(self.leaders.values()) - before))
        for key, role in (*self.leaders.items(), *self._fetchers._followers.items()):
            if role.leader_epoch != self._metadata.image.partition(*key).leader_epoch:
                stale_roles.append(key)

    def counting_request(self):
        before, request = set(self._stated), next_request(self)
        added.append(len(set(self._stated) - before))
        return request

    monkeypatch.setattr(ReplicaManager, "_apply", counting_apply)
    monkeypatch.setattr(ReplicaFetcher, "_next_request", counting_request)
    monkeypatch.setattr(replica_fetcher, "MOST_ADDED_PER_FETCH", most_added := 5)
    monkeypatch.setattr(replica_manager, "ROLES_AT_ONCE", 4)
    count = 60
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("wide", partitions=count)
        last = [cluster.log("wide", partition=index) for index in range(count - 3, count)]
        assert [log.append(b"before") for log in last] == [0] * 3
        leader = cluster.leader("wide", count - 1)
        new_leaders.clear()
        leader.kill()
        assert [log.append(b"after") for log in last] == [1] * 3
        most_new_leaders = max(new_leaders)
        leader.restart()
        cluster.wait_until_healthy()
    assert not stale_roles
    assert most_new_leaders < count / 6  # each of the two heirs gets that many
    assert max(added) == most_added


def test_clients_that_share_one_answer_take_turns_to_have_it_filtered(monkeypatch):
    amend, turns, filtered_in = GuardedRoute._amend, [0], []

    def count_turn():
        turns[0] += 1

    def slow_amend(self, check, response):
        if isinstance(check.request, MetadataRequest):
            until_s = time.perf_counter() + ROUND_S
            while time.perf_counter() < until_s:
                pass
            filtered_in.append(turns[0])
            self._tasks.soon(count_turn)
        return amend(self, check, response)

    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with (
        Cluster(users={"alice": "secret"}, broker_config=settings) as cluster,
        ExitStack() as stack,
    ):
        cluster.create_topic("wide", partitions=2000)
        clients = [stack.enter_context(Connection(cluster.bootstrap_servers)) for _ in range(10)]
        for client in clients:
            log_in(client, "alice", "secret")
        monkeypatch.setattr(GuardedRoute, "_amend", slow_amend)
        for client in clients:
            client.send(MetadataRequest(topics=None))
        assert all(client.receive_frame() for client in clients)
    assert len(set(filtered_in)) == len(filtered_in) >= 10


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
