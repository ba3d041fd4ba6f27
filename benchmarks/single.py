"""One node, one connection, `acks=all`."""

import time
from collections.abc import Iterator

from benchmarks import raw_load, throughput, topics, turns
from benchmarks.peers import Peer, all_running
from benchmarks.run import KAFKA, KFAKE, Row, Run, at_least, at_most
from benchmarks.throughput import LARGE, SMALL, compare


def measure(run: Run) -> Iterator[Row]:
    with all_running(run) as peers:
        throughput.warm_up(run, peers)
        for shape, factor in ((SMALL, 2.5), (LARGE, 2)):
            targets = [at_least(factor, KAFKA), at_least(1, KFAKE)]
            sample = throughput.producing(run, shape)
            yield from compare(run, peers, f"Produce, {shape}, MB", sample, targets)
        targets = [at_least(1.3, KAFKA), at_least(1, KFAKE)]
        yield from compare(run, peers, "Fetch, MB", throughput.fetching(run), targets)
        sample = throughput.requesting(run, 30_000)
        yield from compare(run, peers, "One-record requests", sample, [at_least(4, KAFKA)])
        yield from throughput.latencies(run, peers, [at_most(1, KAFKA)])
        yield turns.medians(
            "Create 1,000 partitions and write to each, ms",
            turns.take(peers, lambda peer: _create_ms(run, peer), run.rounds(3)),
            [at_most(0.2, KAFKA)],
        )
        yield Row(
            "Memory after 3 GB of records, MB",
            {peer.name: _filled_mb(run, peer) for peer in peers},
            [at_most(100), at_most(0.1, KAFKA)],
        )


def _create_ms(run: Run, peer: Peer) -> float:
    started = time.perf_counter()
    topics.write_to_all(peer, topics.create(peer, run.scaled(1000)))
    return 1000 * (time.perf_counter() - started)


def _filled_mb(run: Run, peer: Peer) -> float:
    batch = topics.batch(*throughput.BATCHES[SMALL])
    with topics.scratch(peer) as (topic, address):
        raw_load.produce(address, topic, batch, run.scaled(3_000_000_000) // len(batch))
        return peer.resident_mb()
