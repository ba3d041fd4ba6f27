"""Work that takes much CPU or memory."""

import contextlib
import re
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import failover, topics
from benchmarks.peers import Tinybroker, running
from benchmarks.run import Row, Run, at_least, at_most
from benchmarks.stalls.light import USUAL_GAP_S
from benchmarks.stalls.stage import FIGURE, TIMEOUT_MS, WITH_ACLS, Stage, figure, succeeded
from tests.support import groups
from tests.support.security import acl, acl_filter
from tests.support.topics import (
    Topic,
    creatable,
    fetch_request,
    list_offsets_request,
    produce_request,
)
from tests.support.waiting import wait_until
from tinybroker_protocol import framing, messages, records
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsFilter
from tinybroker_protocol.messages.produce_request import PartitionProduceData

_MB = 1_000_000
_MAX_TIMESTAMP = -3
_RARELY_S = 0.1  # a gap at which the light producer adds little to the nodes' CPU
_JOIN_WITHOUT_ID = 3  # the last version in which a new member joins at once


def list_offsets(run: Run) -> Iterator[Row]:
    now_ms = int(time.time() * 1000)
    batch = records.build_batch(
        [records.Record(None, b"%0100d" % n, now_ms + n) for n in range(10_000)],
        compression=records.Compression.ZSTD,
    )
    with Stage.running(run) as stage:
        topic = stage.create("packed", 400, leader=1)
        stage.write(topic, batch)
        for name, timestamp in (
            ("by time", now_ms + 9_999),
            ("for the max timestamp", _MAX_TIMESTAMP),
        ):
            with stage.watching():
                request = list_offsets_request(topic, dict.fromkeys(topic.partitions, timestamp))
                (answer,) = stage.call(request).topics
            assert {each.offset for each in answer.partitions} == {9_999}
            yield stage.row(f"ListOffsets {name}, 400 zstd batches of 10,000 records")


def delete_acls(run: Run) -> Iterator[Row]:
    with Stage.running(run, WITH_ACLS) as stage:
        with stage.watching():
            for start in range(0, 50_000, 10_000):
                some = [acl("read", "topic", f"t{n}") for n in range(start, start + 10_000)]
                stage.call(messages.CreateAclsRequest(creations=some))
        yield stage.row("CreateAcls, five of 10,000")
        bystander = stage.peer.quorum().leader_id % 3 + 1
        with stage.watching():
            request = messages.DeleteAclsRequest(filters=[acl_filter(DeleteAclsFilter)])
            (result,) = stage.call(request, bystander).filter_results
        assert len(result.matching_acls) == 50_000
        yield stage.row("DeleteAcls that matches 50,000")


def members(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage:
        topic = stage.create("shared", 2000)
        for count in 300, 500:
            (node,) = stage.coordinators([f"crowd-{count}"])
            with stage.watching():
                before = stage.cpu_s()
                _form_group(stage, node, f"crowd-{count}", count, topic)
                used = [after - each for after, each in zip(stage.cpu_s(), before, strict=True)]
            yield stage.row(f"{count} members join at once, on 2,000 partitions")
        yield figure("CPU of the busiest node until each has its share, s", max(used), at_most(5))


def _form_group(stage: Stage, node: int, group: str, count: int, topic: Topic) -> None:
    """Each member has its own connection, and heartbeats as often as it is told to."""
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(stage.connect(node)) for _ in range(count)]
        requests = [
            groups.consumer_join_request(group, f"m{n}", [topic.name]) for n in range(count)
        ]
        shares, due_s = [0] * count, [0.0] * count
        for _ in topics.attempts():
            due = [n for n in range(count) if due_s[n] <= time.monotonic()]
            for n in due:
                connections[n].send(requests[n])
            for n in due:
                answer = succeeded(connections[n].receive())
                owned = groups.assigned_in(answer)
                epoch = answer.member_epoch
                requests[n] = groups.consumer_heartbeat_request(group, f"m{n}", epoch, owned)
                changed = owned is not None and len(owned.get(topic.id, ())) != shares[n]
                if owned is not None:
                    shares[n] = len(owned.get(topic.id, ()))
                if not changed:  # a change is confirmed at once
                    due_s[n] = time.monotonic() + answer.heartbeat_interval_ms / 1000
            if sum(shares) == len(topic.partitions) and max(shares) - min(shares) <= 1:
                return


