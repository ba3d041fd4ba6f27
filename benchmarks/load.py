"""`load` against a plain Spark job, on a million flights and a standalone cluster of two workers.

The plain job reads the CSV with `inferSchema`, makes JSON with `to_json`, and writes it with
Spark's Kafka sink. Both are processes, timed with Spark's start. CPU time is that of the driver,
the master, the workers and all that they start, sampled as they run, and not the broker's.
"""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.peers import Tinybroker, running
from benchmarks.run import Row, Run, at_most
from tests.support import flights
from tests.support.processes import Process
from tests.support.spark_cluster import standalone
from tinybroker import connect

_PLAIN, _LOAD = "plain job", "load"
_ROWS = 1_000_000
_PARTITIONS = 4
_SAMPLE_EVERY_S = 0.25
_ON_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
_PLAIN_JOB = f"""
import sys
from tinybroker.spark.sessions import start_session

master, path, address = sys.argv[1:]
spark = start_session(master, {_ON_LOOPBACK})
rows = spark.read.csv(path, header=True, inferSchema=True, nullValue="NA")
records = rows.selectExpr("tailnum AS key", "to_json(struct(*)) AS value")
records.write.format("kafka").option("kafka.bootstrap.servers", address).save(topic="plain")
spark.stop()
"""


class _Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    python_cpu_s: float


def measure(run: Run) -> Iterator[Row]:
    rows, path = run.scaled(_ROWS), run.directory / "rows.csv"
    header, *lines = Path(flights.extract_csv(run.directory)).read_text().splitlines(keepends=True)
    path.write_text("".join([header, *itertools.islice(itertools.cycle(lines), rows)]))
    with running(Tinybroker(run.new_directory())) as (peer,):
        address, broker = peer.addresses[0], psutil.Process().children(recursive=True)
        with connect(address) as client, standalone(run.new_directory(), workers=2) as master:
            client.create_topic("plain", partitions=_PARTITIONS)
            load = ["-m", "tinybroker", "load", path, "--topic=load", f"--partitions={_PARTITIONS}"]
            load += ["--key=tailnum", "--timestamp=time_hour", "--null=NA", f"--master={master}"]
            load += [
                f"--bootstrap={address}",
                *(f"--conf={k}={v}" for k, v in _ON_LOOPBACK.items()),
            ]
            costs = {
                name: _cost([sys.executable, *arguments], run.new_directory(), broker)
                for name, arguments in (
                    (_PLAIN, ["-c", _PLAIN_JOB, master, path, address]),
                    (_LOAD, load),
                )
            }
            for topic in ("plain", "load"):
                logs = (client.log(topic, partition=each) for each in range(_PARTITIONS))
                if (count := sum(len(log.read(0)) for log in logs)) != rows:
                    raise SystemExit(f"the topic {topic} has {count} records, not {rows}")
    yield Row(
        "Wall time, s", {n: c.wall_s for n, c in costs.items()}, [at_most(1.25, _PLAIN)], _LOAD
    )
    yield Row("CPU time, s", {name: cost.cpu_s for name, cost in costs.items()})
    shares = {name: 100 * cost.python_cpu_s / cost.cpu_s for name, cost in costs.items()}
    yield Row("The driver's Python, % of that", shares, [at_most(10)], _LOAD)


def _cost(command: Sequence[object], directory: Path, others: Sequence[psutil.Process]) -> _Cost:
    def sample() -> dict[int, float]:
        found = {}
        for each in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if each not in others:
                    found[each.pid] = sum(each.cpu_times()[:2])
        return found

    before, started = sample(), time.perf_counter()
    latest = dict(before)
    with Process(command, directory / "log") as process:
        while process.running:
            latest |= sample()
            time.sleep(_SAMPLE_EVERY_S)
        if process.wait() != 0:
            raise SystemExit(process.log)
    cpu_s = sum(latest.values()) - sum(before.values())
    return _Cost(time.perf_counter() - started, cpu_s, latest[process.pid])
