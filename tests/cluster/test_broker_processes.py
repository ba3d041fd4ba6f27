"""What only real processes show: controller-only nodes, stalls, twins and failed directories."""

import shutil
import time

import pytest

from tests.cluster.servers import Servers
from tests.support.client import SupportClient
from tests.support.processes import free_ports
from tests.support.waiting import wait_until
from tinybroker import connect
from tinybroker_protocol.messages.cluster_status_request import ClusterStatusRequest


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


def test_a_controller_only_node_holds_no_replica_and_is_hidden_from_clients(servers):
    (port,) = free_ports(1)
    voters = {"controller.quorum.voters": f"7@127.0.0.1:{port}"}
    alone = {"node.id": 7, "process.roles": "controller"}
    servers.start(port=port, settings=voters | alone)
    brokers = [
        servers.start(settings=voters | {"node.id": n, "process.roles": "broker"}) for n in (1, 2)
    ]
    with connect(",".join(each.bootstrap_servers for each in brokers)) as client:
        client.create_topic("t")
        client.log("t").append(b"before")
        assert sorted(each.node_id for each in SupportClient(brokers[0]).metadata().brokers) == [
            1,
            2,
        ]
        status = SupportClient(brokers[0]).ask("get the status", ClusterStatusRequest())
        assert [(n.node_id, n.voter, n.replicas) for n in status.nodes] == [
            (1, False, 1),
            (2, False, 1),
            (7, True, 0),
        ]
        brokers[0].kill()
        assert client.log("t").append(b"after") == 1


def test_a_controller_that_was_suspended_does_not_fence_the_others(servers):
    """With two nodes the first is the only voter, so nobody can take over meanwhile."""
    timing = {"broker.session.timeout.ms": 2000}
    first = servers.start(settings=timing)
    second = servers.start(settings=timing, join=first)
    with connect(first.bootstrap_servers) as client:
        client.create_topic("t", partitions=2)
        first.pause()
        second.pause()
        time.sleep(2.5)  # the suspension is the input here, not a wait for anything
        first.resume()
        SupportClient(first).metadata()
        second.resume()
        client.log("t", partition=1).append(b"awake")
        found = SupportClient(first).describe_topic("t").partitions
        assert [(each.leader, each.leader_epoch) for each in found] == [(1, 0), (2, 0)]
    assert "Fencing" not in first.log


@pytest.mark.slow
def test_a_node_started_from_a_copy_of_a_running_nodes_directory_is_refused(servers, tmp_path):
    first = servers.start()
    second = servers.start(join=first)
    shutil.copytree(second.data_dir, tmp_path / "copy")
    twin = servers.launch(join=first, settings={"log.dirs": tmp_path / "copy"})
    wait_until(lambda: not twin.process.running, "the twin to give up")
    assert f"node 2 is running at {second.bootstrap_servers}" in twin.log
    assert "is a copy of its data directory" in twin.log
    with connect(first.bootstrap_servers) as client:
        client.create_topic("t", partitions=2)
        assert client.log("t", partition=1).append(b"on the original") == 0


def test_the_partitions_of_a_failed_directory_move_and_the_others_stay(servers, tmp_path):
    disks = [tmp_path / "good", tmp_path / "failing"]
    first = servers.start(settings={"log.dirs": ",".join(map(str, disks))})
    servers.start(join=first)
    with connect(first.bootstrap_servers) as client:
        client.create_topic("t", partitions=8, config={"segment.ms": 1})
        logs = [client.log("t", partition=index) for index in range(8)]
        for log in logs:
            log.append(b"before")
        doomed = {int(path.name.removeprefix("t-")) for path in disks[1].glob("t-*")}
        assert 0 < len(doomed) < 8
        disks[1].rename(tmp_path / "unplugged")
        disks[1].touch()

        def out_of_sync():
            for log in logs:
                log.append(b"after")
            found = SupportClient(first).describe_topic("t").partitions
            return {index for index, each in enumerate(found) if 1 not in each.isr}

        assert wait_until(out_of_sync, "the failure to be reported") == doomed
        assert [log.read(0, max_records=1)[0].value for log in logs] == [b"before"] * 8
