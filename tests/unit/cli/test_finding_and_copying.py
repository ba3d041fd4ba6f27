"""The filters of `consume`, `produce --from-json`, `topics copy`, and shell completion."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka.partitioner import murmur2

from tests.support.plain import values
from tests.support.processes import Process, free_ports, run
from tests.support.waiting import wait_until
from tinybroker.cli.root import root
from tinybroker.client import configs, groups, topics

HOUR_MS = 3_600_000
NOON_MS = 1_769_860_800_000  # 2026-01-31T12:00Z


@pytest.fixture
def cli(cluster):
    def invoke(*words, stdin=b"", status=0):
        arguments = [*map(str, words), "--bootstrap", cluster.bootstrap_servers]
        result = CliRunner().invoke(root, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def orders(cluster):
    """Values a to f, a minute apart from noon on, in two partitions by turns. e is a day late."""
    cluster.create_topic("orders", partitions=2, config={"retention.ms": -1})
    for number, (key, value, headers) in enumerate(
        [
            (b"ann", b"a", [("error", b"late"), ("error", b"bad")]),
            (b"bob", b"b", [("error", b"bad"), ("try", b"2")]),
            (b"ann", b"c", [("error", None)]),
            (None, b"d", []),
            (b"anna", b"e", []),
            (b"ann", b"f", [("try", b"")]),
        ]
    ):
        at = NOON_MS + number * 60_000 - (24 * HOUR_MS if value == b"e" else 0)
        log = cluster.log("orders", partition=number % 2)
        log.append(value, key=key, headers=headers, timestamp_ms=at)


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("--key ann", "acf"),
        ("--key ann --key bob --max 3", "acb"),
        ("--header error", "acb"),
        ("--header error=bad", "ab"),
        ("--header error=bad --header try", "b"),
        ("--header try=", "f"),
        ("--grep (?i)[D-E]", "ed"),
        ("--since 2026-01-31T12:02Z", "cdf"),
        ("--since 2026-01-31T13:01+01:00 --until 2026-01-31t12:03z", "cb"),
        (f"--until {NOON_MS}", "e"),
        ("--since 2100-01-01", ""),
        ("--last 2", "df"),
        ("--last 2 --key ann", "cf"),
        ("--last 2 --partition 0", "ce"),
        ("--last 1 --header error=late", "a"),
        ("--last 9 --since 2026-01-31T12:00Z", "abcdf"),
        ("--last 0", ""),
        ("--max 0 --follow", ""),
        ("--follow --until 2026-01-31T12:01Z", "ae"),
    ],
)
def test_a_filter_selects_the_same_records_to_print_and_to_copy(cli, cluster, orders, words, found):
    assert cli("consume", "orders", *words.split()).stdout.split() == list(found)
    assert cli("topics", "copy", "orders", "copy", *words.split()).stdout.endswith(
        f"{len(found)}\n"
    )
    assert sorted(r.value.decode() for r in cluster.records("copy")) == sorted(found)


def test_a_span_counts_back_from_now(cli, cluster):
    now_ms = time.time_ns() // 1_000_000
    for hours in (50, 2, 1, 0):
        cluster.log("t").append(b"%d" % hours, timestamp_ms=now_ms - hours * HOUR_MS)
    assert cli("consume", "t", "--since", "1h30m").stdout.split() == ["1", "0"]
    assert cli("consume", "t", "--since", "2d", "--until", "0.5h").stdout.split() == ["2", "1"]


def test_the_last_matches_are_found_far_back_and_past_aborted_records(cli, cluster):
    cluster.send("t", [b"%d" % number for number in range(3000)] + [b"\xff7x", None])
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, "transactional.id": "x"})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce("t", b"7")
    producer.flush(30)
    assert cli("consume", "t", "--last", 2, "--grep", r"^\d$").stdout.split() == ["8", "9"]
    producer.abort_transaction(30)
    assert cli("consume", "t", "--last", 1, "--grep", "7").stdout_bytes == b"\xff7x\n"
    assert cli("consume", "t", "--last", 1, "--uncommitted").stdout == "7\n"


def test_a_pattern_matches_whole_names_and_never_the_target(cli, cluster):
    for name in ("a.dlq", "b.dlq", "a.dlq.old"):
        cluster.send(name, [name])
    assert cli("consume", "--pattern", r".*\.dlq").stdout.split() == ["a.dlq", "b.dlq"]
    assert (
        "no topic has a whole name like 'dlq'" in cli("consume", "--pattern=dlq", status=1).stderr
    )
    cli("topics", "copy", "--pattern", "a.*|b.*", "b.dlq")
    assert values(cluster, "b.dlq") == [b"b.dlq", b"a.dlq", b"a.dlq.old"]


def test_following_a_pattern_takes_in_new_topics_and_outlasts_deleted_ones(cluster, tmp_path):
    cluster.send("t1", ["old", "last"])
    words = ["consume", "--pattern", "t.", "--last", 1, "--follow", "--grep", "^[^x]", "--max", 2]
    env = {"KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap_servers}
    with Process([sys.executable, "-m", "tinybroker", *words], tmp_path / "log", env=env) as tail:
        wait_until(lambda: tail.log == "last\n", "the last record")
        topics.delete_topics(cluster._session, ["t1"])
        cluster.send("t2", ["x", "new"])
        assert (tail.wait(), tail.log) == (0, "last\nnew\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("consume", "Give one topic"),
        ("consume t --pattern t", "Give one topic"),
        ("consume t --grep (", "not a regular expression"),
        ("consume t --since 5", "is not a time"),
        ("consume t --since 1769860800", "milliseconds"),
        ("consume t --since 1M", "is not a time"),
        ("consume t --since 01/02/2026", "is not a time"),
        ("consume t --since 1h --until 2h", "later than"),
        ("consume t --last 1 --from 0", "only one of"),
        ("topics copy t", "Give one topic"),
        ("topics copy t t", "another topic"),
        ("produce t --from-json --key k", "only one of"),
        ("produce t --repartition", "needs --from-json"),
    ],
)
def test_wrong_usage_is_named(cli, words, message):
    assert message in cli(*words.split(), status=2).stderr


def read_with_librdkafka(cluster, topic, count):
    settings = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": "g"}
    with Consumer(settings | {"fetch.wait.max.ms": 5}) as consumer:
        consumer.assign([TopicPartition(topic, each, 0) for each in range(3)])
        found = sorted(consumer.consume(count, 30), key=lambda m: (m.partition(), m.offset()))
    return [(m.partition(), m.key(), m.value(), m.headers(), m.timestamp()) for m in found]


def test_a_copy_is_whole_through_a_pipe_and_in_one_step(cli, cluster):
    cluster.create_topic("a", partitions=3, config={"retention.ms": -1})
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers})
    headers = [("h", b"1"), ("h", None), ("é", b"\xff"), ("", b"")]
    contents = [
        (b"\xff", bytes(range(256))),
        (b"k", None),
        (b"", b""),
        (None, "é\r\n\u2028".encode()),
    ]
    for number, (key, value) in enumerate(contents):
        fields = {
            "partition": number % 3,
            "headers": headers[number:],
            "timestamp": NOON_MS - number,
        }
        producer.produce("a", value, key, **fields)
    producer.flush(30)
    piped = cli("produce", "b", "--from-json", stdin=cli("consume", "a", "--json").stdout_bytes)
    assert "older than the retention.ms of 'b'" in piped.stderr
    copied = cli("topics", "copy", "a", "c", "--json")
    assert (json.loads(copied.stdout)["records"], copied.stderr) == (4, "")
    assert configs.overrides(cluster._session, "c") == {"retention.ms": "-1"}
    original = read_with_librdkafka(cluster, "a", 4)
    assert len(original) == 4
    assert (
        read_with_librdkafka(cluster, "b", 4) == read_with_librdkafka(cluster, "c", 4) == original
    )


def test_envelopes_that_are_sent_as_text_get_one_warning(cli, cluster, orders):
    envelopes = cli("consume", "orders", "--json").stdout_bytes
    for flags in ([], ["--json"]):
        assert cli("produce", "b", *flags, stdin=envelopes).stderr.count("give --from-json") == 1
    assert cli("produce", "b", stdin=b'{"topic": "news", "value": 1}\n').stderr == ""


def test_a_target_with_other_partitions_is_refused_or_filled_by_key(cli, cluster, orders):
    cluster.create_topic("narrow")
    cluster.create_topic("wide", partitions=7, config={"message.timestamp.type": "LogAppendTime"})
    envelopes = cli("consume", "orders", "--json").stdout_bytes
    assert "--repartition" in cli("topics", "copy", "orders", "narrow", status=1).stderr
    refusal = cli("produce", "narrow", "--from-json", stdin=envelopes, status=1).stderr
    assert "line 4: topic 'narrow' has no partition 1" in refusal
    assert cluster.records("narrow") == []
    cli("produce", "narrow", "--from-json", "--partition", 0, "--header", "a=b", stdin=envelopes)
    assert [r.headers[-1] for r in cluster.records("narrow")] == [("a", b"b")] * 6
    assert "another number" in cli("topics", "copy", "orders", "wide", "--max", 0).stderr
    assert "new timestamps" in cli("topics", "copy", "orders", "wide", "--repartition").stderr
    cli("produce", "wide", "--from-json", "--repartition", stdin=envelopes)
    keyed = [each for each in cluster.records("wide") if each.key]
    assert [r.partition for r in keyed] == [(murmur2(r.key) & 0x7FFFFFFF) % 7 for r in keyed]
    assert len(keyed) == 10


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"plain", "not a JSON object on one line"),
        (b'["a"]', "must be a JSON object"),
        (b'{"key": "k"}', 'no "value"'),
        (b'{"value": {"a": 1}}', '"value" must be a string or null'),
        (b'{"value": "a", "timestamp": 5}', "the field 'timestamp'"),
        (b'{"value_base64": "?"}', "is not Base64"),
        (b'{"value": "\\ud800"}', "surrogate"),
        (b'{"value": "\xe9"}', "give --encoding"),
        (b'{"value": "a", "partition": "1"}', "partition must be an integer"),
        (b'{"value": "a", "headers": {"h": "1"}}', "must be a list"),
        (b'{"value": "a", "headers": [{"value": "1"}]}', 'no "key"'),
        (b'{"value": "a", "timestamp_ms": 99999999999999}', "INVALID_TIMESTAMP"),
    ],
)
def test_a_bad_envelope_is_named_and_those_before_it_are_kept(cli, cluster, line, message):
    stdin = b'\xef\xbb\xbf{"value": "a", "partition": 0.0}\r\n\r\n%s\r\n{"value": "z"}' % line
    error = cli("produce", "t", "--from-json", stdin=stdin, status=1).stderr
    assert "line 3: " in error and message in error and "records written: 1" in error
    assert values(cluster, "t") == [b"a"]


def test_bash_completes_commands_options_and_names(cluster):
    for name in ("orders", "other", "prices"):
        cluster.create_topic(name)
    for group in ("billing", "b; $(date)"):
        groups.commit(cluster._session, group, {("orders", 0): 0})
    lines = ["con", "topics copy --repa", "topics describe o", "groups delete b"]
    lines.append(f"consume --bootstrap 127.0.0.1:{free_ports(1)[0]} o")
    script = 'eval "$(tinybroker completion bash)"\n' + "".join(
        f"COMP_WORDS=(tinybroker {line}); COMP_CWORD={len(line.split())}; COMPREPLY=()\n"
        '_tinybroker_completion tinybroker; echo "${COMPREPLY[*]}"\n'
        for line in lines
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {"KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap_servers, "PATH": path}
    result = run(["bash", "-c", script], env=env)
    assert result.stdout.splitlines() == ["consume", "--repartition", "orders other", "billing", ""]
    assert result.stderr == ""
