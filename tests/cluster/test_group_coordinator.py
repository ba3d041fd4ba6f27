"""Groups and offsets in a cluster of three, seen through single requests."""

import pytest

from tests.support import groups
from tests.support.client import SupportClient
from tests.support.topics import Topic
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest

GROUP = "app"


@pytest.fixture
def cluster():
    with Cluster(nodes=3, broker_config={"offsets.topic.num.partitions": 3}) as cluster:
        yield cluster


def call(node, request, version=None):
    with Connection(node.address) as connection:
        return connection.call(request, version)


def new_topic(cluster):
    cluster.create_topic("orders", partitions=2)
    return Topic("orders", SupportClient(cluster).describe_topic("orders").id, 2)


def commit_error(response):
    return response.topics[0].partitions[0].error_code


def committed(cluster):
    def fetch():
        response = call(cluster.coordinator(GROUP), groups.fetch_offsets_request(GROUP))
        return not response.groups[0].error_code and response

    return groups.offsets_in(wait_until(fetch, "the coordinator"))


def test_the_first_look_up_succeeds_and_only_that_node_coordinates(cluster):
    found = call(cluster.nodes[2], FindCoordinatorRequest(key=GROUP), 3)
    errors = {node.id: call(node, groups.join_request(GROUP)).error_code for node in cluster.nodes}
    assert errors.pop(found.node_id) == ErrorCode.MEMBER_ID_REQUIRED
    assert list(errors.values()) == [ErrorCode.NOT_COORDINATOR] * 2


@pytest.mark.parametrize("end", ["kill", "stop", "wipe"])
def test_a_member_keeps_its_generation_and_offsets_when_the_coordinator_ends(cluster, end):
    topic, old = new_topic(cluster), cluster.coordinator(GROUP)
    member = call(old, groups.join_request(GROUP), 3)
    call(old, groups.sync_request(GROUP, member, {member.member_id: b"share"}))
    commit = groups.commit_request(GROUP, topic, {0: 5}, member.member_id, member.generation_id)
    assert commit_error(call(old, commit)) == ErrorCode.NONE
    getattr(old, end)()
    assert committed(cluster) == {0: 5}
    resumed = call(cluster.coordinator(GROUP), groups.sync_request(GROUP, member))
    assert (resumed.error_code, resumed.assignment) == (ErrorCode.NONE, b"share")


def test_an_isolated_coordinator_acknowledges_and_shows_no_commit(cluster):
    topic, old = new_topic(cluster), cluster.coordinator(GROUP)
    assert commit_error(call(old, groups.commit_request(GROUP, topic, {0: 5}))) == ErrorCode.NONE
    cluster.isolate(old)
    with Connection(old.address) as connection:
        connection.send(groups.commit_request(GROUP, topic, {0: 6}))
        connection.send(groups.fetch_offsets_request(GROUP))
        wait_until(lambda: cluster.coordinator(GROUP) is not old, "another coordinator")
        cluster.heal()
        assert commit_error(connection.receive()) != ErrorCode.NONE
        assert groups.offsets_in(connection.receive()) == {}
    assert committed(cluster) == {0: 5}


def test_groups_and_offsets_are_back_after_compaction_and_a_full_restart(cluster):
    topic, node = new_topic(cluster), cluster.coordinator(GROUP)
    epoch = call(node, groups.consumer_join_request(GROUP, "a", [topic.name])).member_epoch
    for offset in range(20):
        call(node, groups.commit_request(GROUP, topic, {offset % 2: offset}, "a", epoch))
    cluster.compact("__consumer_offsets")
    for each in cluster.nodes:
        each.kill()
    cluster.heal()
    assert committed(cluster) == {0: 18, 1: 19}
    beat = call(cluster.coordinator(GROUP), groups.consumer_heartbeat_request(GROUP, "a", epoch))
    assert (beat.error_code, beat.member_epoch) == (ErrorCode.NONE, epoch)
