"""Founding, joining and resuming, on real processes."""

import shutil

import pytest

from tests.cluster.servers import (
    Servers,
    describe_quorum,
    directories,
    last_words,
    metadata,
    wait_for_voters,
    wipe,
)
from tests.support.batches import batch
from tests.support.processes import free_ports
from tests.support.server import Server
from tests.support.topics import creatable, create_topic, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


def create(server, name):
    with Connection(server.bootstrap_servers) as connection:
        (result,) = connection.call(CreateTopicsRequest(topics=[creatable(name, 1)])).topics
    assert not result.error_code, result


def topic_names(server):
    return sorted(topic.name for topic in metadata(server).topics)


def rejoined(node):
    try:
        return topic_names(node) == ["orders"]
    except OSError:  # it drops its connections when it starts over
        return False


def test_a_backup_of_a_running_node_is_not_trusted_as_the_original_is(servers, tmp_path):
    node = servers.start(arguments=["--log-level", "info"])
    node.kill()
    node.start()
    assert "its writes were kept" in node.log and "it may have lost records" not in node.log
    node.kill()
    shutil.copytree(node.data_dir, tmp_path / "backup")
    shutil.rmtree(node.data_dir)
    shutil.copytree(tmp_path / "backup", node.data_dir)

    node.start()

    assert "it may have lost records" in node.log


def test_joiners_get_ids_in_turn_and_vote_only_once_there_are_three(servers):
    first = servers.start()
    second = servers.start(join=first)
    quorum = describe_quorum(second)
    assert list(directories(quorum.current_voters)) == [1]
    assert list(directories(quorum.observers)) == [2]
    third = servers.start(join=second)
    assert wait_for_voters(third, [1, 2, 3]).observers == []
    assert len({metadata(node).cluster_id for node in (first, second, third)}) == 1


@pytest.mark.slow
def test_a_joiner_whose_peer_is_unreachable_waits_and_never_founds(servers, tmp_path):
    with_port = Server(tmp_path / "unused", port=free_ports(1)[0])
    joiner = servers.launch(join=with_port)
    joiner.process.wait_for(lambda: "no answer from" in joiner.log, "the joiner's complaint")
    assert "ready" not in joiner.log
    founder = servers.start(port=with_port.port)
    joiner.wait_until_ready()
    assert metadata(joiner).cluster_id == metadata(founder).cluster_id


def test_a_wiped_founder_rejoins_under_its_id_with_a_new_directory(servers):
    founder, second, _ = servers.three()
    create(founder, "orders")
    cluster_id = metadata(founder).cluster_id
    old_directory = directories(describe_quorum(founder).current_voters)[1]
    wipe(founder)
    founder.start()
    wait_for_voters(second, [1, 2, 3], without_directory=old_directory)
    assert metadata(founder).cluster_id == cluster_id
    assert topic_names(founder) == ["orders"]


@pytest.mark.slow
def test_a_wiped_founder_that_took_topics_stops_and_names_both_clusters(servers):
    founder, *others = servers.three()
    create(founder, "orders")
    old_id = metadata(founder).cluster_id
    for node in others:
        node.pause()
    wipe(founder)
    founder.start()
    create(founder, "written-to-the-wrong-cluster")
    new_id = metadata(founder).cluster_id
    for node in others:
        node.resume()
    for _ in range(2):
        line = last_words(founder)
        assert old_id in line
        assert new_id in line
        founder.start(wait=False)


@pytest.mark.slow
def test_a_wiped_founder_and_the_node_that_joined_it_get_their_old_ids_back(servers):
    founder, *others = servers.three()
    fourth = servers.start(join=founder)
    create(founder, "orders")
    ids = {broker.port: broker.node_id for broker in metadata(fourth).brokers}
    for node in others:
        node.pause()
    for node in (founder, fourth):
        wipe(node)
    for node in (founder, fourth):
        node.start()
    assert [broker.node_id for broker in metadata(fourth).brokers] == [1, 2]
    for node in others:
        node.resume()
    wait_until(lambda: rejoined(founder) and rejoined(fourth), "both to rejoin")
    wait_until(lambda: len(metadata(fourth).brokers) == 4, "all four to be live")
    assert {broker.port: broker.node_id for broker in metadata(fourth).brokers} == ids


