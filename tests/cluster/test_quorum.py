"""Elections among real processes, and DescribeQuorum."""

import re
import time

import pytest

from tests.cluster.servers import Servers, describe_quorum, wait_for_voters
from tests.support.programs import kafka_tool
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker_protocol.messages.remove_node_request import RemoveNodeRequest


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


# No election in these tests can come from a time-out.
PATIENT = {"controller.quorum.fetch.timeout.ms": 600_000}


@pytest.mark.parametrize("end", ["kill", pytest.param("terminate", marks=pytest.mark.slow)])
def test_a_leader_that_ends_is_replaced_without_waiting_for_a_time_out(servers, end):
    first, second, _ = servers.three(settings=PATIENT)
    before = describe_quorum(second)
    getattr(first, end)()
    after = describe_quorum(second)
    assert after.leader_id in (2, 3)
    assert after.high_watermark > before.high_watermark


@pytest.mark.slow
def test_a_silent_leader_is_replaced_and_follows_when_it_wakes(servers):
    nodes = servers.three()
    old = describe_quorum(nodes[0]).leader_id
    sleeper = nodes.pop(old - 1)
    sleeper.pause()
    assert describe_quorum(nodes[0]).leader_id != old
    sleeper.resume()
    wait_until(lambda: describe_quorum(sleeper).leader_id != old, "the old leader to follow")
    wait_for_voters(sleeper, [1, 2, 3])


@pytest.mark.slow
def test_a_machine_that_sleeps_elects_nobody(servers):
    nodes = servers.three()
    epoch = describe_quorum(nodes[0]).leader_epoch
    for node in nodes:
        node.pause()
    time.sleep(3)  # the fault itself: longer than every time-out of the quorum
    woken_ms = time.time() * 1000
    for node in reversed(nodes):
        node.resume()

    def heard_from_all():
        voters = describe_quorum(nodes[0]).current_voters
        return min(voter.last_fetch_timestamp for voter in voters) > woken_ms + 300

    wait_until(heard_from_all, "fetches after the sleep")
    assert describe_quorum(nodes[0]).leader_epoch == epoch


def test_a_cluster_resumes_on_new_ports(tmp_path):
    with Cluster(nodes=3, data_dir=tmp_path) as cluster:
        cluster.log("orders").append(b"kept")
    with Cluster(nodes=3, data_dir=tmp_path) as cluster:
        assert cluster.log("orders").latest().value == b"kept"


@pytest.mark.slow
def test_a_removed_leader_passes_on_its_vote_and_stops(servers):
    first, second, _ = servers.three()
    servers.start(join=first)
    with Connection(first.bootstrap_servers) as connection:
        assert not connection.call(RemoveNodeRequest(node_id=1)).error_code
    assert first.process.wait() == 0
    assert "node 1 was removed" in first.log
    assert wait_for_voters(second, [2, 3, 4]).observers == []
    servers.start(join=second, port=first.port)
    assert [each.replica_id for each in describe_quorum(second).observers] == [5]


@pytest.mark.slow
def test_two_of_three_die_and_one_return_is_enough(servers):
    first, second, third = servers.three()
    before = describe_quorum(third)
    first.kill()
    second.kill()
    first.start()
    assert describe_quorum(third).high_watermark > before.high_watermark


@pytest.mark.slow
def test_kafkas_tool_describes_the_quorum_through_a_follower(servers):
    _, second, _ = servers.three()

    def describe(flag):
        bootstrap = ["--bootstrap-server", second.bootstrap_servers]
        return kafka_tool("MetadataQuorumCommand", *bootstrap, "describe", flag).stdout

    status = describe("--status")
    assert re.search(r"LeaderId:\s+1\b", status)
    assert re.findall(r'"id": (\d)', status) == ["1", "2", "3"]
    assert f"PLAINTEXT://{second.bootstrap_servers}" in status
    roles = [line.split()[-1] for line in describe("--replication").splitlines()[1:]]
    assert roles == ["Leader", "Follower", "Follower"]
