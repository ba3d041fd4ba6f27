import gc
import socket
import sys
import threading
import weakref

import psutil
import pytest

import tinybroker
from tests.support.inside import break_an_invariant, in_first_node, make_processes_breakable
from tests.support.plain import is_gone, metadata, values
from tests.support.processes import Process, run
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import ArgumentError, Cluster, CrashError, StartupError, TinybrokerError
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_three_nodes_are_ready_only_when_all_vote_and_know_each_other(processes):
    log = TopicData(topic_name="__cluster_metadata", partitions=[PartitionData()])
    with Cluster(nodes=3, processes=processes) as cluster:
        with Connection(cluster.nodes[0].address) as connection:
            (quorum,) = connection.call(DescribeQuorumRequest(topics=[log])).topics[0].partitions
        assert sorted(voter.replica_id for voter in quorum.current_voters) == [1, 2, 3]
        for node in cluster.nodes:
            known = {each.node_id: f"{each.host}:{each.port}" for each in metadata(node).brokers}
            assert known == {each.id: each.address for each in cluster.nodes}
        assert cluster.bootstrap_servers == ",".join(node.address for node in cluster.nodes)


def test_closing_leaves_no_thread_port_file_descriptor_or_process(processes):
    def holdings():
        me = psutil.Process()
        ours = [each for each in threading.enumerate() if each.name == "tinybroker-cluster"]
        # Windows has no such count. There a file that is left open keeps its directory.
        descriptors = me.num_fds() if psutil.POSIX else len(me.net_connections())
        return descriptors, len(ours), {child.pid for child in me.children()}

    Cluster().start().close()  # the loop's library keeps a few descriptors for good
    before = holdings()
    with Cluster(nodes=3, processes=processes) as cluster:
        cluster.log("orders").append(b"a")
        cluster.nodes[1].pause()
        cluster.isolate(3)
        nodes = [(node.address, node.data_dir) for node in cluster.nodes]
    after = holdings()
    assert after[0] <= before[0] and after[1:] == before[1:]
    assert not any(is_listening(address) or path.parent.exists() for address, path in nodes)


def test_a_closed_cluster_is_garbage():
    with Cluster() as cluster:
        cluster.log("orders").append(b"a")
        node = in_first_node(cluster, weakref.ref)
    gc.collect()
    assert node() is None


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_data_directory_keeps_the_records_for_the_next_cluster(processes, nodes, tmp_path):
    for value in (b"a", b"b"):
        with Cluster(nodes=nodes, processes=processes, data_dir=tmp_path) as cluster:
            cluster.log("orders").append(value)
            found = values(cluster, "orders")
    assert found == [b"a", b"b"]


def test_a_data_directory_is_not_opened_with_too_few_nodes(tmp_path):
    Cluster(nodes=3, data_dir=tmp_path).start().close()
    with pytest.raises(StartupError, match="holds a cluster of 3 nodes, not 1"):
        Cluster(data_dir=tmp_path).start()


def test_a_data_directory_in_use_is_refused(processes, tmp_path):
    with Cluster(data_dir=tmp_path) as first:
        with pytest.raises(StartupError, match="in use"):
            Cluster(data_dir=tmp_path, processes=processes).start()
        assert first.log("orders").append(b"a") == 0


def test_broker_config_reaches_every_node(processes):
    with Cluster(processes=processes, broker_config={"num.partitions": 4}) as cluster:
        assert cluster.log("orders", partition=3).append(b"a") == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 0}, "nodes must be an integer from 1"),
        ({"nodes": "3"}, "nodes must be an integer from 1"),
        ({"broker_config": {"num.partition": 1}}, "num.partitions"),
        ({"broker_config": {"log.dirs": "x"}}, "Cluster chooses it for each node"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, message):
    with pytest.raises(TinybrokerError, match=message):
        Cluster(**options)


def test_a_call_with_wrong_arguments_is_blamed_on_cluster():
    with pytest.raises(TypeError, match=r"^Cluster\.send\(\) missing 1 required"):
        Cluster().send("orders")
    with pytest.raises(TypeError, match=r"^Cluster\.__init__\(\) got an unexpected keyword"):
        Cluster(node=3)


def test_every_public_method_is_clusters_own_and_has_a_docstring():
    for name in dir(Cluster):
        assert name.startswith("_") or vars(Cluster)[name].__doc__, name


def test_a_cluster_that_is_not_running_says_so():
    cluster = Cluster()
    with pytest.raises(ArgumentError, match="not running"):
        cluster.log("orders")
    log, (node,) = cluster.start().log("orders"), cluster.nodes
    cluster.close()
    cluster.close()
    for use in (log.latest, node.kill):
        with pytest.raises(ArgumentError, match="closed"):
            use()


def test_a_crash_ends_a_wait_with_the_brokers_traceback(processes, monkeypatch):
    make_processes_breakable(monkeypatch)
    with Cluster(nodes=3, processes=processes) as cluster:
        cluster.nodes[2].kill()
        break_an_invariant(cluster)
        with pytest.raises(CrashError, match=r"(?s)node 1 crashed.*Traceback.*watermark went back"):
            cluster.wait_until_healthy()
        cluster.heal()
        cluster.wait_until_healthy()


def test_a_crash_that_nothing_noticed_is_raised_by_close():
    cluster = Cluster().start()
    (node,) = cluster.nodes
    break_an_invariant(cluster)
    wait_until(lambda: not node.running, "the crash")
    with pytest.raises(CrashError, match="watermark went back"):
        cluster.close()
    assert not node.data_dir.exists()


def test_a_process_that_dies_unasked_is_a_crash():
    with Cluster(processes=True) as cluster:
        (node,) = cluster.nodes
        psutil.Process(node.pid).kill()
        wait_until(lambda: not node.running, "the death to be noticed")
        status = -9 if psutil.POSIX else 15
        with pytest.raises(CrashError, match=f"its process ended with status {status}"):
            cluster.log("orders").latest()


def test_processes_die_with_their_parent_even_when_paused(tmp_path):
    script = (
        "import time, tinybroker\n"
        "cluster = tinybroker.Cluster(processes=True).start()\n"
        "cluster.nodes[0].pause()\n"
        "print(cluster.nodes[0].pid, flush=True)\n"
        "time.sleep(300)"
    )
    with Process(
        [sys.executable, "-c", script], tmp_path / "log", env={"TMPDIR": str(tmp_path)}
    ) as parent:
        child = psutil.Process(int(parent.wait_for(lambda: parent.log, "the child's id")))
    wait_until(lambda: is_gone(child), "the child to end")


def test_a_cluster_that_is_never_closed_is_cleaned_up_at_exit(tmp_path):
    script = "import tinybroker; tinybroker.Cluster().start().log('orders').append(b'a')"
    result = run([sys.executable, "-c", script], env={"TMPDIR": str(tmp_path)})
    assert (result.stderr, list(tmp_path.iterdir())) == ("", [])


def test_importing_the_package_imports_nothing_else_of_it():
    script = "import sys, tinybroker; print([m for m in sys.modules if m.startswith('tinybroker')])"
    assert run([sys.executable, "-c", script]).stdout == "['tinybroker']\n"


def test_the_manual_names_the_whole_public_api(request):
    manual = (request.config.rootpath / "docs" / "api.md").read_text()
    for name in tinybroker.__all__:
        public = getattr(tinybroker, name)
        assert f"`{name}" in manual
        if isinstance(public, type) and not issubclass(public, Exception):
            for member in set(dir(public)) - set(dir(tuple)):
                assert member.startswith("_") or f"`{member}" in manual, f"{name}.{member}"
