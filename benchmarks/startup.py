"""From starting the process, on an empty directory, to the first acknowledged record."""

import statistics
import time
from collections.abc import Iterator

from benchmarks import topics
from benchmarks.peers import prepare
from benchmarks.run import KAFKA, Row, Run, at_most

_IDLE_S = 1


def measure(run: Run) -> Iterator[Row]:
    times, sizes = {}, {}
    for name in run.peers:
        starts = [_start(run, name) for _ in range(run.rounds(3 if name == KAFKA else 7))]
        times[name] = statistics.median(ms for ms, _ in starts)
        sizes[name] = statistics.median(mb for _, mb in starts)
    yield Row("Process start to first acknowledgement, ms", times, [at_most(0.05, KAFKA)])
    yield Row("Memory when idle, MB", sizes, [at_most(45), at_most(0.1, KAFKA)])


def _start(run: Run, name: str) -> tuple[float, float]:
    peer = prepare(run, name)
    started = time.perf_counter()
    peer.launch()
    try:
        topics.write_to_all(peer, topics.create(peer))
        elapsed_ms = 1000 * (time.perf_counter() - started)
        time.sleep(_IDLE_S)
        return elapsed_ms, peer.resident_mb()
    finally:
        peer.kill()
