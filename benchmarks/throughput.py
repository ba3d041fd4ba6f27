"""The loads that one node and three have in common. Peers take turns, round by round."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

from benchmarks import load, topics
from benchmarks.peers import Peer
from benchmarks.run import KAFKA, Row, Run, Target

SMALL = "100 B records in 16 KB batches"
LARGE = "1 KB records in 250 KB batches"
BATCHES = {SMALL: (100, 148), LARGE: (1000, 248)}
_WARM_UP_S = 60


def warm_up(run: Run, peers: Sequence[Peer]) -> None:
    """Kafka's JIT compiler needs a minute of load before its figures are fair."""
    for peer in peers:
        deadline = time.monotonic() + (run.scaled(_WARM_UP_S) if peer.name == KAFKA else 1)
        while time.monotonic() < deadline:
            for shape in BATCHES.values():
                batch = topics.batch(*shape)
                count = 20_000_000 // len(batch)
                with topics.scratch(peer) as (topic, address):
                    load.produce(address, topic, batch, count)
                    load.fetch(address, topic, batch, count)
                    load.produce(address, topic, topics.batch(100), 3000)


def compare(
    run: Run,
    peers: Sequence[Peer],
    measure: str,
    sample: Callable[[Peer], load.Sample],
    targets: Sequence[Target],
) -> Iterator[Row]:
    """`measure` ends in its unit, to which the time is added."""
    samples: dict[str, list[load.Sample]] = {peer.name: [] for peer in peers}
    for _ in range(run.scaled(load.ROUNDS)):
        for peer in peers:
            samples[peer.name].append(sample(peer))
    yield Row(f"{measure} a second", {n: load.rate(s) for n, s in samples.items()}, targets)
    yield Row("... a broker CPU-second", {n: load.rate_per_cpu(s) for n, s in samples.items()})


def producing(run: Run, shape: str) -> Callable[[Peer], load.Sample]:
    def sample(peer: Peer) -> load.Sample:
        batch = topics.batch(*BATCHES[shape])
        count = run.scaled(load.RUN_BYTES) // len(peer.addresses) // len(batch)
        with topics.scratch(peer) as (topic, address):
            load.touch_memory(run.directory, run.scaled(load.RUN_BYTES))
            timed = load.timed(peer, lambda: len(load.produce(address, topic, batch, count)))
        return timed._replace(amount=count * len(batch) / 1e6)

    return sample


def fetching(run: Run) -> Callable[[Peer], load.Sample]:
    def sample(peer: Peer) -> load.Sample:
        batch = topics.batch(*BATCHES[SMALL])
        count = run.scaled(load.RUN_BYTES) // len(batch)
        with topics.scratch(peer) as (topic, address):
            load.produce(address, topic, batch, count)
            return load.timed(
                peer, lambda: sum(load.fetch(address, topic, batch, count) for _ in range(3)) / 1e6
            )

    return sample


def requesting(run: Run, count: int) -> Callable[[Peer], load.Sample]:
    def sample(peer: Peer) -> load.Sample:
        batch, requests = topics.batch(100), run.scaled(count)
        with topics.scratch(peer) as (topic, address):
            timed = load.timed(peer, lambda: len(load.produce(address, topic, batch, requests)))
        return timed._replace(amount=requests)

    return sample


def latencies(run: Run, peers: Sequence[Peer], targets: Sequence[Target]) -> Iterator[Row]:
    """One request at a time."""
    waits: Mapping[str, list[float]] = {peer.name: [] for peer in peers}
    for _ in range(run.scaled(load.ROUNDS)):
        for peer in peers:
            with topics.scratch(peer) as (topic, address):
                times = load.produce(address, topic, topics.batch(100), run.scaled(4000), 1)
            waits[peer.name].extend(1e6 * (later - earlier) for earlier, later in pairwise(times))
    for percentile in (50, 99):
        figures = {n: statistics.quantiles(w, n=100)[percentile - 1] for n, w in waits.items()}
        yield Row(f"Acknowledgement p{percentile}, µs", figures, targets)