@pytest.mark.slow
def test_a_wiped_founder_with_a_fixed_cluster_id_is_not_taken_for_its_old_self(servers):
    founder, *others = servers.three(settings={"cluster.id": "fixed"})
    create(founder, "orders")
    for node in others:
        node.pause()
    wipe(founder)
    founder.start()
    for node in others:
        node.resume()
    wait_until(lambda: rejoined(founder), "the founder to rejoin")


@pytest.mark.slow
def test_a_wiped_joiner_inherits_its_id_before_anyone_has_missed_it(servers):
    patient = {"broker.session.timeout.ms": 60_000, "controller.quorum.fetch.timeout.ms": 60_000}
    first = servers.start(settings=patient)
    second = servers.start(join=first, settings=patient)
    wipe(second)
    second.start()
    assert list(directories(describe_quorum(first).observers)) == [2]
    assert sorted(broker.node_id for broker in metadata(second).brokers) == [1, 2]


@pytest.mark.slow
def test_a_wiped_joiner_finds_the_cluster_although_its_seed_is_gone(servers):
    founder, _, third = servers.three()
    fourth = servers.start(join=founder)
    founder.kill()
    wipe(fourth)
    fourth.start()
    assert list(directories(describe_quorum(third).observers)) == [4]


@pytest.mark.slow
def test_a_voter_that_restarts_on_another_port_keeps_its_place(servers):
    first, second, third = servers.three()
    before = directories(describe_quorum(first).current_voters)
    first.kill()
    first.port = 0
    first.start()
    assert directories(wait_for_voters(first, [1, 2, 3]).current_voters) == before
    second.kill()
    create(third, "needs-the-moved-voter")


@pytest.mark.slow
def test_a_voter_that_is_dead_for_good_is_replaced_by_a_fresh_node(servers):
    settings = {"controller.quorum.replace.voter.ms": 500}
    first, second, third = servers.three(settings=settings)
    first.kill()
    fourth = servers.start(join=second, settings=settings)
    wait_for_voters(fourth, [2, 3, 4])
    third.kill()
    assert describe_quorum(fourth).leader_id in (2, 4)


@pytest.mark.slow
def test_five_nodes_vote_on_request(servers):
    settings = {"controller.quorum.target.voters": 5}
    first = servers.start(settings=settings)
    for _ in range(4):
        servers.launch(join=first, settings=settings)
    wait_for_voters(first, [1, 2, 3, 4, 5])


@pytest.mark.slow
def test_a_late_joiner_and_a_restarted_node_start_from_a_snapshot(servers):
    settings = {"metadata.log.max.record.bytes.between.snapshots": 500}
    first = servers.start(settings=settings)
    names = [f"topic-{index:02}" for index in range(30)]
    for name in names:
        create(first, name)
    assert not list(first.data_dir.glob(f"__cluster_metadata-0/{0:020}.log"))
    first.restart()
    assert topic_names(servers.start(join=first)) == topic_names(first) == names


def test_static_voters_found_one_cluster_once_all_have_met(servers):
    ports = free_ports(8)
    voters = ",".join(f"{node_id}@127.0.0.1:{ports[node_id]}" for node_id in (1, 2, 3))

    def launch(node_id):
        client = f"PLAINTEXT://127.0.0.1:{ports[node_id + 3]}"
        controller = f",CONTROLLER://127.0.0.1:{ports[node_id]}" if node_id <= 3 else ""
        settings = {
            "node.id": node_id,
            "cluster.id": "MkU3OEVBNTcwNTJENDM2Qk",
            "process.roles": "broker,controller" if controller else "broker",
            "controller.quorum.voters": voters,
            "controller.listener.names": "CONTROLLER",
            "listeners": client + controller,
        }
        return servers.launch(settings=settings)

    nodes = [launch(node_id) for node_id in (1, 4, 3, 2)]
    for node in nodes:
        node.wait_until_ready()
    quorum = wait_for_voters(nodes[0], [1, 2, 3])
    assert list(directories(quorum.observers)) == [4]
    assert {metadata(node).cluster_id for node in nodes} == {"MkU3OEVBNTcwNTJENDM2Qk"}

    create(nodes[0], "orders")
    wipe(nodes[0])
    nodes[0].start()
    wait_for_voters(nodes[1], [1, 2, 3], without_directory=directories(quorum.current_voters)[1])
    assert topic_names(nodes[0]) == ["orders"]


