"""Half an hour of light, mixed load on three nodes: do memory and descriptors stay flat?"""

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from benchmarks.peers import Peer, Tinybroker, running
from benchmarks.run import Row, Run, at_least, at_most
from benchmarks.soak_load import SETTINGS, TICK_S, Load

_DURATION_S = 1800
_SAMPLES = 180
_EARLY = slice(_SAMPLES // 6, _SAMPLES // 3)  # minutes 5 to 10, once the caches have filled
_LATE = slice(-_SAMPLES // 6, None)
_EARLY_COLUMN, _LATE_COLUMN, _WHOLE_COLUMN = "Minutes 5 to 10", "Minutes 25 to 30", "Whole run"


class _Sample(NamedTuple):
    resident_mb: float
    descriptors: int


def measure(run: Run) -> Iterator[Row]:
    duration_s = run.scaled(_DURATION_S)
    samples: list[list[_Sample]] = []
    with running(Tinybroker(run.new_directory(), 3, SETTINGS)) as (peer,):
        load = Load(peer)
        started, cpu_before = time.monotonic(), _cpu_seconds(peer)
        while len(samples) < _SAMPLES:
            load.tick()
            time.sleep(TICK_S)
            due = min(_SAMPLES, int((time.monotonic() - started) / duration_s * _SAMPLES))
            while len(samples) < due:
                samples.append([_sample(process.pid) for process in peer.processes])
                if len(samples) % (_SAMPLES // 30) == 0:
                    cores = (_cpu_seconds(peer) - cpu_before) / (time.monotonic() - started)
                    _show(time.monotonic() - started, samples[-1], cores)
        load.close()
        first_offsets = load.first_offsets()

    for node, own in enumerate(zip(*samples, strict=True), 1):
        for what, field, growth in (("memory, MB", 0, 1.05), ("descriptors", 1, 1.15)):
            figures = {
                column: statistics.median(sample[field] for sample in own[window])
                for column, window in ((_EARLY_COLUMN, _EARLY), (_LATE_COLUMN, _LATE))
            }
            targets = [at_most(growth, _EARLY_COLUMN)]
            yield Row(f"Node {node}: {what}", figures, targets, _LATE_COLUMN)
    failures = load.done.pop("Failures", 0)
    totals = [
        *((what, count, at_least(1)) for what, count in load.done.items()),
        ("First offset after retention", first_offsets["events"], at_least(1)),
        ("First offset after compaction", first_offsets["latest"], at_least(1)),
        ("Failed operations", failures, at_most(0)),
        ("Cores used by nodes and clients", cores, at_most(0.2)),
    ]
    for what, amount, target in totals:
        yield Row(what, {_WHOLE_COLUMN: amount}, [target], _WHOLE_COLUMN)


def _sample(pid: int) -> _Sample:
    process = psutil.Process(pid)
    return _Sample(process.memory_info().rss / 1e6, process.num_fds())


def _cpu_seconds(peer: Peer) -> float:
    return peer.cpu_seconds() + time.process_time()


def _show(elapsed_s: float, nodes: list[_Sample], cores: float) -> None:
    states = "; ".join(f"{node.resident_mb:.1f} MB, {node.descriptors} fds" for node in nodes)
    print(f"{elapsed_s:5.0f} s: {states}; {cores:.2f} cores so far", flush=True)
