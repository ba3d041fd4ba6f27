"""Each client produces, consumes in a group, commits and resumes."""

import pytest

from tests.compat.clients.drivers import CLIENTS
from tests.support.names import unique_name
from tests.support.topics import stored_batches

# kafka-go closes a reader only when its ten-second long poll has ended.
SLOW = ("kafka-go", "java-kip-848")
CASES = [
    pytest.param(client, id=name, marks=[pytest.mark.slow] if name in SLOW else [])
    for name, client in CLIENTS.items()
]


def make_records(numbers):
    # A client sends a batch uncompressed unless compression makes it smaller.
    return [(f"key-{n}", f"value-{n}-" * 40) for n in numbers]


def as_lines(records, codecs):
    return sorted(f"{key} {value} codec={codec}" for key, value in records for codec in codecs)


def stored_codecs(connection, topic):
    """Pairs of the codec that a record was sent with, and the one that its batch is stored in."""
    return {
        (record.headers[0][1].decode(), batch.codec)
        for index in topic.partitions
        for batch in stored_batches(connection, topic, index)
        for record in batch.records
    }


@pytest.mark.parametrize("client", CASES)
def test_a_client_reads_back_every_codec_and_resumes_from_its_commit(
    client, tinybroker_address, connection, topic, group
):
    def round_trip(records, codecs):
        client.produce(tinybroker_address, topic.name, codecs, records)
        lines = client.consume(tinybroker_address, topic.name, group, len(records) * len(codecs))
        assert sorted(lines) == as_lines(records, codecs)

    round_trip(make_records(range(20)), client.codecs)
    assert stored_codecs(connection, topic) == {(codec, codec) for codec in client.codecs}
    round_trip(make_records(range(20, 40)), ["none"])


def test_a_topic_is_created_by_the_first_record(tinybroker_address, group):
    client, topic, records = CLIENTS["kafka-python"], unique_name("new"), make_records(range(3))
    client.produce(tinybroker_address, topic, ["none"], records)
    assert client.consume(tinybroker_address, topic, group, 3) == as_lines(records, ["none"])
