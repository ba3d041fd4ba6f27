"""Java and confluent-kafka members of one group, while they and their coordinator come and go."""

import contextlib
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.client import SupportClient
from tests.support.processes import Process
from tests.support.programs import java_program
from tests.support.waiting import wait_until
from tinybroker import Cluster

HERE = Path(__file__).parent
GROUP, TOPIC, PARTITIONS = "app", "orders", 6
SETTINGS = {
    "auto.create.topics.enable": False,  # or Java's consumer brings its topic back after a reset
    "group.consumer.min.heartbeat.interval.ms": 200,
    "group.consumer.heartbeat.interval.ms": 200,
    "group.consumer.min.session.timeout.ms": 6000,
    "group.consumer.session.timeout.ms": 6000,
    "offsets.topic.num.partitions": 1,
}


def reported(member, verb):
    ranges = re.findall(rf"^{verb} (\d+) (\d+) (\d+)\n", member.log, re.MULTILINE)
    return [(int(p), offset) for p, start, end in ranges for offset in range(int(start), int(end))]


class Scene:
    """Records are written whenever the test waits, so that every change happens under load."""

    def __init__(self, cluster, directory, exits):
        self.cluster = cluster
        self.members = []
        self._directory = directory
        self._exits = exits
        self._end_offset = 0
        cluster.create_topic(TOPIC, partitions=PARTITIONS)

    def start(self, client, protocol="consumer"):
        if client == "java":
            command = java_program(HERE / "ReportingMember.java")
        else:
            command = [sys.executable, HERE / "reporting_member.py"]
        command += [self.cluster.bootstrap_servers, GROUP, TOPIC, protocol]
        member = Process(command, self._directory / f"{client}-{len(self.members)}.log")
        self.members.append(self._exits.enter_context(member))
        return member

    def describe(self):
        return SupportClient(self.cluster).describe_group(GROUP)

    def await_progress(self):
        """Until each running member, and each partition, has had a new record committed."""
        running = [member for member in self.members if member.running]
        start = self._write()

        def all_have_committed():
            assert all(each.running for each in running), [each.log[-2000:] for each in running]
            self._write()
            new = [{p for p, n in reported(each, "committed") if n >= start} for each in running]
            return all(new) and len(set().union(*new)) == PARTITIONS

        wait_until(all_have_committed, "commits from every member and in every partition", 120)

    def check(self):
        ends = {(TOPIC, partition): self._end_offset for partition in range(PARTITIONS)}
        wait_until(lambda: SupportClient(self.cluster).committed(GROUP) == ends, "no lag")
        read = {record for member in self.members for record in reported(member, "read")}
        assert read == {(p, n) for p in range(PARTITIONS) for n in range(self._end_offset)}
        commits = Counter(record for each in self.members for record in reported(each, "committed"))
        assert [record for record, count in commits.items() if count > 1] == []

    def _write(self):
        for partition in range(PARTITIONS):
            offset = self.cluster.log(TOPIC, partition=partition).append(b"order")
        self._end_offset = offset + 1
        return offset


@pytest.fixture
def scene(tmp_path):
    with Cluster(nodes=3, broker_config=SETTINGS) as cluster, contextlib.ExitStack() as exits:
        yield Scene(cluster, tmp_path, exits)


def replace_coordinator(scene, end):
    node = scene.cluster.coordinator(GROUP)
    getattr(node, end)()
    scene.await_progress()
    node.restart()
    scene.cluster.wait_until_healthy()


def test_members_follow_their_coordinator_to_another_node(scene):
    scene.start("confluent")
    scene.start("confluent")
    scene.await_progress()
    replace_coordinator(scene, "kill")
    scene.check()


@pytest.mark.slow
def test_nothing_committed_is_lost_or_repeated(scene):
    java, confluent = scene.start("java"), scene.start("confluent")
    scene.await_progress()
    second_confluent = scene.start("confluent")
    replace_coordinator(scene, "kill")
    java.kill()
    confluent.kill()
    java = scene.start("java")
    replace_coordinator(scene, "power_off")
    second_confluent.terminate()
    scene.start("confluent")
    replace_coordinator(scene, "stop")
    java.terminate()
    scene.await_progress()
    scene.check()


@pytest.mark.slow
def test_a_rolling_change_of_protocol_and_back_loses_and_repeats_nothing(scene):
    scene.start("confluent", "classic")
    scene.await_progress()
    modern = scene.start("java")
    scene.start("java", "classic")
    scene.await_progress()
    replace_coordinator(scene, "kill")
    assert scene.describe().type == "consumer"
    modern.terminate()
    scene.await_progress()
    assert scene.describe().type == "classic"
    scene.check()


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["consumer", "classic"])
def test_members_carry_on_after_a_reset(scene, protocol):
    scene.start("java", protocol)
    scene.start("confluent", protocol)
    scene.await_progress()
    scene.cluster.reset()
    scene.cluster.create_topic(TOPIC, partitions=PARTITIONS)

    def both_are_back():
        listed = SupportClient(scene.cluster).list_groups()
        return listed and [bool(each.assignment) for each in scene.describe().members] == [True] * 2

    wait_until(both_are_back, "both members to hold partitions again")
