from tests.support.batches import batch
from tests.support.topics import create_topic, produce_request
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker_protocol.errors import ErrorCode


def test_a_full_node_refuses_new_producers_and_serves_the_others():
    with (
        Cluster(broker_config={"max.producer.ids": 3}) as cluster,
        Connection(cluster.bootstrap_servers) as connection,
    ):
        topic = create_topic(connection, "orders", 2)

        def write(index, producer_id, sequence=0):
            producer = (producer_id, 0, sequence) if producer_id >= 0 else (-1, -1, -1)
            request = produce_request(topic, {index: batch(b"v", producer=producer)})
            return connection.call(request).responses[0].partition_responses[0]

        assert [write(*each).error_code for each in ((0, 1), (1, 1), (0, 2))] == [0, 0, 0]
        refused = write(1, 2)
        assert refused.error_code == ErrorCode.POLICY_VIOLATION
        assert "max.producer.ids" in refused.error_message
        assert (write(0, 2, 1).base_offset, write(1, -1).base_offset) == (2, 1)
