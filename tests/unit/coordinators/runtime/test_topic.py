import pytest

from tinybroker.coordinators.runtime.topic import partition_for


@pytest.mark.parametrize(
    ("key", "java_hash"),
    [
        ("", 0),
        ("orders", -1008770331),
        ("console-consumer-12345", 158455506),
        ("my-application-group", 243207649),
        ("größe", 98762257),
        ("\N{GRINNING FACE} team", -1297216774),
    ],
)
def test_a_key_goes_where_kafka_puts_it(key, java_hash):
    assert partition_for(key, 50) == abs(java_hash) % 50


def test_the_lowest_hash_counts_as_zero():
    assert partition_for("polygenelubricants", 50) == 0
