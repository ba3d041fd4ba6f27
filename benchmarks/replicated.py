"""Three nodes, three replicas, a minimum of two, one connection, `acks=all`."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks import throughput, topics, turns
from benchmarks.peers import Peer, all_running
from benchmarks.run import KAFKA, Row, Run, at_least, at_most
from benchmarks.throughput import LARGE, SMALL, compare
from tests.support.topics import Topic
from tests.support.wire import Connection
from tinybroker.config.description import Resource
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)

_METADATA_WRITERS = 16


def measure(run: Run) -> Iterator[Row]:
    with all_running(run, nodes=3) as peers:
        throughput.warm_up(run, peers)
        sample = throughput.requesting(run, 8000)
        yield from compare(run, peers, "One-record requests", sample, [at_least(3, KAFKA)])
        for shape in (SMALL, LARGE):
            sample = throughput.producing(run, shape)
            yield from compare(run, peers, f"Produce, {shape}, MB", sample, [at_least(2, KAFKA)])
        yield from throughput.latencies(run, peers, [at_most(1, KAFKA)])
        yield from _metadata(run, peers)


def _metadata(run: Run, peers: Sequence[Peer]) -> Iterator[Row]:
    """A commit is a change of a topic's setting, which the quorum syncs to disk."""
    writers = {p.name: [topics.create(p) for _ in range(_METADATA_WRITERS)] for p in peers}

    def alone(peer: Peer) -> list[float]:
        return _commit_waits(peer, writers[peer.name][0], run.scaled(300))

    def together(peer: Peer) -> float:
        started, count = time.perf_counter(), run.scaled(100)
        with ThreadPoolExecutor(_METADATA_WRITERS) as pool:
            jobs = [pool.submit(_commit_waits, peer, each, count) for each in writers[peer.name]]
        return sum(len(job.result()) for job in jobs) / (time.perf_counter() - started)

    rounds = run.scaled(3) if run.against else 1
    waits, rates = turns.take(peers, alone, rounds), turns.take(peers, together, rounds)
    measure = f"Metadata commits a second, {_METADATA_WRITERS} writers"
    yield turns.medians(measure, rates, is_rate=True)
    yield from turns.percentiles("Metadata commit p{}, one writer, ms", waits)


def _commit_waits(peer: Peer, topic: Topic, count: int) -> list[float]:
    waits = []
    with Connection(peer.addresses[0]) as connection:
        for number in range(count):
            setting = AlterableConfig(name="retention.ms", value=str(10**9 + number))
            resource = AlterConfigsResource(
                resource_type=Resource.TOPIC, resource_name=topic.name, configs=[setting]
            )
            started = time.perf_counter()
            (result,) = connection.call(
                IncrementalAlterConfigsRequest(resources=[resource])
            ).responses
            waits.append(1000 * (time.perf_counter() - started))
            if result.error_code:
                raise RuntimeError(f"{peer.name} refused a change: {result}")
    return waits
