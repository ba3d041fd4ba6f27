"""The loads that one node and three have in common. Peers take turns, round by round."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from benchmarks import raw_load, topics, turns
from benchmarks.peers import Peer
from benchmarks.run import KAFKA, Row, Run, Target

SMALL = "100 B records in 16 KB batches"
LARGE = "1 KB records in 250 KB batches"
BATCHES = {SMALL: (100, 148), LARGE: (1000, 248)}
WARM_UP_S = 60


def warm_up(run: Run, peers: Sequence[Peer]) -> None:
    """Kafka's JIT compiler needs a minute of load before its figures are fair."""
    for peer in peers:
        deadline = time.monotonic() + (run.scaled(WARM_UP_S) if peer.name == KAFKA else 1)
        while time.monotonic() < deadline:
            for shape in BATCHES.values():
                batch = topics.batch(*shape)
                count = 20_000_000 // len(batch)
                with topics.scratch(peer) as (topic, address):
                    raw_load.produce(address, topic, batch, count)
                    raw_load.fetch(address, topic, batch, count)
                    raw_load.produce(address, topic, topics.batch(100), 3000)


def compare(
    run: Run,
    peers: Sequence[Peer],
    measure: str,
    sample: Callable[[Peer], raw_load.Sample],
    targets: Sequence[Target],
) -> Iterator[Row]:
    """`measure` ends in its unit, to which the time is added."""
    samples = turns.take(peers, sample, run.rounds(raw_load.ROUNDS))
    rates = {name: [s.amount / s.seconds for s in each] for name, each in samples.items()}
    yield turns.medians(f"{measure} a second", rates, targets, is_rate=True)
    yield Row(
        "... a broker CPU-second",
        {name: raw_load.rate_per_cpu(each) for name, each in samples.items()},
        is_rate=True,
        rounds={name: [raw_load.rate_per_cpu([s]) for s in each] for name, each in samples.items()},
    )


def producing(run: Run, shape: str) -> Callable[[Peer], raw_load.Sample]:
    def sample(peer: Peer) -> raw_load.Sample:
        batch = topics.batch(*BATCHES[shape])
        count = run.scaled(raw_load.RUN_BYTES) // len(peer.addresses) // len(batch)
        with topics.scratch(peer) as (topic, address):
            raw_load.touch_memory(run.directory, run.scaled(raw_load.RUN_BYTES))
            timed = raw_load.timed(
                peer, lambda: len(raw_load.produce(address, topic, batch, count))
            )
        return timed._replace(amount=count * len(batch) / 1e6)

    return sample


def fetching(run: Run) -> Callable[[Peer], raw_load.Sample]:
    def sample(peer: Peer) -> raw_load.Sample:
        batch = topics.batch(*BATCHES[SMALL])
        count = run.scaled(raw_load.RUN_BYTES) // len(batch)
        with topics.scratch(peer) as (topic, address):
            raw_load.produce(address, topic, batch, count)
            return raw_load.timed(
                peer,
                lambda: sum(raw_load.fetch(address, topic, batch, count) for _ in range(3)) / 1e6,
            )

    return sample


def requesting(run: Run, count: int) -> Callable[[Peer], raw_load.Sample]:
    def sample(peer: Peer) -> raw_load.Sample:
        batch, requests = topics.batch(100), run.scaled(count)
        with topics.scratch(peer) as (topic, address):
            timed = raw_load.timed(
                peer, lambda: len(raw_load.produce(address, topic, batch, requests))
            )
        return timed._replace(amount=requests)

    return sample


def latencies(run: Run, peers: Sequence[Peer], targets: Sequence[Target]) -> Iterator[Row]:
    """One request at a time."""

    def sample(peer: Peer) -> list[float]:
        with topics.scratch(peer) as (topic, address):
            times = raw_load.produce(address, topic, topics.batch(100), run.scaled(4000), 1)
        return [1e6 * (later - earlier) for earlier, later in pairwise(times)]

    waits = turns.take(peers, sample, run.rounds(raw_load.ROUNDS))
    yield from turns.percentiles("Acknowledgement p{}, µs", waits, targets)
