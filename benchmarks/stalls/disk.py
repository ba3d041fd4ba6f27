"""Work on a slow disk."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from benchmarks import failover, topics
from benchmarks.run import Row, Run, at_most
from benchmarks.stalls.node import COLD
from benchmarks.stalls.stage import FIGURE, NODES, TIMEOUT_MS, Stage
from tests.support.topics import Topic, fetch_request, list_offsets_request, produce_request
from tests.support.waiting import wait_until
from tinybroker_protocol import messages
from tinybroker_protocol.messages.delete_records_request import (
    DeleteRecordsPartition,
    DeleteRecordsTopic,
)
from tinybroker_protocol.messages.describe_quorum_request import PartitionData, TopicData

_SYNC_S = 0.01
_ELECTION_PATIENCE_S = 40


def cold_fetch(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage:
        node = stage.peer.quorum().leader_id % 3 + 1
        topic = stage.create(COLD, 100, leader=node)
        stage.write(topic, topics.batch(1000, 50), node)
        stage.peer.servers[node - 1].terminate()  # so that it knows nothing of what is cached
        stage.peer.relaunch(node)
        stage.peer.wait_until_ready()
        wait_until(lambda: failover.in_shape(stage.peer), "the node to lead again")
        with stage.watching():
            stage.gauges[node].cold_read_s = 0.015
            unread = set(topic.partitions)
            for _ in topics.attempts():
                request = fetch_request(
                    topic, dict.fromkeys(unread, 0), max_wait_ms=500, min_bytes=1
                )
                for answer in stage.call(request, node).responses:
                    unread -= {each.partition_index for each in answer.partitions if each.records}
                if not unread:
                    break
        yield stage.row("Fetch from 100 partitions, when a cold read takes 15 ms")


def retention(run: Run) -> Iterator[Row]:
    settings = {"log.retention.check.interval.ms": 500, "log.initial.task.delay.ms": 0}
    with Stage.running(run, settings) as stage:
        topic = stage.create("expiring", 600)
        topics.write_to_all(stage.peer, topic)
        stage.slow_syncs(_SYNC_S)
        with stage.watching():
            stage.configure(topic, "retention.ms", "1")
            _wait_until_empty(stage, topic)
        yield stage.row("Retention on 600 partitions, when a sync takes 10 ms")


def delete_records(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage:
        topic = stage.create("trimmed", 800, leader=1)
        stage.write(topic, topics.batch(100))
        stage.slow_syncs(_SYNC_S)
        with stage.watching():
            stage.call(delete_records_request(topic))
            _wait_until_empty(stage, topic)
        yield stage.row("DeleteRecords on 800 partitions, when a sync takes 10 ms")


def delete_records_request(topic: Topic) -> messages.DeleteRecordsRequest:
    partitions = [DeleteRecordsPartition(partition_index=n, offset=-1) for n in topic.partitions]
    asked = DeleteRecordsTopic(name=topic.name, partitions=partitions)
    return messages.DeleteRecordsRequest(topics=[asked], timeout_ms=TIMEOUT_MS)


def _wait_until_empty(stage: Stage, topic: Topic) -> None:
    def is_empty(node: int) -> bool:
        time.sleep(0.2)
        (directory,) = stage.call(messages.DescribeLogDirsRequest(topics=None), node).results
        (found,) = [each for each in directory.topics if each.name == topic.name]
        return not any(each.partition_size for each in found.partitions)

    wait_until(lambda: all(map(is_empty, NODES)), "every replica to be empty", topics.PATIENCE_S)


def truncation(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage:
        controller = stage.peer.quorum().leader_id
        victim = controller % 3 + 1
        topic = stage.create("diverged", 800, leader=victim)
        stage.write(topic, batch := topics.batch(100), victim)
        others = [stage.peer.servers[node - 1] for node in NODES if node != victim]
        for server in others:
            server.pause()
        for _ in range(2):  # the first may still reach the fetches that were waiting
            stage.call(
                produce_request(topic, dict.fromkeys(topic.partitions, batch), acks=1), victim
            )
        stage.peer.servers[victim - 1].kill()
        for server in others:
            server.resume()
        heir = victim % 3 + 1

        def new_leaders() -> dict[int, int]:
            found = topics.leaders(stage.peer.addresses[heir - 1], topic)
            return {} if {victim, -1} & set(found.values()) else found

        leaders = wait_until(new_leaders, "other leaders")
        for node in set(leaders.values()):
            latest = {index: -1 for index, leader in leaders.items() if leader == node}
            (ends,) = _once_served(stage, list_offsets_request(topic, latest), node).topics
            assert max(each.offset for each in ends.partitions) < 3, "a partition has not diverged"

        stage.slow_syncs(_SYNC_S)
        stage.begin()
        stage.peer.servers[victim - 1].start()
        stage.gauges[victim].turn_s = 0  # its recovery came before it served anybody
        wait_until(lambda: time.sleep(0.2) or stage.in_sync(heir), "the ISR", topics.PATIENCE_S)
        stage.end()
        yield stage.row("A node returns and truncates 800 partitions, when a sync takes 10 ms")


def _once_served(stage: Stage, request: object, node: int) -> Any:
    def attempt() -> Any:
        with contextlib.suppress(AssertionError):
            return stage.call(request, node)

    return wait_until(attempt, "an answer without errors")


def slow_election(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage:
        stage.slow_syncs(0.3)
        victim = stage.peer.quorum().leader_id
        survivor = victim % 3 + 1

        def has_controller() -> bool:
            """One that has committed something in its own epoch."""
            with contextlib.suppress(AssertionError):
                (topic,) = stage.call(request, survivor).topics
                return bool(topic.partitions[0].leader_id != victim)
            return False

        asked = TopicData(topic_name="__cluster_metadata", partitions=[PartitionData()])
        request = messages.DescribeQuorumRequest(topics=[asked])
        stage.peer.servers[victim - 1].kill()
        started_s = time.monotonic()
        wait_until(has_controller, "a controller", _ELECTION_PATIENCE_S)
        measure = "The controller dies when a sync takes 300 ms: until there is another, s"
        yield Row(measure, {FIGURE: time.monotonic() - started_s}, [at_most(10)], subject=FIGURE)


ROWS = (cold_fetch, retention, delete_records, truncation, slow_election)
