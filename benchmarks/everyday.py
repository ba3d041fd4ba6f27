"""Everyday loads: what a record costs the broker, and how long it takes to reach a consumer."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from benchmarks import raw_load, turns
from benchmarks.application import Application, Load, Sample
from benchmarks.peers import Peer, all_running
from benchmarks.run import KAFKA, KFAKE, Row, Run, Target, at_most
from benchmarks.throughput import WARM_UP_S

ONE_NODE = (Load(16, 1500), Load(1, 60_000), Load(4, 1000, transaction=10))
THREE_NODES = (Load(16, 500, nodes=3),)

_SETTLING_S = 1
_MEASURED_S = 10  # two of a group's commits
_LARGEST_RUN_BYTES = 150_000_000


def measure(run: Run) -> Iterator[Row]:
    half = at_most(0.5, KAFKA)._replace(or_column=KFAKE)
    yield from _on_one_cluster(run, ONE_NODE, ONE_NODE, half)
    # The JIT compiler counts calls, and three nodes share them: so they warm up at thrice the rate.
    yield from _on_one_cluster(run, THREE_NODES, [Load(16, 1500, nodes=3)], at_most(0.4, KAFKA))


def _on_one_cluster(
    run: Run, loads: Sequence[Load], warming: Sequence[Load], target: Target
) -> Iterator[Row]:
    with all_running(run, loads[0].nodes, metrics=True) as peers:
        for peer in peers:
            if peer.name == KAFKA:
                _warm_up(peer, warming, run.scaled(WARM_UP_S))
        for load in loads:
            yield from _rows(load, _samples(run, peers, load), target)


def _warm_up(peer: Peer, loads: Sequence[Load], seconds: float) -> None:
    """All the loads at once, so that each has the whole time."""
    with ExitStack() as stack, ThreadPoolExecutor(len(loads)) as threads:
        applications = [stack.enter_context(closing(Application(peer, each))) for each in loads]
        list(threads.map(lambda each: each.run(seconds), applications))


def _samples(run: Run, peers: Sequence[Peer], load: Load) -> dict[str, list[Sample]]:
    """The groups of all peers form side by side. Then one peer at a time has the load."""
    with ExitStack() as stack:
        applications = {p.name: stack.enter_context(closing(Application(p, load))) for p in peers}

        def sample(peer: Peer) -> Sample:
            applications[peer.name].run(_SETTLING_S)
            raw_load.touch_memory(run.directory, run.scaled(_LARGEST_RUN_BYTES))
            return applications[peer.name].run(run.scaled(_MEASURED_S))

        return turns.take(peers, sample, 1, first=run.number)


def _rows(load: Load, samples: dict[str, list[Sample]], target: Target) -> Iterator[Row]:
    def each(figure):
        return {name: list(map(figure, taken)) for name, taken in samples.items()}

    costs = each(lambda s: 1e6 * s.cpu_seconds / len(s.waits_s))
    yield turns.medians(f"{load}: CPU a record, µs", costs, [target])
    waits = each(lambda s: [1000 * wait for wait in s.waits_s])
    yield from turns.percentiles("... end to end, p{}, ms", waits, [at_most(1, KAFKA)])
    rates = each(lambda s: len(s.waits_s) / s.seconds)
    yield turns.medians("... records a second, as reached", rates, is_rate=True)