@pytest.mark.slow
def test_a_majority_of_static_voters_does_not_found_without_the_rest(servers):
    ports = dict(enumerate(free_ports(3), 1))
    voters = ",".join(f"{node_id}@127.0.0.1:{port}" for node_id, port in ports.items())
    first, _ = (
        servers.launch(port=ports[n], settings={"node.id": n, "controller.quorum.voters": voters})
        for n in (1, 2)
    )
    complaint = f"no answer from 127.0.0.1:{ports[3]}\n"
    first.process.wait_for(lambda: complaint in first.log, "the founder's complaint")
    assert "ready" not in first.log


@pytest.mark.slow
def test_a_wiped_sole_voter_founds_no_second_cluster_and_says_what_is_missing(servers):
    founder = servers.start()
    servers.start(join=founder)
    wipe(founder)
    founder.start(wait=False)
    founder.process.wait_for(lambda: "has no controller" in founder.log, "the founder's complaint")


def test_a_wrong_cluster_id_and_a_duplicate_node_id_are_refused_by_name(servers):
    first = servers.start(settings={"cluster.id": "ours"})
    stranger = servers.launch(join=first, settings={"cluster.id": "theirs"})
    twin = servers.launch(join=first, settings={"node.id": 1})
    assert f"'theirs', but {first.bootstrap_servers} is in cluster 'ours'" in last_words(stranger)
    assert f"node id 1 is in use by the node at {first.bootstrap_servers}" in last_words(twin)
    assert describe_quorum(first).observers == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"cluster.id": "other"}, "belongs to cluster 'ours'"), ({"node.id": 7}, "belongs to node 1")],
)
def test_settings_that_contradict_the_directory_are_refused(servers, settings, cause):
    node = servers.start(settings={"cluster.id": "ours"})
    node.kill()
    node.settings = settings
    assert cause in last_words(node.start(wait=False))


@pytest.mark.slow
def test_a_directory_of_one_cluster_cannot_join_another(servers):
    ours = servers.start(settings={"cluster.id": "ours"})
    theirs = servers.start(settings={"cluster.id": "theirs"})
    theirs.kill()
    moved = Server(theirs.data_dir.parent, join=ours.bootstrap_servers)
    servers.callback(moved.kill)
    line = last_words(moved.start(wait=False))
    assert f"cluster 'theirs', but {ours.bootstrap_servers} is in another, 'ours'" in line
    assert "ready" not in moved.process.log
    assert metadata(ours).cluster_id == "ours"


@pytest.mark.slow
def test_a_node_whose_place_was_taken_is_refused_when_it_returns(servers):
    first = servers.start()
    second = servers.start(join=first)
    second.kill()
    heir = servers.start(join=first, port=second.port)
    second.port = 0
    assert f"is now at {heir.bootstrap_servers}" in last_words(second.start(wait=False))
    assert {broker.port for broker in metadata(first).brokers} == {first.port, heir.port}


@pytest.mark.slow
def test_partitions_without_their_metadata_are_kept_and_refused(servers):
    node = servers.start(settings={"cluster.id": "ours"})
    with Connection(node.bootstrap_servers) as connection:
        topic = create_topic(connection, "orders")
        connection.call(produce_request(topic, {0: batch(b"precious")}))
    node.terminate()
    shutil.rmtree(node.data_dir / "__cluster_metadata-0")
    assert "orders-0' holds a partition" in last_words(node.start(wait=False))
    joiner = Server(node.data_dir.parent, join=servers.start().bootstrap_servers)
    servers.callback(joiner.kill)
    assert "belongs to cluster 'ours'" in last_words(joiner.start(wait=False))
    (node.data_dir / "owner").unlink()
    assert "has partitions but no metadata" in last_words(joiner.start(wait=False))
    assert b"precious" in next(node.data_dir.glob("orders-0/*.log")).read_bytes()
