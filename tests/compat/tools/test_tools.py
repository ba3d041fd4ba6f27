"""Kafka's own command-line tools, against three nodes."""

import json
import re

import pytest

from tests.support.names import unique_name
from tests.support.waiting import wait_until


def partitions(tools, topic):
    """(leader, replicas, in-sync replicas) of each partition, as `topics --describe` has them."""
    found = re.findall(
        r"Leader: (\d+)\s+Replicas: ([\d,]+)\s+Isr: ([\d,]+)",
        tools(f"topics --describe --topic {topic}"),
    )
    return [(int(leader), replicas, set(isr.split(","))) for leader, replicas, isr in found]


def produce(tools, topic, count):
    """Write records to partition 0, which is where the key "a" goes."""
    lines = "".join(f"a:value {n}\n" for n in range(count))
    properties = "--reader-property parse.key=true --reader-property key.separator=:"
    tools(f"console-producer --topic {topic} {properties}", stdin=lines)


def json_file(tmp_path, **content):
    path = tmp_path / "input.json"
    path.write_text(json.dumps({"version": 1, **content}))
    return path


def test_topics_creates_describes_grows_and_deletes(tools):
    name = unique_name("orders")
    create = f"topics --create --topic {name} --partitions 2 --config retention.ms=60000"
    assert f"Created topic {name}" in tools(create)
    assert "already exists" in tools(create, status=1)
    assert tools(f"{create} --if-not-exists").strip() == ""
    assert name in tools("topics --list").split()
    tools(f"topics --alter --topic {name} --partitions 3")
    described = tools(f"topics --describe --topic {name}")
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 3\s.*retention.ms=60000", described)
    assert sorted(leader for leader, _, _ in partitions(tools, name)) == [1, 2, 3]
    for trouble in ("under-replicated", "unavailable", "under-min-isr", "at-min-isr"):
        assert tools(f"topics --describe --topic {name} --{trouble}-partitions") == ""
    tools(f"topics --delete --topic {name}")
    assert name not in tools("topics --list").split()


@pytest.mark.parametrize(
    ("entity", "key", "value"),
    [
        ("--entity-type topics --entity-name {topic}", "retention.ms", "60000"),
        ("--entity-type brokers --entity-name 2", "message.max.bytes", "2000000"),
        ("--entity-type brokers --entity-default", "log.retention.ms", "700000000"),
        ("--entity-type groups --entity-name {topic}", "consumer.session.timeout.ms", "50000"),
    ],
    ids=["topic", "node", "cluster", "group"],
)
def test_configs_sets_describes_and_removes(tools, topic, entity, key, value):
    configs = f"configs {entity.format(topic=topic)}"
    tools(f"{configs} --alter --add-config {key}={value}")
    assert f"{key}={value} " in tools(f"{configs} --describe")
    assert "expected a whole number" in tools(f"{configs} --alter --add-config {key}=x", status=1)
    assert f"{key}={value} " in tools(f"{configs} --describe --all")
    tools(f"{configs} --alter --delete-config {key}")
    assert key not in tools(f"{configs} --describe")


@pytest.mark.parametrize(
    "entity",
    [
        "--entity-type users --entity-name alice",
        "--entity-type clients --entity-default",
        "--entity-type users --entity-default --entity-type clients --entity-name billing",
    ],
)
def test_configs_sets_describes_and_removes_quotas(tools, entity):
    tools(f"configs {entity} --alter --add-config consumer_byte_rate=1048576")
    assert "consumer_byte_rate=1048576" in tools(f"configs {entity} --describe")
    of_these_types = " ".join(re.findall(r"--entity-type \w+", entity))
    assert "consumer_byte_rate=1048576" in tools(f"configs {of_these_types} --describe")
    tools(f"configs {entity} --alter --delete-config consumer_byte_rate")
    assert "consumer_byte_rate" not in tools(f"configs {of_these_types} --describe")


def test_features_describes_the_metadata_version(tools):
    assert re.search(r"metadata.version\s.*FinalizedVersionLevel: 4\.4", tools("features describe"))


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_console_clients_and_consumer_groups_share_a_groups_offsets(tools, topic, protocol):
    group = unique_name("readers")
    consume = (
        f"console-consumer --topic {topic} --group {group} --from-beginning --timeout-ms 60000 "
        f"--command-property group.protocol={protocol} --max-messages"
    )
    groups = f"consumer-groups --group {group}"
    produce(tools, topic, 5)
    assert tools(f"{consume} 3").splitlines() == ["value 0", "value 1", "value 2"]
    assert group in tools("consumer-groups --list").split()
    assert re.search(rf"{topic}\s+0\s+3\s+5\s+2\s", tools(f"{groups} --describe"))
    assert "Empty" in tools(f"{groups} --describe --state")
    tools(f"{groups} --reset-offsets --topic {topic}:0 --to-offset 4 --execute")
    assert tools(f"{consume} 1").splitlines() == ["value 4"]
    assert "Successful" in tools(f"{groups} --delete-offsets --topic {topic}")
    assert "was successful" in tools(f"{groups} --delete")
    assert group not in tools("consumer-groups --list").split()


