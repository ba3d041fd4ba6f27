"""Restoring records from a snapshot, against sending them."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.run import Row, Run, at_most
from tinybroker import Cluster

_RECORDS = 100_000
_ROUNDS = 5
_PARTITIONS = 3
_SEND, _SAVE, _RESTORE = "send", "snapshot", "restore"


def measure(run: Run) -> Iterator[Row]:
    count = run.scaled(_RECORDS)
    orders = [{"id": n, "user": f"user-{n % 1000}", "note": "x" * 60} for n in range(count)]
    for nodes in (1, 3):
        for kind, rows, key in (("dicts", orders, "id"), ("bytes", [b"x" * 100] * count, None)):
            path = run.new_directory() / "orders.snapshot"
            times: dict[str, list[float]] = {_SEND: [], _SAVE: [], _RESTORE: []}
            with Cluster(nodes=nodes) as cluster:
                for _ in range(1 + run.scaled(_ROUNDS)):  # the first imports what the rest need
                    cluster.reset()
                    cluster.create_topic("orders", partitions=_PARTITIONS)
                    times[_SEND].append(_time(partial(cluster.send, "orders", rows, key=key)))
                    times[_SAVE].append(_time(partial(cluster.snapshot, path)))
                    times[_RESTORE].append(_time(partial(cluster.restore, path)))
                if len(cluster.records("orders")) != count:
                    raise RuntimeError("the restored cluster lacks records")
            yield Row(
                f"{count:,} {kind} on {'one node' if nodes == 1 else f'{nodes} nodes'}, ms",
                {name: statistics.median(each[1:]) for name, each in times.items()},
                [at_most(0.2, _SEND)],
                subject=_RESTORE,
            )


def _time(step: Callable[[], object]) -> float:
    started = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - started)
