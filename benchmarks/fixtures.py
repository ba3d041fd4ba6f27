"""What a test pays for a `Cluster`, once its modules are imported, and what it leaves behind."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator

import psutil

from benchmarks.run import OURS, Row, Run, at_most
from tests.support.client import SupportClient
from tinybroker import Cluster

_ROUNDS = 100
_IN_A_ROW = 1000
_WARM_UP = 200  # clusters, by which Python's own pools have reached their size
_READY_MS = {1: 30, 3: 200}
_CLEAN_UP_MS = 30


def measure(run: Run) -> Iterator[Row]:
    for nodes, ready_ms in _READY_MS.items():
        _round(nodes)  # it imports what the others need
        ready, reset, closed = zip(
            *(_round(nodes) for _ in range(run.scaled(_ROUNDS))), strict=True
        )
        name = "One node" if nodes == 1 else f"{nodes} nodes"
        for what, times, target in (
            ("ready", ready, ready_ms),
            ("reset", reset, _CLEAN_UP_MS),
            ("torn down", closed, _CLEAN_UP_MS),
        ):
            yield Row(f"{name}: {what}, ms", {OURS: statistics.median(times)}, [at_most(target)])
            slow = statistics.quantiles(times, n=20, method="inclusive")[-1]
            yield Row(f"{name}: {what}, 95th percentile, ms", {OURS: slow})
    yield from _leaks(run.scaled(_IN_A_ROW))


def _round(nodes: int) -> tuple[float, float, float]:
    cluster = Cluster(nodes=nodes)
    ready_ms = _time(cluster.start)
    try:
        _use(cluster)
        reset_ms = _time(cluster.reset)
        _use(cluster)
    finally:
        closed_ms = _time(cluster.close)
    return ready_ms, reset_ms, closed_ms


def _use(cluster: Cluster) -> None:
    """Leave what a small test does: a topic, records in each partition, and a group's offsets."""
    cluster.create_topic("orders", partitions=3)
    cluster.send("orders", [{"id": number} for number in range(100)], key="id")
    SupportClient(cluster).commit("billing", {("orders", 0): 1})


def _time(step: Callable[[], object]) -> float:
    started = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - started)


def _leaks(count: int) -> Iterator[Row]:
    """The bounds leave room for the allocator's noise, and none for anything kept per cluster."""
    _in_a_row(_WARM_UP)
    before = _holdings()
    _in_a_row(count)
    bounds = {"memory, MB": 2, "Python objects": count - 1, "threads": 0, "descriptors": 0}
    for (what, bound), then, now in zip(bounds.items(), before, _holdings(), strict=True):
        yield Row(f"{count:,} clusters in a row: more {what}", {OURS: now - then}, [at_most(bound)])


def _in_a_row(count: int) -> None:
    for number in range(count):
        with Cluster(nodes=3 if number % 10 == 0 else 1) as cluster:
            _use(cluster)


def _holdings() -> tuple[float, int, int, int]:
    gc.collect()
    process = psutil.Process()
    return (
        process.memory_info().rss / 1e6,
        len(gc.get_objects()),
        process.num_threads(),
        process.num_fds(),
    )
