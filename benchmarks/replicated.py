"""Three nodes, three replicas, a minimum of two, one connection, `acks=all`."""

import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks import throughput, topics
from benchmarks.peers import Peer, all_running
from benchmarks.run import KAFKA, Row, Run, at_least
from benchmarks.throughput import LARGE, SMALL, compare
from tests.support.topics import Topic
from tests.support.wire import Connection
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)

_METADATA_WRITERS = 16
_TOPIC_RESOURCE = 2


def measure(run: Run) -> Iterator[Row]:
    with all_running(run, nodes=3) as peers:
        throughput.warm_up(run, peers)
        sample = throughput.requesting(run, 8000)
        yield from compare(run, peers, "One-record requests", sample, [at_least(3, KAFKA)])
        for shape in (SMALL, LARGE):
            sample = throughput.producing(run, shape)
            yield from compare(run, peers, f"Produce, {shape}, MB", sample, [at_least(2, KAFKA)])
        yield from throughput.latencies(run, peers, [])
        yield from _metadata(run, peers)


def _metadata(run: Run, peers: Sequence[Peer]) -> Iterator[Row]:
    """A commit is a change of a topic's setting, which the quorum syncs to disk."""
    waits, rates = {}, {}
    for peer in peers:
        writers = [topics.create(peer) for _ in range(_METADATA_WRITERS)]
        waits[peer.name] = _commit_waits(peer, writers[0], run.scaled(300))
        started = time.perf_counter()
        with ThreadPoolExecutor(len(writers)) as pool:
            jobs = [pool.submit(_commit_waits, peer, each, run.scaled(100)) for each in writers]
        rates[peer.name] = sum(len(job.result()) for job in jobs) / (time.perf_counter() - started)
    yield Row(f"Metadata commits a second, {_METADATA_WRITERS} writers", rates)
    for percentile in (50, 99):
        figures = {n: statistics.quantiles(w, n=100)[percentile - 1] for n, w in waits.items()}
        yield Row(f"Metadata commit p{percentile}, one writer, ms", figures)


def _commit_waits(peer: Peer, topic: Topic, count: int) -> list[float]:
    waits = []
    with Connection(peer.addresses[0]) as connection:
        for number in range(count):
            setting = AlterableConfig(name="retention.ms", value=str(10**9 + number))
            resource = AlterConfigsResource(
                resource_type=_TOPIC_RESOURCE, resource_name=topic.name, configs=[setting]
            )
            started = time.perf_counter()
            (result,) = connection.call(
                IncrementalAlterConfigsRequest(resources=[resource])
            ).responses
            waits.append(1000 * (time.perf_counter() - started))
            if result.error_code:
                raise RuntimeError(f"{peer.name} refused a change: {result}")
    return waits
