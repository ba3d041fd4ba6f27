"""What a request and a restart cost at a usual size, and at ten times it."""

import shutil
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks import crowds, topics
from benchmarks.crowds import Crowd, Probe, Stage
from benchmarks.peers import Tinybroker, running
from benchmarks.run import Row, Run, at_most
from tests.support.topics import Topic

USUAL, TENFOLD = "Usual size", "Ten times"
_FLAT = at_most(1.5, USUAL)
_ROUNDS = 7
_ROUND_CPU_S = 0.1  # ten ticks of the clock
_CALLS_PER_READING = 10
_QUIET_S, _QUIET_CORES = 2, 0.1
_SPARE_BYTES = 2_000_000_000


class _Case(NamedTuple):
    unit: str
    size: int
    crowd: Crowd
    nodes: int = 1
    restarts: bool = False
    restarts_are_flat: bool = False


_CASES = (
    _Case("partitions", 1000, crowds.partitions, restarts=True),
    _Case("partitions on three nodes", 1000, crowds.replicas, nodes=3),
    _Case("groups", 100, crowds.groups),
    _Case("connections", 200, crowds.connections),
    _Case("open transactions", 100, crowds.transactions),
    _Case("MB of log", 1000, crowds.log, restarts=True, restarts_are_flat=True),
)


def measure(run: Run) -> Iterator[Row]:
    needed = 11 * run.scaled(_CASES[-1].size) * 1_000_000 + _SPARE_BYTES
    if shutil.disk_usage(run.directory).free < needed:
        raise SystemExit(f"growth needs {needed / 1e9:.0f} GB in {run.directory.parent} (TMPDIR)")
    for case in _CASES:
        size = run.scaled(case.size)
        with ExitStack() as stack:
            stages, probes = {}, {}
            for column, factor in ((USUAL, 1), (TENFOLD, 10)):
                directory = run.new_directory()
                stack.callback(shutil.rmtree, directory, ignore_errors=True)
                peer = Tinybroker(directory, case.nodes, crowds.SETTINGS)
                stack.enter_context(running(peer))
                stages[column] = stack.enter_context(Stage(peer))
                probes[column] = case.crowd(stages[column], factor * size)
            for stage in stages.values():
                _let_settle(stage.peer)
            heading = f"{size:,} {case.unit}"
            for name in probes[USUAL]:
                pairs = {column: (stages[column].peer, probes[column][name]) for column in stages}
                yield Row(f"{heading}: {name}, CPU µs", _costs_us(run, pairs), [_FLAT], TENFOLD)
            if case.restarts:
                yield from _restarts(heading, stages, case.restarts_are_flat)


def _let_settle(peer: Tinybroker) -> None:
    """Making the crowd leaves work behind, such as a snapshot, which no later request causes."""
    for _ in topics.attempts():
        before_s = peer.cpu_seconds()
        time.sleep(_QUIET_S)
        if peer.cpu_seconds() - before_s < _QUIET_S * _QUIET_CORES:
            return


def _costs_us(run: Run, probes: Mapping[str, tuple[Tinybroker, Probe]]) -> dict[str, float]:
    """The sizes take turns, so that a change in the machine's load reaches both.

    The median leaves out a round that met periodic work, such as a checkpoint. `calm` counts that.
    """
    costs: dict[str, list[float]] = {column: [] for column in probes}
    for _ in range(run.scaled(_ROUNDS)):
        for column, (peer, probe) in probes.items():
            probe()  # the first use of an API loads its code
            before_s, calls = peer.cpu_seconds(), 0
            while (used_s := peer.cpu_seconds() - before_s) < _ROUND_CPU_S:
                for _ in range(_CALLS_PER_READING):
                    probe()
                calls += _CALLS_PER_READING
            costs[column].append(1e6 * used_s / calls)
    return {column: statistics.median(each) for column, each in costs.items()}


def _restarts(heading: str, stages: Mapping[str, Stage], flat: bool) -> Iterator[Row]:
    for how, clean in (("`kill -9`", False), ("a clean stop", True)):
        wall, cpu = {}, {}
        for column, stage in stages.items():
            wall[column] = _restart_ms(stage.peer, stage.topic, clean)
            cpu[column] = 1000 * stage.peer.cpu_seconds()
        yield Row(f"{heading}: first acknowledgement after {how}, ms", wall)
        yield Row("... CPU ms", cpu, [_FLAT] if flat else [], TENFOLD)


def _restart_ms(peer: Tinybroker, topic: Topic, clean: bool) -> float:
    (process,) = peer.processes
    if not clean:
        process.kill()
    elif status := process.terminate(topics.PATIENCE_S):
        raise RuntimeError(f"the node stopped with status {status}")
    started = time.perf_counter()
    peer.launch()
    for _ in topics.attempts():
        try:
            if topics.try_writes(peer.addresses[0], topic, [0]):
                break
        except OSError:
            continue
    return 1000 * (time.perf_counter() - started)
