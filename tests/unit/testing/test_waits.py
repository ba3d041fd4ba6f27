"""`send`, `records`, `committed` and the waits."""

import json
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum

import pydantic
import pydantic.v1
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka.partitioner import murmur2

from tests.support.client import SupportClient
from tests.support.waiting import eventually, wait_until
from tinybroker import ArgumentError, BrokerError, TimedOutError
from tinybroker.client import groups
from tinybroker.testing import causes

NEW_YEAR_MS = 1_704_067_200_000


class Size(Enum):
    LARGE = "L"


@dataclass
class Item:
    size: Size


@dataclass(slots=True)
class Order:
    user_id: int
    at: date
    items: list[Item]


class OrderModel(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")
    at: date
    items: list[Item]


class OldOrderModel(pydantic.v1.BaseModel):
    user_id: int = pydantic.v1.Field(alias="userId")
    at: date
    items: list[dict[str, Size]]


def consumer(cluster, group, topic, **settings):
    client = Consumer(
        {"bootstrap.servers": cluster.bootstrap_servers, "group.id": group, **settings}
    )
    client.subscribe([topic])
    return closing(client)


def begin_transaction(cluster, topic, value):
    settings = {"bootstrap.servers": cluster.bootstrap_servers, "transactional.id": "one"}
    producer = Producer(settings)
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.list_topics(topic, 30)
    producer.produce(topic, value)
    producer.flush(30)
    return producer


def test_keys_are_placed_as_java_does_and_keep_their_order(single):
    single.create_topic("orders", partitions=5)
    single.send("orders", ({"user": f"ü{n % 20}", "n": n} for n in range(100)), key="user")
    records = single.records("orders")
    rows = [json.loads(record.value) for record in records]
    assert [r.key for r in records] == [row["user"].encode() for row in rows]
    assert [r.partition for r in records] == [(murmur2(r.key) & 0x7FFFFFFF) % 5 for r in records]
    places = [(record.partition, row["n"]) for record, row in zip(records, rows, strict=True)]
    assert places == sorted(places) and len(places) == 100


def test_keys_can_be_placed_as_confluent_kafka_does(single):
    keys = [f"ü{n}".encode() for n in range(50)]
    for topic in ("ours", "theirs"):
        single.create_topic(topic, partitions=7)
    single.send("ours", keys, key=lambda row: row, partitioner="librdkafka")
    with Producer(single.client_config("confluent-kafka")) as producer:
        for key in keys:
            producer.produce("theirs", key, key)
    ours, theirs = ({r.key: r.partition for r in single.records(t)} for t in ("ours", "theirs"))
    assert ours == theirs and len(set(ours.values())) == 7


def test_dataclasses_and_models_are_sent_as_json_and_their_fields_can_be_named(single):
    day, items = date(2024, 1, 1), [Item(Size.LARGE)]
    model = OrderModel(userId=7, at=day, items=items)
    old_model = OldOrderModel(userId=7, at=day, items=[{"size": "L"}])
    single.send("orders", [Order(7, day, items), model, old_model], key="user_id", timestamp="at")
    single.send("orders", [{"inner": model}, None])
    *records, nested, tombstone = single.records("orders")
    rest = {"at": "2024-01-01", "items": [{"size": "L"}]}
    assert [r.json() for r in records] == [{"user_id": 7, **rest}] + [{"userId": 7, **rest}] * 2
    assert {(r.key, r.timestamp_ms) for r in records} == {(b"7", NEW_YEAR_MS)}
    assert OrderModel.model_validate_json(records[1].value) == model
    assert (nested.json(), tombstone.json()) == ({"inner": records[1].json()}, None)


def test_a_value_that_is_not_json_is_named(single):
    single.send("orders", [b"{}", b"\xffoops"])
    with pytest.raises(ValueError, match=r"offset 1 of partition 0 of 'orders' is not JSON.*oops"):
        single.records("orders")[1].json()


def test_headers_and_partitions_are_values_fields_or_functions(single):
    single.create_topic("orders", partitions=3)
    pairs = iter([("a", b"\xff"), ("a", None), ("é", "é"), ("n", 7)])
    single.send("orders", [b"1", b"2"], headers=pairs, partition=0, key=b"elsewhere")
    single.send("orders", [{"p": 1, "h": {"a": "b"}}], headers="h", partition="p")
    single.send("orders", [b"3"], headers=lambda row: {"row": row}, partition=lambda row: 2)
    earliest = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
    with consumer(single, "billing", "orders", **earliest) as client:
        messages = sorted(client.consume(4, 30), key=lambda each: each.partition())
    given = [("a", b"\xff"), ("a", None), ("é", "é".encode()), ("n", b"7")]
    assert [(each.partition(), each.headers()) for each in messages] == [
        (0, given),
        (0, given),
        (1, [("a", b"b")]),
        (2, [("row", b"3")]),
    ]


def test_rows_without_keys_keep_their_order_and_their_bytes(single):
    single.create_topic("orders", partitions=3)
    row = {"on": date(2024, 1, 1), "sum": Decimal("1.10"), "note": None}
    single.send("orders", [b"\xff", "é", None, row])
    assert [record.value for record in single.records("orders")] == [
        b"\xff",
        "é".encode(),
        None,
        b'{"on":"2024-01-01","sum":"1.10","note":null}',
    ]


@pytest.mark.parametrize(
    ("key", "stored"), [("id", b"7"), ("none", None), (b"k", b"k"), (lambda row: "x", b"x")]
)
def test_a_key_is_a_field_a_value_or_a_function(single, key, stored):
    single.send("orders", [{"id": 7, "none": None}], key=key)
    assert single.records("orders")[0].key == stored


def test_every_spelling_of_a_time_gives_the_same_timestamp(single):
    spellings = [
        NEW_YEAR_MS,
        "2024-01-01 00:00:00",
        "2024-01-01T01:00:00+01:00",
        date(2024, 1, 1),
        datetime(2024, 1, 1),
        datetime(2023, 12, 31, 19, tzinfo=timezone(timedelta(hours=-5))),
    ]
    single.send("orders", [{"at": each} for each in spellings], timestamp="at")
    single.send("orders", [b"a"], timestamp=datetime(2024, 1, 1, tzinfo=UTC))
    assert [record.timestamp_ms for record in single.records("orders")] == [NEW_YEAR_MS] * 7


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"id": 1}, {}, "rows must be a list"),
        (b"abc", {}, "rows must be a list"),
        ([b"a", 5], {}, r"rows\[1\]: a row must be"),
        ([{"id": 1}, {"ID": 2}], {"key": "id"}, r"rows\[1\]: key='id' is not among.*'ID'"),
        ([b"a"], {"key": "id"}, "names a field, but the row is not a dict"),
        ([{"a": 1}, {"a": {1}}], {}, "value of type set"),
        ([{"a": float("nan")}], {}, "cannot be written as JSON"),
        ([{"at": "1/2/2024"}], {"timestamp": "at"}, "not in ISO 8601"),
        ([{"at": 1704067200.5}], {"timestamp": "at"}, "whole milliseconds"),
        (OrderModel(userId=1, at=date.min, items=[]), {}, "rows must be a list"),
        ([Item], {}, "a row must be"),
        ([Item(Size.LARGE)], {"key": "id"}, r"key='id' is not among its fields \['size'\]"),
        ([{"p": 0}, {"p": 1}], {"partition": "p"}, r"rows\[1\]: .* no partition 1, only 0 to 0"),
        ([b"a"], {"partition": -1}, "partition must be an integer"),
        ([b"a"], {"partitioner": "crc"}, "partitioner must be java or librdkafka"),
        ([b"a"], {"headers": ("ab", "cd")}, "a header is a name"),
        ([b"a"], {"headers": {b"a": b"b"}}, "a header is a name"),
        ([b"a"], {"headers": {"\ud800": b"b"}}, r"rows\[0\]: .*surrogates"),
        ([b"a"], {"headers": 5}, "headers must be a dict or pairs"),
        ([{"at": "1969-01-01"}], {"timestamp": "at"}, "from 1970 on"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_sent(single, rows, options, message):
    single.create_topic("orders")
    with pytest.raises(ArgumentError, match=message):
        single.send("orders", rows, **options)
    assert single.records("orders") == []


def test_rows_are_split_into_batches_that_the_topic_takes(single):
    single.create_topic("orders", config={"max.message.bytes": 20_000})
    rows = [b"%03d" % n * 1000 for n in range(200)]
    single.send("orders", rows)
    assert [record.value for record in single.records("orders")] == rows
    with pytest.raises(BrokerError, match="MESSAGE_TOO_LARGE"):
        single.send("orders", [bytes(30_000)])


def test_a_wait_outlasts_a_missing_topic_and_returns_the_surplus(single):
    writer = threading.Timer(0.05, single.send, ["orders", [b"a", b"a"]])
    writer.start()
    assert [record.value for record in single.wait_for_records("orders", 1)] == [b"a", b"a"]
    writer.join()


def test_where_counts_and_returns_only_the_records_that_match(single):
    def paid(record):
        return record.json()["paid"]

    single.send("orders", [{"paid": False}, {"paid": True}, {"paid": False}])
    message = r"2 matching records in 'orders', but it has 3 .*`where` is true of 1"
    with pytest.raises(TimedOutError, match=message):
        single.wait_for_records("orders", 2, where=paid, timeout=0)
    with pytest.raises(KeyError, match="payed"):
        single.wait_for_records("orders", 1, where=lambda record: record.json()["payed"])
    writer = threading.Timer(0.05, single.send, ["orders", [{"paid": True}]])
    writer.start()
    assert [each.offset for each in single.wait_for_records("orders", 2, where=paid)] == [1, 3]
    writer.join()


def test_lag_can_leave_out_a_changelog_in_which_the_group_never_commits(single):
    single.send("orders", [b"a"])
    single.send("changelog", [b"a"])
    single.send("refunds", [b"a"])
    with consumer(single, "app", "orders", **{"enable.auto.commit": False}) as client:
        client.subscribe(["orders", "changelog"])
        wait_until(lambda: client.poll(0.01) or len(client.assignment()) == 2)
        client.commit(offsets=[TopicPartition("orders", 0, 1)], asynchronous=False)
        with pytest.raises(TimedOutError, match=r"'changelog' has no commit.* in topics="):
            single.wait_for_lag("app", timeout=0)
        single.wait_for_lag("app", timeout=0, topics=["orders"])
        single.wait_for_lag("app", timeout=0, topics="orders")
    with pytest.raises(TimedOutError, match="of 'refunds' has no commit and ends at 1"):
        single.wait_for_lag("app", timeout=0, topics=["orders", "refunds"])
    with pytest.raises(TimedOutError, match="topic 'order' does not exist, only 'changelog', "):
        single.wait_for_lag("app", timeout=0, topics=["order"])


def test_a_time_out_says_what_was_there_instead(single):
    single.send("orders", [b"a"])
    with pytest.raises(TimedOutError, match=r"2 records in 'orders', but it has 1 \(1 in part"):
        single.wait_for_records("orders", 2, timeout=0)
    with pytest.raises(TimedOutError, match=r"no such topic, only 'orders'.*misspelt"):
        single.wait_for_records("order", 1, timeout=0)
    with pytest.raises(BrokerError, match="'order' does not exist"):
        single.records("order")
    SupportClient(single).commit("billing", {("orders", 0): 0})
    with pytest.raises(TimedOutError, match="of 'orders' is committed at 0 and ends at 1"):
        single.wait_for_lag("billing", 0, timeout=0)
    with pytest.raises(TimedOutError, match="no such group, only 'billing'"):
        single.wait_for_lag("biling", 0, timeout=0)
    with pytest.raises(TimedOutError, match="it is Empty with 0 members"):
        single.wait_for_members("billing", 1, timeout=0)


def test_a_wait_on_a_partition_without_a_leader_ends_in_time_and_says_so(trio):
    trio.create_topic("lonely", replication_factor=1)
    trio.leader("lonely").stop()
    with pytest.raises(TimedOutError, match=r"waited 0 s.*within 1 s.*has no leader"):
        trio.wait_for_records("lonely", 1, timeout=0)


def test_an_open_transaction_is_named_and_its_marker_is_no_lag(single):
    single.create_topic("orders")
    producer = begin_transaction(single, "orders", b"a")
    with pytest.raises(TimedOutError, match=r"it has none\. A transaction is still open"):
        single.wait_for_records("orders", 1, timeout=0)
    assert len(single.wait_for_records("orders", 1, isolation_level="read_uncommitted")) == 1
    producer.commit_transaction(30)
    producer.close()
    assert len(single.wait_for_records("orders", 1)) == 1
    SupportClient(single).commit("billing", {("orders", 0): 1})
    single.wait_for_lag("billing", 0, timeout=0)


def test_lag_counts_the_partitions_that_a_group_has_never_committed(single):
    single.create_topic("orders", partitions=2)
    for partition in (0, 1, 1):
        single.log("orders", partition=partition).append(b"a")
    SupportClient(single).commit("billing", {("orders", 0): 1})
    assert (single.committed("billing"), single.committed("other")) == ({("orders", 0): 1}, {})
    single.wait_for_lag("billing", 2, timeout=0)
    with pytest.raises(TimedOutError, match="partition 1 of 'orders' has no commit"):
        single.wait_for_lag("billing", 1, timeout=0)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_members_are_awaited_until_they_have_their_partitions(single, protocol):
    single.create_topic("orders", partitions=2)
    with consumer(single, "billing", "orders", **{"group.protocol": protocol}):
        single.wait_for_members("billing", 1)
        (member,) = SupportClient(single).describe_group("billing").members
        assert member.assignment == [("orders", 0), ("orders", 1)]
        with pytest.raises(TimedOutError, match="Stable with 1 member: 'rdkafka'"):
            single.wait_for_members("billing", 2, timeout=0)
    single.wait_for_members("billing", 0)


@pytest.mark.parametrize(
    "read",
    [
        lambda cluster: cluster.records("orders")[-1:],
        lambda cluster: cluster.log("orders").read(0)[-1:],
        lambda cluster: [cluster.log("orders").latest()],
    ],
    ids=["records", "read", "latest"],
)
def test_a_read_waits_for_a_new_leaders_high_watermark(trio, read):
    """The follower that must confirm the record to the new leader is held up for a while."""
    old = trio.leader("orders")
    trio.log("orders").append(b"a")
    others = [node for node in trio.nodes if node is not old]
    for node in others:
        node.stall_replication()
    old.kill()
    wait_until(lambda: trio.leader("orders") is not old, "the election")
    release = threading.Timer(0.2, lambda: [node.resume_replication() for node in others])
    release.start()
    try:
        assert [record.value for record in read(trio)] == [b"a"]
    finally:
        release.join()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cluster: cluster.wait_for_records("a", -1), "count must be"),
        (lambda cluster: cluster.wait_for_records("a", 1, timeout=None), "timeout must be"),
        (lambda cluster: cluster.wait_for_records("a", 1, query="select"), "StreamingQuery"),
        (lambda cluster: cluster.records("a", isolation_level="all"), "read_committed or"),
        (lambda cluster: cluster.wait_for_records("a", 1, where="paid"), "where must be"),
        (lambda cluster: cluster.wait_for_records("a", 1, where=eventually), "plain function"),
        (lambda cluster: cluster.wait_for_lag("g", topics=[]), "one or more names"),
        (lambda cluster: cluster.wait_for_lag("g", topics=5), "one or more names"),
        (lambda cluster: cluster.wait_for_lag(None, 0), "group must be str"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(single, call, message):
    with pytest.raises(ArgumentError, match=message):
        call(single)


@pytest.mark.parametrize(
    ("state", "assignments", "expected"),
    [
        ("Stable", [[("a", 0)], []], ["has 1 member without a partition"]),
        ("PreparingRebalance", [[], []], ["is still rebalancing"]),
        ("Stable", [[("a", 0)], [("a", 1)]], []),
        ("Empty", [], []),
    ],
)
def test_only_an_idle_member_or_a_rebalance_makes_a_group_a_suspect(state, assignments, expected):
    members = [groups.MemberDescription("id", "client", "host", each) for each in assignments]
    found = causes.of_group(groups.GroupDescription("billing", state, "classic", members))
    assert [text.split(".")[0].removeprefix("Group 'billing' ") for text in found] == expected
