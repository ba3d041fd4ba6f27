"""`connect()`, against our broker and against Apache Kafka."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from tinybroker import ArgumentError, BrokerError, Record, TinybrokerError


def values(records):
    return [record.value for record in records]


def test_a_record_is_read_back_whole(client, topic):
    now_ms = int(time.time() * 1000)
    headers = (("trace", b"1"), ("trace", None))
    client.create_topic(topic, partitions=3, replication_factor=1, config={"retention.ms": 600_000})
    log = client.log(topic, partition=2)
    assert (log.latest(), log.read(0)) == (None, [])
    assert log.append(b"value", key=b"key", headers=headers, timestamp_ms=now_ms) == 0
    assert log.append(None, headers={"a": b""}, timestamp_ms=now_ms) == 1
    assert log.read(0) == [
        Record(topic, 2, 0, b"key", b"value", now_ms, headers),
        Record(topic, 2, 1, None, None, now_ms, (("a", b""),)),
    ]
    assert log.latest().offset == 1


def test_a_read_spans_fetches_and_stops_at_max_records(client, topic):
    log = client.log(topic)
    written = [bytes([n]) * 600_000 for n in range(4)]
    for value in written:
        log.append(value)
    assert values(log.read(0)) == written
    assert values(log.read(1, max_records=2)) == written[1:3]
    assert log.read(4) == log.read(0, max_records=0) == []


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_read_starts_inside_a_compressed_batch(client, address, topic, codec):
    client.create_topic(topic)
    producer = Producer({"bootstrap.servers": address, "compression.type": codec, "linger.ms": 500})
    for n in range(5):
        producer.produce(topic, b"%d" % n * 100, partition=0)
    assert producer.flush(30) == 0
    assert [record.offset for record in client.log(topic).read(3)] == [3, 4]
    assert client.log(topic).latest().value == b"4" * 100


def test_threads_that_share_a_client_get_an_offset_each(client, topic):
    log = client.log(topic)
    written = [b"%d" % n for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        offsets = list(pool.map(log.append, written))
    assert [(r.offset, r.value) for r in log.read(0)] == sorted(zip(offsets, written, strict=True))


def test_refusals_carry_kafkas_error_and_name_the_cause(client, topic):
    client.create_topic(topic, config={"max.message.bytes": 1000})
    log, missing = client.log(topic), f"{topic}-missing"
    for action, name, message in [
        (lambda: client.create_topic(topic), "TOPIC_ALREADY_EXISTS", topic),
        (lambda: client.create_topic("../x"), "INVALID_TOPIC_EXCEPTION", "../x"),
        (lambda: client.create_topic(missing, config={"nope": 1}), "INVALID_CONFIG", "nope"),
        (lambda: log.append(b"x" * 2000), "MESSAGE_TOO_LARGE", topic),
        (lambda: log.read(7), "OFFSET_OUT_OF_RANGE", "starts at offset 0 and ends at 0"),
        (lambda: client.log(missing).read(0), "UNKNOWN_TOPIC_OR_PARTITION", "does not exist"),
        (lambda: client.log(topic, partition=1).latest(), "UNKNOWN_TOPIC_OR_PARTITION", "0 to 0"),
    ]:
        with pytest.raises(BrokerError) as refusal:
            action()
        assert refusal.value.name == name
        assert message in str(refusal.value)
    assert log.append(b"a") == 0


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: c.log("t").append("text"), "value must be bytes or None, not str"),
        (lambda c: c.log("t").append(b"", key=5), "key must be bytes or None, not int"),
        (lambda c: c.log("t").append(b"", headers={"a": "b"}), "header 'a' must be bytes"),
        (lambda c: c.log("t").read(-1), "offset must be"),
        (lambda c: c.log("t").latest(isolation_level="dirty"), "isolation_level must be"),
        (lambda c: c.log("t", partition=-1), "partition must be"),
        (lambda c: c.log(None), "topic must be str"),
        (lambda c: c.create_topic(b"t"), "topic must be str"),
        (lambda c: c.create_topic("t", partitions=0), "partitions must be"),
        (lambda c: c.create_topic("t", config={"retention.ms": None}), "retention.ms"),
        (lambda c: c.create_topic("\udc80"), "cannot be sent"),
    ],
)
def test_a_wrong_argument_is_named(client, misuse, message):
    with pytest.raises(TinybrokerError, match=message):
        misuse(client)


def test_a_closed_client_says_so(client):
    client.close()
    with pytest.raises(ArgumentError, match="closed"):
        client.log("t").latest()
