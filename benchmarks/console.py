"""What the console costs a node with many topics and a long partition.

A page is played by its calls, at the intervals of `console/static/`.
"""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks import topics
from benchmarks.peers import Peer, prepare, running
from benchmarks.run import OURS, Row, Run, at_most
from tests.support.console import ConsoleApi
from tests.support.topics import produce_request
from tests.support.wire import Connection
from tinybroker_protocol.messages.create_topics_request import CreatableTopic, CreateTopicsRequest

_TOPICS = 2000
_RECORDS = 10_000_000
_BATCH_RECORDS = 10_000
_SECONDS = 10

_Calls = Mapping[str, tuple[int, dict[str, Any]]]  # by route: seconds apart, and the arguments


def measure(run: Run) -> Iterator[Row]:
    with running(prepare(run, OURS)) as (peer,):
        name, count = _fill(peer, run)
        api = ConsoleApi(f"http://{peer.addresses[0]}/console/")
        yield Row("No page, % of a core", {OURS: _share(peer, api, {})})
        newest = {"topic": name, "from": "newest"}
        live = {"topic": name, "from": "live", "ends": api("records", **newest)["ends"]}
        screens: dict[str, _Calls] = {
            "Cluster": {"cluster": (1, {}), "replication": (1, {"topic": name})},
            "Topics": {"topics": (10, {})},
            "Records, followed live": {"records": (1, live)},
        }
        api("pulse")
        for title, calls in screens.items():
            share = _share(peer, api, {"pulse": (1, {}), **calls})
            yield Row(f"{title}, % of a core", {OURS: share}, [at_most(5)])
        middle = {"topic": name, "from": "offset", "offset": count // 2}
        for title, route, given in [
            ("A page of topics", "topics", {"search": "topic"}),
            ("The newest records", "records", newest),
            ("Records from the middle", "records", middle),
        ]:
            before_s = peer.cpu_seconds()
            for _ in range(10):
                api(route, **given)
            yield Row(f"{title}, ms of CPU", {OURS: 100 * (peer.cpu_seconds() - before_s)})
        before_s = peer.cpu_seconds()
        passed = sum(api("records", **middle, text="absent")["passed"] for _ in range(10))
        rate = passed / (peer.cpu_seconds() - before_s)
        yield Row("A search, records per second of CPU", {OURS: rate})


def _fill(peer: Peer, run: Run) -> tuple[str, int]:
    topic, batches = topics.create(peer), run.scaled(_RECORDS // _BATCH_RECORDS)
    topics.write_to_all(peer, topic)
    request = produce_request(topic, {0: topics.batch(20, _BATCH_RECORDS)})
    others = [
        CreatableTopic(name=f"topic-{n}", num_partitions=1, replication_factor=1)
        for n in range(run.scaled(_TOPICS) - 1)
    ]
    with Connection(peer.addresses[0]) as connection:
        created = connection.call(CreateTopicsRequest(topics=others, timeout_ms=60_000)).topics
        assert not any(each.error_code for each in created)
        for _ in range(batches):
            assert not connection.call(request).responses[0].partition_responses[0].error_code
    return topic.name, batches * _BATCH_RECORDS


def _share(peer: Peer, api: ConsoleApi, calls: _Calls) -> float:
    before_s, started = peer.cpu_seconds(), time.monotonic()
    for second in range(_SECONDS):
        for route, (every, given) in calls.items():
            if second % every == 0:
                api(route, **given)
        time.sleep(max(0, started + second + 1 - time.monotonic()))
    return 100 * (peer.cpu_seconds() - before_s) / _SECONDS