def test_get_offsets_shows_what_delete_records_did(tools, topic, tmp_path):
    produce(tools, topic, 5)
    plan = json_file(tmp_path, partitions=[{"topic": topic, "partition": 0, "offset": 3}])
    assert "low_watermark: 3" in tools(f"delete-records --offset-json-file {plan}")
    offsets = f"get-offsets --topic {topic}"
    assert tools(offsets).split() == [f"{topic}:0:5", f"{topic}:1:0"]
    assert tools(f"{offsets} --time earliest").split() == [f"{topic}:0:3", f"{topic}:1:0"]


def test_reassign_partitions_moves_replicas_and_leader_election_follows(tools, topic, tmp_path):
    produce(tools, topic, 5)
    wanted = json_file(tmp_path, topics=[{"topic": topic}])
    proposal = tools(
        f"reassign-partitions --generate --topics-to-move-json-file {wanted} --broker-list 1,3"
    )
    assert "Proposed partition reassignment" in proposal
    plan = json_file(tmp_path, partitions=[{"topic": topic, "partition": 0, "replicas": [3, 1]}])
    reassign = f"reassign-partitions --reassignment-json-file {plan}"
    assert "Successfully started" in tools(f"{reassign} --execute --throttle 1000000")
    wait_until(lambda: "No partition reass" in tools("reassign-partitions --list"), "the move")
    wait_until(lambda: partitions(tools, topic)[0] == (1, "3,1", {"1", "3"}), "the new replicas")
    assert "is completed" in tools(f"{reassign} --verify")
    elect = f"leader-election --election-type preferred --topic {topic} --partition 0"
    assert "Successfully completed" in tools(elect)
    assert partitions(tools, topic)[0][0] == 3
    assert "already elected" in tools(elect)
    assert f"{topic}:0:5" in tools(f"get-offsets --topic {topic}").split()


def test_log_dirs_shows_each_replica_and_its_size(tools, topic):
    produce(tools, topic, 5)
    report = json.loads(tools(f"log-dirs --describe --topic-list {topic}").splitlines()[-1])
    sizes = {
        (broker["broker"], replica["partition"].removeprefix(topic)): replica["size"]
        for broker in report["brokers"]
        for directory in broker["logDirs"]
        for replica in directory["partitions"]
    }
    assert sizes.keys() == {(1, "-0"), (2, "-0"), (2, "-1"), (3, "-1")}
    assert sizes[1, "-0"] == sizes[2, "-0"] > sizes[2, "-1"] == 0


def test_reassign_partitions_moves_a_replica_to_another_directory(tools, topic, tmp_path):
    def directories():
        """Node 1's, the one with the replica last."""
        command = f"log-dirs --describe --topic-list {topic} --broker-list 1"
        (broker,) = json.loads(tools(command).splitlines()[-1])["brokers"]
        by_use = sorted(broker["logDirs"], key=lambda each: len(each["partitions"]))
        return [each["logDir"] for each in by_use]

    produce(tools, topic, 2)
    other, home = directories()
    move = {"topic": topic, "partition": 0, "replicas": [1, 2], "log_dirs": [other, "any"]}
    plan = json_file(tmp_path, partitions=[move])
    reassign = f"reassign-partitions --reassignment-json-file {plan}"
    tools(f"{reassign} --execute")
    assert "completed successfully" in tools(f"{reassign} --verify")
    assert directories() == [home, other]
    consume = f"console-consumer --topic {topic} --partition 0 --offset 0 --max-messages 2"
    assert tools(consume).splitlines() == ["value 0", "value 1"]


def test_metadata_quorum_shows_a_leader_and_two_followers(tools):
    status = tools("metadata-quorum describe --status")
    voters = json.loads(re.search(r"CurrentVoters:\s+(.*)", status)[1])
    assert sorted(voter["id"] for voter in voters) == [1, 2, 3]
    rows = tools("metadata-quorum describe --replication").splitlines()[1:]
    assert sorted(row.split()[-1] for row in rows) == ["Follower", "Follower", "Leader"]
    assert re.search(r"ClusterId:\s+(\S+)", status)[1] in tools("cluster cluster-id")


def test_broker_api_versions_reaches_every_node(tools):
    output = tools("broker-api-versions")
    assert sorted(re.findall(r"\(id: (\d)", output)) == ["1", "2", "3"]
    assert output.count("Metadata(3): 0 to 13 [usable: 13]") == 3
