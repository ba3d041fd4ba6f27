import re

import pytest

from tests.support import groups
from tests.support.programs import kafka_tool
from tests.support.server import Server
from tests.support.topics import create_topic
from tests.support.wire import Connection
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest


@pytest.mark.slow
def test_kafka_decodes_every_kind_of_record_that_groups_store(tmp_path):
    server = Server(tmp_path, settings={"offsets.topic.num.partitions": 1})
    with server, Connection(server.bootstrap_servers) as connection:
        topic = create_topic(connection, "orders", 1, None)
        connection.call(FindCoordinatorRequest(coordinator_keys=["app"]))
        connection.call(groups.commit_request("app", topic, {0: 41}))
        joined = connection.call(groups.join_request("app", group_instance_id="one"))
        connection.call(
            groups.sync_request("app", joined, {joined.member_id: groups.assignment({})})
        )
        connection.call(groups.consumer_join_request("app", "new", subscribed_topic_regex="ord.*"))
    (segment,) = server.data_dir.glob("__consumer_offsets-0/*.log")
    dump = kafka_tool("DumpLogSegments", "--offsets-decoder", "--files", segment)
    assert "Error" not in dump.stdout + dump.stderr
    types = {int(number) for number in re.findall(r'key: \{"type":"(\d+)"', dump.stdout)}
    assert types == {1, 2, 3, 5, 6, 7, 8, 16}
    for fact in ('"offset":41', '"groupInstanceId":"one"', '"topics":["orders"]'):
        assert fact in dump.stdout
