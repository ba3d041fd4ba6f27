"""Admin requests on three nodes, and listeners, which the differential tests cannot show."""

import contextlib

import pytest

from tests.support.batches import batch
from tests.support.configs import BROKER, SET, TOPIC, describe_request, edit_request, values_of
from tests.support.names import unique_name
from tests.support.processes import free_ports
from tests.support.server import Server
from tests.support.topics import Topic, creatable, produce_request
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest, DeleteTopicState
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic


@pytest.fixture(scope="module")
def nodes():
    """A connection to each node, by its id."""
    with Cluster(nodes=3) as cluster, contextlib.ExitStack() as stack:
        with Connection(cluster.bootstrap_servers.split(",")[0]) as first:
            brokers = first.call(MetadataRequest()).brokers
        yield {b.node_id: stack.enter_context(Connection(f"{b.host}:{b.port}")) for b in brokers}


def describe(connection, name, *, create=False):
    topics = [MetadataRequestTopic(name=name)]
    request = MetadataRequest(topics=topics, allow_auto_topic_creation=create)
    return connection.call(request).topics[0]


def create(connection, partitions=1):
    request = CreateTopicsRequest(topics=[creatable(unique_name("t"), partitions, -1)])
    (result,) = connection.call(request).topics
    return Topic(result.name, result.topic_id)


def test_a_topic_is_usable_everywhere_once_any_node_has_created_it_and_gone_once_deleted(nodes):
    for asked in nodes.values():
        topic = create(asked, partitions=3)
        views = [describe(connection, topic.name) for connection in nodes.values()]
        assert views == [views[0]] * 3
        assert {partition.leader_id for partition in views[0].partitions} == nodes.keys()
        for partition in views[0].partitions:
            request = produce_request(topic, {partition.partition_index: batch(b"value")})
            (answer,) = nodes[partition.leader_id].call(request).responses[0].partition_responses
            assert answer.error_code == ErrorCode.NONE
        asked.call(DeleteTopicsRequest(topics=[DeleteTopicState(topic_id=topic.id)]))
        codes = {describe(connection, topic.name).error_code for connection in nodes.values()}
        assert codes == {ErrorCode.UNKNOWN_TOPIC_OR_PARTITION}


def test_a_topic_made_on_first_use_takes_the_defaults_of_three_nodes(nodes):
    node, connection = max(nodes.items())
    name = unique_name("t")
    describe(connection, name, create=True)
    request = CreateTopicsRequest(topics=[creatable(name)])  # waits for all that went before
    assert connection.call(request).topics[0].error_code == ErrorCode.TOPIC_ALREADY_EXISTS
    assert len(describe(connection, name).partitions[0].replica_nodes) == 3
    assert values_of(connection.call(describe_request(TOPIC, name)))["min.insync.replicas"] == "2"
    settings = values_of(connection.call(describe_request(BROKER, str(node))))
    assert (settings["default.replication.factor"], settings["node.id"]) == ("3", str(node))


def test_a_change_is_in_force_on_every_node_when_any_has_answered(nodes):
    def in_force():
        request = describe_request(TOPIC, topic.name)
        return [values_of(each.call(request))["retention.bytes"] for each in nodes.values()]

    first, second, third = nodes.values()
    topic = create(first)
    second.call(edit_request(BROKER, "", ("log.retention.bytes", SET, "1000000")))
    assert in_force() == ["1000000"] * 3
    first.call(edit_request(BROKER, str(list(nodes)[2]), ("log.retention.bytes", SET, "2000000")))
    assert in_force() == ["1000000", "1000000", "2000000"]
    third.call(edit_request(TOPIC, topic.name, ("retention.bytes", SET, "3000000")))
    assert in_force() == ["3000000"] * 3


def test_dynamic_settings_outlive_a_kill(server):
    with Connection(server.bootstrap_servers) as connection:
        topic = create(connection)
        connection.call(edit_request(BROKER, "", ("log.retention.ms", SET, "1234")))
        connection.call(edit_request(TOPIC, topic.name, ("segment.ms", SET, "5678")))
    with Connection(server.restart().bootstrap_servers) as connection:
        values = values_of(connection.call(describe_request(TOPIC, topic.name)))
    assert (values["retention.ms"], values["segment.ms"]) == ("1234", "5678")


def test_a_file_in_kafkas_style_gives_each_listener_its_own_address(tmp_path):
    inside, outside, controller = free_ports(3)
    path = tmp_path / "server.properties"
    path.write_text(
        f"""
        process.roles=broker,controller
        node.id=7
        controller.quorum.bootstrap.servers=localhost:{controller}
        listeners=INSIDE://127.0.0.1:{inside},OUTSIDE://127.0.0.1:{outside},\\
                  CONTROLLER://127.0.0.1:{controller}
        advertised.listeners=OUTSIDE://kafka.invalid:19092
        listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
        controller.listener.names=CONTROLLER
        inter.broker.listener.name=INSIDE
        auto.create.topics.enable=false
        num.network.threads=3
        share.coordinator.state.topic.min.isr=1
        log.retention.hours=168
        """
    )
    with Server(tmp_path, arguments=["--config", path, "--log-level", "info"]) as server:
        for port, told in ((inside, ("127.0.0.1", inside)), (outside, ("kafka.invalid", 19092))):
            with Connection(f"127.0.0.1:{port}") as connection:
                (broker,) = connection.call(MetadataRequest()).brokers
                assert (broker.node_id, broker.host, broker.port) == (7, *told)
                absent = describe(connection, "absent", create=True)
                assert absent.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        assert server.log.count("num.network.threads") == 1