def metadata(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage, contextlib.ExitStack() as stack:
        wanted = [creatable(f"topic-{n}", 1, 3) for n in range(2400)]
        stage.call(messages.CreateTopicsRequest(topics=wanted, timeout_ms=TIMEOUT_MS), version=4)
        first, *others = [stack.enter_context(stage.connect()) for _ in range(100)]
        with stage.watching():
            for connection in first, *others:
                connection.send(messages.MetadataRequest(topics=None))
            sizes = {len(connection.receive_frame()) for connection in others}
            assert len(first.receive().topics) > 2400 and len(sizes) == 1
        yield stage.row("100 clients ask for the metadata of 2,400 topics")


def compaction(run: Run) -> Iterator[Row]:
    with Stage.running(run, {"log.cleaner.backoff.ms": 100}) as stage:
        topic = stage.create("keyed", 1, {"segment.bytes": str(64 << 20)}, leader=1)
        now_ms = int(time.time() * 1000)
        for start in range(0, 1_000_000, 1000):
            keyed = [
                records.Record(b"key-%d" % n, b"value", now_ms) for n in range(start, start + 1000)
            ]
            stage.write(topic, records.build_batch(keyed))
        stage.configure(topic, "segment.ms", "1")  # so that the next write closes the segment
        stage.write(topic, records.build_batch([records.Record(b"key-0", b"last", now_ms + 1000)]))
        stage.wait_until_quiet()

        stage.begin()
        stage.light.gap_s.value = 0
        before = _rate(stage, lambda: time.sleep(3))
        stage.configure(topic, "cleanup.policy", "compact")
        during = _rate(stage, lambda: _wait_for_compaction(stage, any))
        stage.light.gap_s.value = USUAL_GAP_S
        _wait_for_compaction(stage, all)
        stage.end()
        yield stage.row("Compacting a million keys")
        yield figure("serial requests a second, before", before)
        yield figure("during it, as a share of those", during / before, at_least(0.5))


def _wait_for_compaction(stage: Stage, which: Callable[[list[int]], bool]) -> None:
    wait_until(lambda: which(stage.count_in_logs("Compacted")), "compaction", topics.PATIENCE_S)


def _rate(stage: Stage, wait: Callable[[], None]) -> float:
    count, started_s = stage.light.count.value, time.monotonic()
    wait()
    return float(stage.light.count.value - count) / (time.monotonic() - started_s)


def producer_ids(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage:
        plain, crowded = (stage.create(name, 1, leader=1) for name in ("plain", "crowded"))
        one = [records.Record(None, b"v", int(time.time() * 1000))]
        for start in range(0, 100_000, 1000):
            request = produce_request(crowded, {})
            for number in range(start, start + 1000):
                batch = records.build_batch(
                    one, producer_id=number, producer_epoch=0, base_sequence=0
                )
                request.topic_data[0].partition_data.append(PartitionProduceData(records=batch))
            stage.call(request)
        stage.light.gap_s.value = _RARELY_S
        batch, used = topics.batch(1000, 500), {plain: 0.0, crowded: 0.0}
        with stage.watching(), stage.connect() as connection:
            for topic in (plain, crowded, crowded, plain) * 2:
                before_s = stage.peer.cpu_seconds()
                for _ in range(64 * _MB // len(batch)):
                    succeeded(connection.call(produce_request(topic, {0: batch})))
                stage.wait_until_quiet()
                used[topic] += stage.peer.cpu_seconds() - before_s
        yield stage.row("Writing 256 MB to a partition with 100,000 producer ids")
        yield figure("CPU, times that without them", used[crowded] / used[plain], at_most(2))


def delete_topic(run: Run) -> Iterator[Row]:
    def written(name: str, count: int) -> Topic:
        topic = stage.create(name, count)
        topics.write_to_all(stage.peer, topic)
        return topic

    def cost_s(name: str) -> float:
        topic = written(name, 400)
        with stage.watching():
            before_s = stage.peer.cpu_seconds()
            topics.delete(stage.peer, topic)
            folders = [server.data_dir for server in stage.peer.servers]
            left = (f"{name}-*", "*-delete")
            wait_until(lambda: not any(any(f.glob(each)) for f in folders for each in left))
            return stage.peer.cpu_seconds() - before_s

    with Stage.running(run) as stage:
        stage.light.gap_s.value = _RARELY_S
        alone_s = min(cost_s("first"), cost_s("second"))
        written("others", 2600)
        beside_s = min(cost_s("third"), cost_s("fourth"))
        yield stage.row("Deleting a topic of 400 partitions beside 2,600 others")
        yield figure("CPU, times that without them", beside_s / alone_s, at_most(2))


def large_records(run: Run) -> Iterator[Row]:
    def read(_: int) -> bool:
        """At 50 MB a second. An answer without the record is followed by another request."""
        request = fetch_request(topic, {0: 0}, max_wait_ms=500, min_bytes=1)
        with contextlib.suppress(ConnectionError), stage.connect() as connection:
            for _attempt in topics.attempts():
                connection.send(request, expect_response=False)
                with connection.socket.makefile("rb") as stream:
                    (size,) = framing.SIZE.unpack(stream.read(framing.SIZE.size).rjust(4, b"\0"))
                    left = size
                    while left and (piece := stream.read(min(left, _MB))):
                        left -= len(piece)
                        time.sleep(len(piece) / (50 * _MB))
                if left or not size or size > 50 * _MB:
                    return bool(size and not left)
        return False

    with Stage.running(run) as stage:
        topic = stage.create("large", 1, {"max.message.bytes": str(60 * _MB)}, leader=1)
        stage.write(topic, topics.batch(50 * _MB))
        with stage.watching(), ThreadPoolExecutor(6) as threads:
            served = sum(threads.map(read, range(6)))
        yield stage.row("Six consumers each read a 50 MB record")
        yield figure("closed", 6 - served, at_most(0))


def large_joins(run: Run) -> Iterator[Row]:
    request = groups.join_request("heavy", "", {"range": bytes(10 * _MB)})
    frame = framing.encode_request(request, _JOIN_WITHOUT_ID, 1, "heavy")

    def join(_: int) -> None:
        with contextlib.suppress(ConnectionError), stage.connect(node) as connection:
            connection.socket.sendall(frame)

    with Stage.running(run) as stage:
        (node,) = stage.coordinators(["heavy"])
        stage.call(groups.join_request("heavy"), node, _JOIN_WITHOUT_ID)  # whom the others wait for
        with stage.watching():
            for number in range(60):
                join(number)
            with ThreadPoolExecutor(60) as threads:
                list(threads.map(join, range(60)))
        status = Path(f"/proc/{stage.peer.processes[node - 1].pid}/status").read_text()
        (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", status)
        yield stage.row("Sixty clients join with 10 MB each and hang up: in turn, then at once")
        yield figure("the node's peak memory, MB", int(peak_kib) * 1024 / _MB, at_most(256))


def wide_topic(run: Run) -> Iterator[Row]:
    with Stage.running(run) as stage:
        node = stage.peer.quorum().leader_id % 3 + 1
        with stage.watching():
            topic = stage.create("wide", 5000, leader=node)
        yield stage.row("Creating one topic of 5,000 partitions")
        with stage.watching():
            for gauges in stage.gauges.values():
                gauges.collect = 1
            wait_until(lambda: not any(each.collect for each in stage.gauges.values()))
        yield stage.row("A full pass of the garbage collector beside it, as every five minutes")
        stage.begin()
        stage.peer.servers[node - 1].kill()
        heir = stage.peer.addresses[node % 3]
        wait_until(lambda: not {node, -1} & set(topics.leaders(heir, topic).values()), "leaders")
        stage.light.catch_up()
        time.sleep(2)  # for the last partitions to take their roles
        turn_ms = 1000 * max(each.turn_s for each in stage.gauges.values())
        yield figure("the longest turn when its leader is killed, CPU ms", turn_ms, at_most(100))


def fail_over(run: Run) -> Iterator[Row]:
    with running(Tinybroker(run.new_directory(), 3)) as (peer,):
        topic = topics.create(peer, 3)
        for number, name, most_ms in (
            (signal.SIGKILL, "`kill -9`", 100),
            (signal.SIGSTOP, "SIGSTOP", 1500),
        ):
            for controller, victim in (False, "a leader"), (True, "the controller"):
                took_ms = statistics.median(
                    failover.fail_over_ms(peer, topic, number, controller) for _ in range(3)
                )
                measure = f"Fail-over after {name} of {victim}, ms"
                yield Row(measure, {FIGURE: took_ms}, [at_most(most_ms)], subject=FIGURE)


ROWS = (
    list_offsets,
    delete_acls,
    members,
    metadata,
    compaction,
    producer_ids,
    delete_topic,
    large_records,
    large_joins,
    wide_topic,
    fail_over,
)
